// Reading runs and masks at a step.

import { countUpTo } from "../shared/chart-data";
import type { Curve, Run } from "./types";

export const [PRUNED, GROWN, DROPPED, KEPT] = [0, 1, 2, 3];

/** The place of the last step at or before the cursor, or −1. */
export function placeAt(steps: ArrayLike<number>, cursor: number | null): number {
  return (cursor === null ? steps.length : countUpTo(steps, cursor)) - 1;
}

/** NaN stands for what is not known yet. */
export function figuresAt(
  run: (Record<Curve, ArrayLike<number>> & Pick<Run, "state">) | undefined,
  cursor: number | null,
) {
  const [place, latest] = [placeAt(run?.x ?? [], cursor), placeAt(run?.metricX ?? [], cursor)];
  // At the end of a run that rests, an earlier metric would pass for that of the model which can be taken out.
  const resting = run && run.state !== "running" && place === run.x.length - 1;
  const measured = resting && run.metricX[latest] !== run.x[place] ? -1 : latest;
  const read = (curve: Curve, at = place) => run?.[curve][at] ?? Number.NaN;
  return {
    step: read("x"),
    loss: read("loss"),
    sparsity: read("sparsity"),
    everActive: read("everActive"),
    metric: read("metric", measured),
    metricStep: read("metricX", measured),
  };
}

/** In place: from each frame's changes to its mask. */
export function accumulate(bits: Uint8Array, frames: number): Uint8Array {
  const length = bits.length / frames;
  for (let i = length; i < bits.length; i++) bits[i] ^= bits[i - length];
  return bits;
}

/** PRUNED, GROWN, DROPPED or KEPT for each weight of a frame. The first frame has nothing to differ from. */
export function fates(bits: Uint8Array, frame: number, weights: number): Uint8Array {
  const length = Math.ceil(weights / 8);
  const [now, before] = [frame * length, Math.max(frame - 1, 0) * length];
  const found = new Uint8Array(weights);
  for (let i = 0; i < weights; i++) {
    found[i] = ((bits[now + (i >> 3)] >> (i & 7)) & 1) | (((bits[before + (i >> 3)] >> (i & 7)) & 1) << 1);
  }
  return found;
}
