import assert from "node:assert/strict";
import { test } from "node:test";

import { checkSuite, startSite } from "./support.js";

const site = await startSite({ stock: true, device: "gpu" });

test("llama2 gives the reference's answers on an adapter without shader-f16", async () => {
  const page = await site.open();
  assert.equal(await page.evaluate(async () => (await navigator.gpu.requestAdapter()).features.has("shader-f16")), false);
  await checkSuite(page, "llama2");
});
