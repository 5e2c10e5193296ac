import assert from "node:assert/strict";
import { test } from "node:test";
import { typedNumber } from "./typed-number";

test("numbers are read as people type them", () => {
  const meant = {
    " 12 ": 12,
    ".5": 0.5,
    "−3": -3,
    "1E-3": 0.001,
    "1.024": 1.024,
    "1,5": 1.5,
    "0,001": 0.001,
    "2,5e-4": 0.00025,
    "1,048,576": 1048576,
    "1,024.5": 1024.5,
    "2^10": 1024,
    "2 ** -2": 0.25,
    "10^-5": 1e-5,
  };
  for (const [text, value] of Object.entries(meant)) assert.equal(typedNumber("Scale", text), value);
});

test("a comma that has two meanings is not guessed", () => {
  assert.equal(typedNumber("Scale", "1,024"), "Scale: 1,024 could mean 1024 or 1.024. Type one of those.");
});

test("no character is dropped to make a number", () => {
  for (const text of ["", "1/2", "64k", "2*3", "1 5", "1.024,5", "1,2,3", "0x10", "2^", "1e999", "2^9999", "inf"]) {
    assert.ok(String(typedNumber("Scale", text)).startsWith("Scale must be a number"));
  }
});
