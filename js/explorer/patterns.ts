// An N:M pattern limits the sparsity and the pins. What it took comes back when another pattern is chosen.

import type { Pins } from "./types";

/** What an N:M pattern prunes at most. The kernel checks it too; the slider needs it before that has answered. */
export function maxSparsity(pattern: string): number {
  const [, kept, group] = (/^(\d+):(\d+)$/.exec(pattern) ?? []).map(Number);
  return kept > 0 && kept < group ? (group - kept) / group : 1;
}

export interface Targets {
  sparsity: number;
  pins: Pins;
}

/** Returns the function that gives the targets under another pattern. One that the user has moved since stands. */
export function targetKeeper(): (now: Targets, pattern: string) => Targets {
  let last: { wanted: Targets; given: Targets } | null = null;
  return (now, pattern) => {
    const [wantedPins, givenPins] = [new Map(last?.wanted.pins), new Map(last?.given.pins)];
    const wanted: Targets = {
      sparsity: last?.given.sparsity === now.sparsity ? last.wanted.sparsity : now.sparsity,
      pins: now.pins.map(([name, pin]) => [name, givenPins.get(name) === pin ? (wantedPins.get(name) ?? pin) : pin]),
    };
    const most = maxSparsity(pattern);
    const given: Targets = {
      sparsity: most < 1 ? most : wanted.sparsity,
      pins: wanted.pins.map(([name, pin]) => [name, Math.min(pin, most)]),
    };
    last = { wanted, given };
    return given;
  };
}
