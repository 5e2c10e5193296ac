// The run from Python, unpacked, and the place in it that is shown.

import { perPayload } from "../shared/binary";
import { countUpTo } from "../shared/chart-data";
import { clamp } from "../shared/dom";
import type { History, Column as Packed } from "./protocol";
import type { Column, LabView, Run } from "./types";

const ARRAYS = { u1: Uint8Array, f4: Float32Array, f8: Float64Array };

function column({ kind, data }: Packed): Column {
  return new ARRAYS[kind](new Uint8Array(data.buffer, data.byteOffset, data.byteLength).slice().buffer);
}

/** The caller's type says which names the kernel sends. */
export function columns<Name extends string>(packed: Record<string, Packed>) {
  return Object.fromEntries(Object.entries(packed).map(([name, each]) => [name, column(each)])) as Record<Name, Column>;
}

const unpack = perPayload(
  ({ spectra, ...run }: History): Run => ({
    ...run,
    columns: columns(run.columns),
    spectra: spectra && {
      ...spectra,
      heights: column(spectra.heights),
      row: column(spectra.row),
      octaves: column(spectra.octaves),
    },
    curves: Object.fromEntries(Object.entries(run.curves).map(([name, curve]) => [name, columns(curve)])),
    others: run.others.map((other) => ({ ...other, columns: columns(other.columns) })),
  }),
);

export function rowAt(run: Run, step: number): number {
  return Math.max(countUpTo(run.columns.step, step) - 1, 0);
}

/** Read afresh for each click, so that clicks within one frame all count. */
export function place(view: LabView): { run: Run; row: number; last: number } | null {
  const packed = view.get("_run");
  if (!packed) return null;
  const run = unpack(packed);
  return {
    run,
    row: rowAt(run, run.live ? (view.get("_held_step") ?? Infinity) : view.get("step")),
    last: run.columns.step.length - 1,
  };
}

export function go(view: LabView, to: (row: number, run: Run) => number): void {
  const now = place(view);
  if (!now) return;
  const row = clamp(to(now.row, now.run), 0, now.last);
  const step = now.run.columns.step[row];
  view.set(now.run.live ? { step, _held_step: row < now.last ? step : null } : { step });
}

export function change(view: LabView, name: string, value: unknown): void {
  view.request("change", { name, value });
}
