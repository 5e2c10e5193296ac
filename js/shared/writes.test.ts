import assert from "node:assert/strict";
import { test } from "node:test";
import { WriteLog } from "./writes";

test("a message repeats the newest value of each trait once, under the numbers of the updates", () => {
  const log = new WriteLog();
  const first = log.record({ sparsity: 0.9, step: 5 });
  const numbers = log.record({ sparsity: 0.3 });
  assert.deepEqual(first.traits, { sparsity: 1, step: 2 });
  assert.deepEqual(numbers.traits, { sparsity: 3, step: 2 });
  assert.deepEqual(log.repeat(), { numbers, values: { sparsity: 0.3, step: 5 } });
  assert.equal(log.repeat(), null);
});
