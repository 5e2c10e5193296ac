// What the present state saves and costs, from figures that the kernel has sent per layer.

import { perPayload } from "../shared/binary";
import { count, decimal, points as inPoints, percent } from "../shared/format";
import { type Figures, left, lost, type Remains, type Table, unitsOf } from "./figures";
import type { Coding, Macs, Metric, Points, Result, Storage, StorageFormat, Timing } from "./types";

const SHAPE_BYTES = 16;

/** The parameters that would go with all of a group. Null for a plain layer. */
export function groupSize(table: Table, row: number): number | null {
  return table.structure && groupSizes(table)[row];
}

const groupSizes = perPayload((table: Table) => {
  const sizes = table.layers.map(() => 0);
  for (const { size, isParameter, sides } of table.structure?.tensors ?? []) {
    for (const [length, groups] of isParameter ? sides : []) {
      for (const [row, each] of groups) sizes[row] += (size / length) * each * unitsOf(table, row);
    }
  }
  return sizes;
});

export function parametersLost(figures: Figures): number {
  return figures.table.structure ? lost(figures, (tensor) => Number(tensor.isParameter)) : figures.pruned;
}

/** As `coded_bytes` in the kernel: codes and scales, or floats if the inputs fill no group. */
function tensorBytes(size: number, columns: number, itemBytes: number, coding: Coding | null): number {
  const group = coding?.groups.length ? coding.groups.find((each) => columns % each === 0) : columns;
  if (!coding || !size || !group) return size * itemBytes;
  const row = coding.isPacked ? 4 * Math.ceil((columns * coding.bits) / 32) : columns;
  return (size / columns) * (row + (columns / group) * itemBytes) + (coding.isPacked ? SHAPE_BYTES : 0);
}

export function storedBytes(figures: Figures, storage: Storage, format: StorageFormat): number {
  const { table, counts } = figures;
  const coded = new Set(format.coded);
  const narrowed = (table.structure?.tensors ?? []).reduce((sum, { size, sides, columns, columnSides }, index) => {
    const stored = [storage.itemBytes[index], coded.has(index) ? storage.coding : null] as const;
    const now = tensorBytes(left(figures, size, sides), left(figures, columns, columnSides), ...stored);
    return sum + tensorBytes(size, columns, ...stored) - now;
  }, 0);
  return table.layers.reduce((sum, { size }, row) => {
    const sparse = counts[row] >= format.least[row];
    return (
      sum + (sparse ? format.fixed[row] + Math.ceil(format.perKept[row] * (size - counts[row])) : format.whole[row])
    );
  }, format.rest - narrowed);
}

export function macsLeft(figures: Figures, macs: Macs): number {
  if (figures.table.structure)
    return macs.total - lost(figures, (tensor, index) => macs.perTensor[index] / tensor.size);
  return figures.counts.reduce((left, pruned, row) => left - pruned * macs.perWeight[row], macs.total);
}

/** The share that stays of the multiplications in the layers that these groups lie in. */
export function macsKept(figures: Figures, macs: Macs, rows: number[]): number {
  let [kept, all] = [0, 0];
  for (const index of new Set(rows.flatMap((row) => tensorsByRow(figures.table)[row]))) {
    const { size, sides } = figures.table.structure!.tensors[index];
    kept += (macs.perTensor[index] * left(figures, size, sides)) / size;
    all += macs.perTensor[index];
  }
  return all ? kept / all : 1;
}

const tensorsByRow = perPayload((table: Table) => {
  const found = table.layers.map((): number[] => []);
  table.structure?.tensors.forEach(({ sides }, index) => {
    for (const [row] of sides.flatMap(([, groups]) => groups)) found[row].push(index);
  });
  return found;
});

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

/** The metric's name inside a sentence. One such as nDCG@10 or F1 keeps its capitals. */
export function metricName({ label }: Metric): string {
  return label.replace(/^[A-Z][a-z]+\b/, (word) => word.toLowerCase());
}

export function metricText(metric: Metric, value: number, digits = 4): string {
  if (!Number.isFinite(value)) return "not finite";
  return metric.percent ? percent(value) : decimal(value, digits);
}

/** A sampling error needs two digits. That of a percentage is in points. */
export function errorText(metric: Metric, error: number): string {
  return metric.percent ? inPoints(error) : decimal(error, error < 100 ? 2 : 4);
}

/** The change from the dense model, with its paired error. Empty without examples. */
export function changeText(metric: Metric, { change, changeError }: Pick<Result, "change" | "changeError">): string {
  if (change === null) return "";
  const size = errorText(metric, Math.abs(change));
  const sign = Number(size) === 0 ? "" : change < 0 ? "−" : "+";
  return sign + size + (changeError === null ? "" : ` ± ${errorText(metric, changeError)}`);
}

export function rateText({ writes, seconds }: Timing): string {
  if (writes) return `${seconds < 0.01 ? count(Math.round(1 / seconds)) : decimal(1 / seconds)} tokens/s`;
  return `${decimal(seconds * 1000, seconds < 0.9995 ? 3 : 5)} ms`;
}

/** In powers of 1,000, with the same width while a slider moves. */
export function prefixed(value: number, unit: string): string {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value) / 3)));
  const scaled = value / 1000 ** power;
  return `${scaled.toFixed(power === 0 ? 0 : scaled < 10 ? 2 : 1)} ${["", "k", "M", "G", "T"][power]}${unit}`.trim();
}
