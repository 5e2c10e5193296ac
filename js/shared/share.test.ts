import assert from "node:assert/strict";
import { test } from "node:test";
import { shareText } from "./share";

test("only none is 0.0%, and only all is 100.0%", () => {
  assert.deepEqual([0, 1e-9, 0.5, 0.9996, 1].map(shareText), ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]);
});
