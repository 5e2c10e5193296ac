// The arithmetic of sparsewidgets/pruning/schedule.py, in the same order of operations. The browser repeats it
// because a schedule must follow the mouse while the kernel is busy.

import type { Schedule } from "./types";

export const LAST_STOP = 1000;
export const DEFAULTS = { power: 2, initial: 0, every: 1 };

function raised(base: number, power: number): number {
  if (!Number.isInteger(power) || power > 16) return base ** power;
  let product = 1;
  for (let i = 0; i < power; i++) product *= base;
  return product;
}

export const RAMPS: Record<string, (done: number, power: number) => number> = {
  constant: () => 1,
  linear: (done) => done,
  polynomial: raised,
  exponential: (done) => 1 - Math.exp(-5 * done),
  cubic: (done) => 1 - raised(1 - done, 3),
};

export function exactSparsity(schedule: Schedule, step: number, target: number): number {
  const { kind, start, end, every } = schedule;
  if (kind === "constant" || step >= end) return target;
  const initial = Math.min(schedule.initial, target);
  if (step < start) return initial;
  const done = (Math.floor((step - start) / every) * every) / (end - start);
  return initial + (target - initial) * RAMPS[kind](done, schedule.power);
}

/** Halves go to the even stop, as with Python's round. */
export function nearestStop(sparsity: number): number {
  const scaled = sparsity * LAST_STOP;
  return scaled % 1 === 0.5 ? 2 * Math.round(scaled / 2) : Math.round(scaled);
}

export function sparsityAt(schedule: Schedule | null, step: number | null, target: number): number {
  const exact = schedule && step !== null ? exactSparsity(schedule, step, target) : target;
  return exact === target ? target : Math.min(nearestStop(exact) / LAST_STOP, target);
}
