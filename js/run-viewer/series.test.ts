import assert from "node:assert/strict";
import { test } from "node:test";
import { join, logTicks, outline, rowAt, shares, smooth } from "./series";

const numbers = (...values: number[]) => ({ wide: false, data: new DataView(Float32Array.from(values).buffer) });
const padded = (values: number[]) => [...values, ...Array(97 - values.length).fill(values.at(-1))];
const histogram = (edges: number[], below: number[]) =>
  join(
    {
      run: "",
      jumps: false,
      base: null,
      rest: { steps: numbers(0), shapes: numbers(...padded(edges), ...padded(below)) },
    },
    [],
  );

test("rows beside the base follow those in it, in either width", () => {
  const rest = { steps: numbers(2), values: { wide: true, data: new DataView(Float64Array.of(0.1).buffer) } };
  const logged = join({ run: "a", jumps: false, base: { place: 0, rows: 2 }, rest }, [
    { steps: numbers(0, 1), values: numbers(5, 6) },
  ]);
  assert.deepEqual([...logged.steps, ...logged.values], [0, 1, 2, 5, 6, 0.1]);
});

test("smoothing has no pull towards zero at the start, and passes over gaps", () => {
  assert.deepEqual([...smooth(Float64Array.of(3, NaN, 6, Infinity), 0.5)], [3, NaN, 5, Infinity]);
});

test("the row at a step is the last one logged by then", () => {
  const steps = Float64Array.of(10, 20, 20, 30);
  assert.deepEqual(
    [5, 20, 29, null].map((step) => rowAt(steps, step)),
    [-1, 2, 2, 3],
  );
});

test("uneven bins are spread, and a spike stays whole", () => {
  assert.deepEqual(
    [...shares(histogram([0, 2, 2, 4], [0, 0.25, 0.75, 1]), 0, [0, 4], 4)],
    [0.125, 0.125, 0.625, 0.125],
  );
  assert.deepEqual([...shares(histogram([4, 4], [0, 1]), 0, [0, 4], 2)], [0, 1]);
  assert.deepEqual([...shares(histogram([-4, 4], [0, 1]), 0, [0, 4], 2)], [0.25, 0.25]);
});

test("logarithmic ticks thin out as the range grows", () => {
  assert.deepEqual(logTicks([1, 2], 6), [10, 20, 50, 100]);
  assert.deepEqual(logTicks([0, 6], 3), [1, 100, 10_000, 1_000_000]);
});

test("an outline keeps the ends, a lone spike and a gap", () => {
  const x = Float64Array.from({ length: 200_000 }, (_, i) => i);
  const y = x.map((step) => (step === 77_777 ? 64 : step === 123_456 ? NaN : 1));
  for (const axis of ["linear", "log"] as const) {
    const kept = outline({ x, y }, axis);
    const [steps, values] = [Array.from(kept.x), Array.from(kept.y)];
    assert.ok(steps.length < 20_000);
    assert.deepEqual(
      [steps[0], steps[values.indexOf(64)], steps[values.findIndex(Number.isNaN)], steps.at(-1)],
      [0, 77_777, 123_456, 199_999],
    );
  }
});
