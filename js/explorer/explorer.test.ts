import assert from "node:assert/strict";
import { test } from "node:test";
import { shifted } from "../shared/format";
import { Camera } from "./camera";
import { shareKept, storedIndex } from "./cells";
import { type Controls, following } from "./distilled";
import { lookUp, type Table } from "./figures";
import { shortener } from "./names";
import { folded, sharedStart } from "./outputs";
import { methodKeeper, repairUnder, targetKeeper } from "./patterns";
import { nearestStop } from "./schedule";
import { linesOf } from "./shape";
import type { Exact, Options } from "./types";

test("halves round to the even stop", () => {
  assert.deepEqual([0.0005, 0.0015, 0.0025, 0.00251].map(nearestStop), [0, 2, 2, 3]);
});

test("every percentage on the slider becomes exactly its stop", () => {
  for (let stop = 0; stop <= 1000; stop++) assert.equal(shifted(Number((stop / 10).toFixed(1)), -2), stop / 1000);
});

test("a cell's share kept is exact at its ends and falls in between", () => {
  const shares = [10, 11, 20, 30, 31].map((count) => shareKept(Uint32Array.of(10, 20, 30), 0, 3, count));
  assert.deepEqual([shares[0], shares[4]], [1, 0]);
  assert.ok(shares.every((share, index) => index === 0 || share < shares[index - 1]));
});

test("hover gives the index in the stored parameter", () => {
  assert.deepEqual(
    storedIndex({ shape: [8, 4, 3, 2], transposed: false, stacked: false, inputs: 4, kernel: 6 }, 5, 17),
    [5, 2, 2, 1],
  );
  assert.deepEqual(
    storedIndex({ shape: [7, 9], transposed: true, stacked: false, inputs: 7, kernel: 1 }, 8, 2),
    [2, 8],
  );
  assert.deepEqual(
    storedIndex({ shape: [4, 3, 2], transposed: true, stacked: false, inputs: 2, kernel: 2 }, 4, 3),
    [3, 1, 1],
  );
  const experts = { shape: [3, 4, 6], stacked: true, kernel: 1 };
  assert.deepEqual(storedIndex({ ...experts, transposed: false, inputs: 6 }, 9, 5), [2, 1, 5]);
  assert.deepEqual(storedIndex({ ...experts, transposed: true, inputs: 4 }, 11, 3), [1, 3, 5]);
});

test("zooming keeps the weight under the pointer, and the view inside the layer", () => {
  const camera = new Camera(1000, 2000, { width: 400, height: 200 });
  const before = camera.at(100, 50);
  camera.zoomBy(2, 100, 50);
  assert.deepEqual(camera.at(100, 50), before);
  camera.pan(1e6, 1e6);
  assert.deepEqual(camera.visible, { top: 975, left: 1950, rows: 25, columns: 50 });
  camera.zoomTo(0);
  assert.ok(camera.showsAll);
});

test("a target between stops is approximate until its exact counts come", () => {
  const method = {
    score: "magnitude",
    allocation: "uniform",
    pattern: "unstructured",
    seed: 0,
    repair: false,
    distill: 0,
    precision: null,
  };
  const options: Options = { ...method, pins: [], include: [], exclude: [], schedule: null };
  const table: Table = {
    id: 1,
    isEstimate: false,
    options,
    choices: { score: [], allocation: [], pattern: [] },
    missed: { what: "", layers: [] },
    nearlyEmpty: 0.02,
    layers: [{ name: "a", size: 10_000, pin: null, nonfinite: 0, zeros: 0 }],
    dense: [],
    structure: null,
    counts: Float64Array.from({ length: 1001 }, (_, stop) => stop * 10),
    rows: new Map([["a", 0]]),
    total: 10_000,
    zeros: 0,
    leftOut: null,
    outputRows: [],
  };
  const at = (exact: Exact | null) =>
    lookUp(table, { options, sparsity: 0.1234, step: null, exact, remains: null, curve: null, distill: 0 });
  const exact: Exact = { table: 1, sparsity: 0.1234, pins: [], counts: [1234], cut: null };
  assert.deepEqual([at(exact).pruned, at(exact).approximate], [1234, false]);
  for (const other of [null, { ...exact, table: 0 }, { ...exact, sparsity: 0.1233 }]) {
    assert.deepEqual([at(other).pruned, at(other).approximate], [1230, true]);
  }
});

test("names lose a shared outer module, and long ones their common words", () => {
  const short = (names: string[]) => names.map(shortener(names));
  assert.deepEqual(short(["transformer.h.0.mlp.c_fc.weight", "transformer.h.1.mlp.c_fc.weight"]), [
    "h.0.mlp.c_fc",
    "h.1.mlp.c_fc",
  ]);
  const blocks = ["0.layers.1", "2.layers.1", "2.layers.0.shortcut"].map(
    (place) => `resnet.encoder.stages.${place}.convolution.weight`,
  );
  assert.deepEqual(short([...blocks, "classifier.1.weight"]), [
    "s0.l1.conv",
    "s2.l1.conv",
    "s2.l0.shortcut.conv",
    "classifier.1",
  ]);
});

test("passing over N:M patterns leaves the targets as they were, but for those that were moved there", () => {
  const [under, pins] = [targetKeeper(), (a: number, b: number) => Object.entries({ a, b })];
  const cut = under({ sparsity: 0.9, pins: pins(0.8, 0.7) }, "2:4");
  assert.deepEqual(cut, { sparsity: 0.5, pins: pins(0.5, 0.5) });
  const wider = under({ ...cut, pins: pins(0.5, 0.1) }, "1:4");
  assert.deepEqual(wider, { sparsity: 0.75, pins: pins(0.75, 0.1) });
  assert.deepEqual(under(wider, "unstructured"), { sparsity: 0.9, pins: pins(0.8, 0.1) });
  assert.equal(under({ ...under(wider, "2:4"), sparsity: 0.3 }, "unstructured").sparsity, 0.3);
});

test("a method that was only suggested follows the pattern, and a chosen one stands", () => {
  const suited = {
    unstructured: { score: "magnitude", allocation: "lamp" },
    width: { score: "obs", allocation: "uniform" },
  };
  const walk = (score: string, allocation: string) => {
    const under = methodKeeper();
    let now = { score, allocation, pattern: "unstructured" } as Options;
    return ["width:8", "2:4"].map((pattern) => {
      now = { ...now, ...under(now, pattern, suited), pattern };
      return `${now.score} ${now.allocation}`;
    });
  };
  assert.deepEqual(walk("magnitude", "lamp"), ["obs uniform", "magnitude lamp"]);
  assert.deepEqual(walk("wanda", "uniform"), ["wanda uniform", "wanda uniform"]);
});

test("a text departs from the dense one at a whole word, and empty lines fold", () => {
  assert.equal(sharedStart(" in the hills", " in the hill country"), " in the".length);
  assert.equal(sharedStart(" café.", " café, then"), " café".length);
  assert.equal(sharedStart(" a b c", " a b"), 4);
  assert.equal(folded("a\n\nb\n\n\n\n"), "a\n\nb ↵×4\n");
});

test("repair comes and goes with what counts on it, and otherwise stays as chosen", () => {
  const after = (pattern: string, repair: boolean, next: string, score = "magnitude") =>
    repairUnder({ score: "magnitude", pattern, repair } as Options, { score, pattern: next });
  assert.ok(
    after("unstructured", false, "width:8") && after("2:4", false, "2:4", "obs") && after("depth", false, "heads"),
  );
  assert.ok(after("unstructured", true, "2:4") && !after("width", false, "heads"));
  assert.ok(!after("width", true, "unstructured") && !after("width", true, "depth"));
});

test("a block's heads and channels share a line, and any other group has its own", () => {
  const names = [
    "m.enc.block.0.attn.q",
    "m.enc.block.0.up",
    "m.dec.block.0.attn.q",
    "m.dec.block.0.cross.q",
    "m.dec.block.0.up",
    "pooler",
  ];
  const lines = linesOf(names, ["head", "channel", "head", "head", "channel", "channel"], (name) => name);
  assert.deepEqual(lines.map(Object.values), [
    ["m.enc.block.0", 0, 1],
    ["m.dec.block.0", 2, 4],
    ["m.dec.block.0.cross.q", 3, null],
    ["pooler", null, 5],
  ]);
  assert.equal(linesOf(names.slice(0, 2), ["head", "channel"], String)[0].label, "block.0");
  assert.equal(linesOf(["s.0.conv1", "s.0.conv2"], ["channel", "channel"], String).length, 2);
});

test("distill stays with its stop through rounding, and a move drops it or takes up another's", () => {
  const method = { score: "obs", allocation: "measured", pattern: "structured", seed: 0, repair: true };
  const lists = { pins: [], include: [], exclude: [] };
  const options: Options = { ...method, ...lists, schedule: null, precision: null, distill: 40 };
  const held = [{ options, levels: [0.8], sparsity: 0.8, step: null }];
  const after = (sparsity: number, distill: number, changes: Partial<Controls>) =>
    following({ sparsity, step: null, _options: { ...options, distill } }, changes, held, ["words"])._options?.distill;
  assert.equal(after(0.8, 40, { sparsity: 0.7 }), 0);
  assert.equal(after(0.7, 0, { sparsity: 0.8 }), 40);
  assert.equal(after(0.7, 1000, { sparsity: 0.6 }), 0);
  assert.equal(after(0.8, 40, { _options: { ...options, repair: false } }), 0);
  assert.equal(after(0.8, 40, { _options: { ...options, precision: "int4", include: ["words"] } }), undefined);
  assert.equal(after(0.8, 40, { _options: { ...options, distill: 0 } }), undefined);
});
