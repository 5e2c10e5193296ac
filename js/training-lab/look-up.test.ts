import assert from "node:assert/strict";
import { test } from "node:test";
import { accumulate, DROPPED, fates, figuresAt, GROWN, KEPT, PRUNED } from "./look-up";

test("a weight's fate comes from two frames, across a byte's edge", () => {
  const bits = accumulate(Uint8Array.of(0b0011, 0b1, 0b0110, 0b1), 2);
  assert.deepEqual([...fates(bits, 0, 9)], [KEPT, KEPT, ...Array(6).fill(PRUNED), KEPT]);
  assert.deepEqual([...fates(bits, 1, 9)], [KEPT, DROPPED, GROWN, ...Array(5).fill(PRUNED), DROPPED]);
});

test("figures are the last at or before the cursor", () => {
  const same = [0, 0.5, 0.9];
  const run = {
    state: "paused" as const,
    x: [0, 1, 2],
    loss: [9, 3, 2],
    sparsity: same,
    everActive: same,
    metricX: [0, 2],
    metric: [7, 8],
  };
  assert.deepEqual(figuresAt(run, 1), { step: 1, loss: 3, sparsity: 0.5, everActive: 0.5, metric: 7, metricStep: 0 });
  assert.deepEqual(figuresAt(run, 50), figuresAt(run, null));
  assert.equal(figuresAt(run, null).metric, 8);
  const unmeasured = { ...run, metricX: [0], metric: [7] };
  assert.deepEqual([figuresAt(unmeasured, 1).metric, figuresAt(unmeasured, null).metric], [7, Number.NaN]);
  assert.equal(figuresAt({ ...unmeasured, state: "running" }, null).metric, 7);
  assert.ok(Object.values(figuresAt(undefined, 3)).every(Number.isNaN));
});
