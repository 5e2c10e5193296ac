import assert from "node:assert/strict";
import { test } from "node:test";
import { countIn, percent } from "./format";

test("a count is whole while it fits, and is rounded beyond", () => {
  assert.deepEqual([countIn(10, 9_999_999_999), countIn(10, 70_553_706_496)], ["9,999,999,999", "70.554B"]);
});

test("a percentage rounds as Python rounds it", () => {
  assert.deepEqual([57 / 80, 59 / 80, -5 / 80, 0.71251].map(percent), ["71.2%", "73.8%", "-6.2%", "71.3%"]);
});
