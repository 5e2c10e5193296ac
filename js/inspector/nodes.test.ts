import assert from "node:assert/strict";
import { test } from "node:test";
import { grow, listed, matching } from "./nodes";
import type { Row } from "./types";

const row = (name: string, parent: number, size: number, rest: Partial<Row> = {}): Row => ({
  kind: "parameter",
  label: name,
  type: "",
  ...{ name, parent, size, ...rest },
});
const nodes = grow([
  row("a", -1, 4, { kind: "module", type: "Conv2d" }),
  row("a.weight", 0, 4, { largest: 9, flags: { dead: "1 of 2" } }),
  row("b", -1, 8, { kind: "module", type: "Linear" }),
  row("b.bias", 2, 2, { largest: 3 }),
  row("b.weight", 2, 6, { largest: 1 }),
]);
const names = (found: Iterable<Row>) => [...found].map(({ name }) => name).join(" ");

test("flags and the largest value rise to the modules", () => {
  assert.deepEqual([[...nodes[0].flagged], nodes[0].largest, nodes[2].largest], [["dead"], 9, 3]);
});

test("a figure sorts the tensors of all modules, and closed modules hide their rows", () => {
  const all = matching(nodes, "", () => true);
  assert.equal(names(listed(all, { by: "Parameters", falling: true }, () => false)), "b.weight a.weight b.bias");
  assert.equal(names(listed(all, { by: "Largest", falling: false }, () => true)), "b.weight b.bias a.weight");
  assert.equal(names(listed(all, { by: "Name", falling: false }, ({ name }) => name === "a")), "a a.weight b");
});

test("a filter takes names and types, and keeps the modules above", () => {
  assert.equal(names(matching(nodes, "LINEAR *weight", () => true)), "b.weight b");
});
