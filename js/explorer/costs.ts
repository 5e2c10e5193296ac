// What the present state saves and costs, from figures that the kernel has sent per layer.

import { decimal, percent } from "../shared/format";
import type { Figures, Remains } from "./figures";
import type { Macs, Metric, Points, StorageFormat } from "./types";

export function storedBytes({ table, counts }: Figures, format: StorageFormat): number {
  return table.layers.reduce((sum, { size }, row) => {
    const sparse = counts[row] >= format.least[row];
    return (
      sum + (sparse ? format.fixed[row] + format.perKept[row] * (size - counts[row]) : size * table.itemBytes[row])
    );
  }, format.rest);
}

export function macsLeft({ counts }: Figures, macs: Macs): number {
  return counts.reduce((left, pruned, row) => left - pruned * macs.perWeight[row], macs.total);
}

export function energyKept({ stops }: Figures, remains: Remains, row: number): number {
  return 1 - remains.energyLost[stops[row] * stops.length + row] / remains.units;
}

export function deadChannels({ stops }: Figures, remains: Remains): number {
  return stops.reduce((sum, stop, row) => sum + remains.dead[stop * stops.length + row], 0);
}

/** The measured value at a sparsity, or else the line between its neighbours. Null where it has only one. */
export function valueAt(points: Points, sparsity: number): { value: number; measured: boolean } | null {
  const next = points.findIndex(([at]) => at >= sparsity);
  if (next < 0) return null;
  const [right, high] = [points[next][0], points[next][1] ?? Number.NaN];
  if (right === sparsity) return { value: high, measured: true };
  if (next === 0) return null;
  const [left, low] = [points[next - 1][0], points[next - 1][1] ?? Number.NaN];
  return { value: low + ((high - low) * (sparsity - left)) / (right - left), measured: false };
}

export function metricText(metric: Metric, value: number, digits = 4): string {
  if (!Number.isFinite(value)) return "not finite";
  return metric.percent ? percent(value) : decimal(value, digits);
}

/** A sampling error needs two digits. That of a percentage is in points. */
export function errorText(metric: Metric, error: number): string {
  return metric.percent ? (error * 100).toFixed(1) : decimal(error, error < 100 ? 2 : 4);
}

/** In powers of 1,000, with the same width while a slider moves. */
export function prefixed(value: number, unit: string): string {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value) / 3)));
  const scaled = value / 1000 ** power;
  return `${scaled.toFixed(power === 0 ? 0 : scaled < 10 ? 2 : 1)} ${["", "k", "M", "G", "T"][power]}${unit}`.trim();
}
