import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";

import { install } from "./support.js";

test("the types pass a strict check in an app, and refuse what is wrong", (context) => {
  const cwd = install(context, "types", ["typescript@5", "openai@7"]);
  const { status, stdout } = spawnSync("npx", ["tsc"], { cwd, encoding: "utf8" });
  assert.deepEqual({ status, stdout }, { status: 0, stdout: "" });
});
