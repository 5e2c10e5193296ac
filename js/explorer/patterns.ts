// What goes along with a change of pattern.
//
// An N:M pattern limits the sparsity and the pins. What it took comes back when another pattern is chosen.

import type { Method, Options, Pins, Suited } from "./types";

/** What an N:M pattern prunes at most. The kernel checks it too; the slider needs it before that has answered. */
export function maxSparsity(pattern: string): number {
  const [, kept, group] = (/^(\d+):(\d+)$/.exec(pattern) ?? []).map(Number);
  return kept > 0 && kept < group ? (group - kept) / group : 1;
}

/** Whether the pattern removes parts of the model, and does not only zero weights. */
export function isNarrowing(pattern: string): boolean {
  return /^(width|depth|heads|structured)(:|$)/i.test(pattern);
}

/** Whether to repair after a change of score or pattern. What counts on repair brings it, and takes it away again. */
export function repairUnder(now: Options, next: Pick<Options, "score" | "pattern">): boolean {
  const [before, after] = [now, next].map(({ score, pattern }) => score === "obs" || isNarrowing(pattern));
  return next.pattern !== "depth" && (before === after && now.pattern !== "depth" ? now.repair : after);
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

/**
 * Returns the function that gives the score and the allocation under another pattern. Those that merely suit the
 * present pattern give way to those that suit the next. One that the user has chosen stands.
 */
export function methodKeeper(): (now: Options, pattern: string, suited: Suited) => Method {
  const chosen: Partial<Method> = {};
  return (now, pattern, suited) => {
    const [before, after] = [now.pattern, pattern].map((each) => {
      const family = each.toLowerCase().split(":")[0];
      return Object.hasOwn(suited, family) ? suited[family] : suited.unstructured;
    });
    const next = (name: keyof Method) => {
      if (now[name] !== before[name]) chosen[name] = now[name];
      return chosen[name] === now[name] ? now[name] : after[name];
    };
    return { score: next("score"), allocation: next("allocation") };
  };
}
