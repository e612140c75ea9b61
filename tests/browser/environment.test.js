/* global ocellus, failure */

import assert from "node:assert/strict";
import { test } from "node:test";

import { startSite } from "./support.js";

const site = await startSite();

test("importing the package outside a browser does no harm", async () => {
  const before = Reflect.ownKeys(globalThis);
  await import("ocellus");
  assert.deepEqual(Reflect.ownKeys(globalThis), before);
});

test("without WebGPU, asking for the GPU says why and which browsers have it, and the default is the CPU", async () => {
  const page = await site.open();
  const load = () => page.evaluate(() => failure(ocellus.createEngine("/models/llama2", { device: "gpu" })));
  await page.evaluate(() => delete GPUAdapter.prototype.info);
  const tooOld = await load();
  await page.evaluate(() => (navigator.gpu.requestAdapter = async () => null));
  const noAdapter = await load();
  await page.evaluate(() => delete Navigator.prototype.gpu);
  const noApi = await load();

  // The loopback site under a name that is not localhost.
  await page.route("http://insecure.test/**", async (route) => {
    const url = site.origin + new URL(route.request().url()).pathname;
    await route.fulfill({ response: await route.fetch({ url }) });
  });
  await page.goto("http://insecure.test/");
  await page.evaluate(async () => void (globalThis.ocellus = await import("/package/index.js")));
  const insecure = await load();

  assert.match(noAdapter.message, /offers no GPU adapter; switch hardware acceleration on/);
  assert.match(tooOld.message, /too old; update the browser/);
  assert.match(noApi.message, /this browser has no WebGPU/);
  assert.match(insecure.message, /not a secure context.*HTTPS/);
  for (const { code, status, message } of [tooOld, noAdapter, noApi, insecure]) {
    assert.deepEqual([code, status], ["no_adapter", 503]);
    assert.match(message, /Chrome or Edge from 127.*Safari from 26.*Firefox from 141/);
  }
  const { family, adapter, fits, problem } = await page.evaluate(() => ocellus.inspect("/models/llama2", { device: "gpu" }));
  assert.deepEqual({ family, adapter, fits }, { family: "Llama", adapter: null, fits: false });
  assert.match(problem, /cannot run here/);
  assert.equal(await page.evaluate(async () => (await ocellus.createEngine("/models/llama2")).info.device), "cpu");
});

test("only a download asks for persistent storage, once, and nothing waits for the answer", async () => {
  const page = await site.open();
  const spy = (persisted) =>
    page.evaluate((persisted) => {
      globalThis.asks = 0;
      navigator.storage.persisted = async () => persisted;
      // A prompt that the user never answers.
      navigator.storage.persist = () => new Promise(() => globalThis.asks++);
    }, persisted);
  /** Asks so far, after a load that is left once its weights are in. */
  const asksAfter = (model, options) =>
    page.evaluate(
      async ([model, options]) => {
        const stop = new AbortController();
        const onProgress = ({ stage }) => stage === "kernels" && stop.abort();
        const { code } = await failure(ocellus.createEngine(model, { ...options, onProgress, signal: stop.signal }));
        return code === "aborted" ? globalThis.asks : code;
      },
      [model, options],
    );
  await spy(false);
  await page.evaluate(() => ocellus.inspect("/models/llama2"));
  assert.equal(await asksAfter("/models/llama2", { persist: false }), 0);
  assert.equal(await asksAfter("/models/llama2"), 0, "it was all in the cache");
  assert.equal(await asksAfter("/models/qwen2"), 1);
  assert.equal(await asksAfter("/models/smolvlm"), 1);

  await page.reload();
  await page.evaluate(async () => void (globalThis.ocellus = await import("/package/index.js")));
  await spy(true);
  assert.equal(await asksAfter("/models/qwen2", { quant: "none" }), 0, "it was persistent already");
});
