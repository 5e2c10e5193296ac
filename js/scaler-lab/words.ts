// Scales, sizes and a step's sentence as text.

import { power } from "../shared/chart-data";
import { count, decimal, percent } from "../shared/format";
import type { Run } from "./types";

export function plainScale(scale: number): string {
  if (Number.isNaN(scale)) return "unknown";
  return Number.isInteger(scale) && scale < 1e15 ? count(scale) : decimal(scale, 6);
}

/** The exponent, if the scale is a power of two. */
export function exponent(scale: number): number | null {
  const octaves = Math.round(Math.log2(scale));
  return Number.isFinite(octaves) && 2 ** octaves === scale ? octaves : null;
}

export function shortScale(scale: number): string {
  const octaves = exponent(scale);
  return octaves === null || (octaves >= 0 && octaves < 4) ? plainScale(scale) : power(2, octaves);
}

export function size(bytes: number): string {
  const unit = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${Number((bytes / 1000 ** unit).toPrecision(3))} ${["bytes", "kB", "MB", "GB", "TB"][unit]}`;
}

export function fill(template: string, { columns, format, origins }: Run, row: number): string {
  const words: Record<string, () => string> = {
    before: () => shortScale(columns.before[row]),
    after: () => shortScale(columns.scale[row]),
    lost: () => percent(columns.lost?.[row] ?? 0),
    norm: () => decimal(columns.grad_norm?.[row] ?? Number.NaN),
    loss: () => decimal(columns.loss?.[row] ?? Number.NaN),
    origin: () => origins[columns.origin?.[row] ?? -1] ?? "",
    format: () => format,
  };
  return template.replace(
    /\{(\w+)\}/g,
    (_, name: keyof Run["columns"]) => words[name]?.() ?? count(columns[name]?.[row] ?? Number.NaN),
  );
}

export function bitsText(bits: number): string {
  return Number.isFinite(bits) ? bits.toFixed(1).replace("-", "−") : decimal(bits);
}

/** A single value that overflows spoils a step, so a small share is not shown as none. */
export function shareText(share: number): string {
  return share > 0 && share < 0.0005 ? "<0.1%" : share ? percent(share) : "0";
}

/** A module's name says most at its end. */
export function tail(name: string, length = 24): string {
  return name.length > length ? `…${name.slice(1 - length)}` : name;
}
