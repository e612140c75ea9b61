import assert from "node:assert/strict";
import { test } from "node:test";

test("importing the package outside a browser does no harm", async () => {
  const { createEngine } = await import("ocellus");
  await assert.rejects(createEngine("owner/name"), { code: "worker_failed", message: /runs in a browser/ });
});
