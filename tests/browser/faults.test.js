// A GPU that is slow to answer, loses its device or runs out of memory, and a decoder that panics.

/* global ocellus, question, about, failure, engine, spy */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { fixtures, startSite } from "./support.js";
import { watchWorkers } from "./worker-spy.js";

const site = await startSite({ device: "gpu" });

/** A page in whose workers `fault` has run. */
async function pageWith(fault) {
  const page = await site.open();
  await watchWorkers(page, `(${fault})();`);
  return page;
}

const load = (page, options) =>
  page.evaluate(async (options) => {
    const warnings = [];
    globalThis.engine = await ocellus.createEngine("/models/smolvlm", { ...options, onWarning: (text) => warnings.push(text) });
    return warnings.join("\n");
  }, options);
const answer = (page) => page.evaluate(async () => (await engine.chat.completions.create(about("/images/sign.png"))).choices);
const usual = await answer(await site.openWith("/models/smolvlm"));

test("with readbacks delayed by 100 ms, 32 tokens wait for at most 8 of them in series", async (t) => {
  // A wait that begins after another has ended is one further along a chain.
  const page = await pageWith(() => {
    spy.chain = 0;
    for (const [kind, name] of [[GPUBuffer, "mapAsync"], [GPUQueue, "onSubmittedWorkDone"]]) {
      const original = kind.prototype[name];
      kind.prototype[name] = async function (...values) {
        const length = spy.chain + 1;
        await original.apply(this, values);
        await new Promise((resolve) => setTimeout(resolve, 100));
        spy.chain = Math.max(spy.chain, length);
      };
    }
  });
  await load(page);
  const chain = () => page.workers()[0].evaluate(() => spy.chain);
  const before = await chain();
  const request = await page.evaluate(() => question("Hi", { max_tokens: 32, logit_bias: { 300: 100 } }));
  const { usage } = await page.evaluate((request) => engine.chat.completions.create(request), request);
  const waits = (await chain()) - before;
  t.diagnostic(`${waits} waits in series`);
  assert.ok(usage.completion_tokens === 32 && waits <= 8, `${waits}`);
});

test("a device that is destroyed mid-answer fails that answer, and the next request loads from the cache", async () => {
  const page = await pageWith(() => undefined);
  await load(page);
  site.requests.length = 0;
  await page.evaluate(async () => {
    const stream = await engine.chat.completions.create(question("Hi", { stream: true, max_tokens: null, logit_bias: { 300: 100 } }));
    globalThis.outcome = failure(Array.fromAsync(stream));
  });
  await page.workers()[0].evaluate(() => spy.device.destroy());
  assert.equal((await page.evaluate(() => globalThis.outcome)).code, "device_lost");
  assert.deepEqual(await answer(page), usual);

  await page.workers()[0].evaluate(() => (spy.device.destroy(), spy.device.lost.then(() => undefined)));
  assert.deepEqual(await answer(page), usual);
  assert.ok(!site.requests.some((line) => /^GET .*safetensors/.test(line)));
  assert.deepEqual(await page.evaluate(() => engine.dispose().then(() => [spy.liveBuffers, spy.liveDevices])), [0, 0]);
});

test("an allocation that fails gives the sizes and frees everything, and a smaller context then loads", async () => {
  const page = await pageWith(() => {
    const { createBuffer, popErrorScope } = GPUDevice.prototype;
    const { destroy } = GPUBuffer.prototype;
    let total = 0;
    GPUDevice.prototype.createBuffer = function (descriptor) {
      total += descriptor.size;
      return createBuffer.call(this, descriptor);
    };
    GPUBuffer.prototype.destroy = function () {
      total -= this.size;
      return destroy.call(this);
    };
    GPUDevice.prototype.popErrorScope = async function () {
      return (await popErrorScope.call(this)) ?? (total > 2e6 ? new GPUOutOfMemoryError("full") : null);
    };
  });
  const [{ code, message }, left] = await page.evaluate(async () => [await failure(ocellus.createEngine("/models/smolvlm")), spy]);
  assert.deepEqual([code, left.liveBuffers, left.liveDevices], ["out_of_memory", 0, 0]);
  assert.match(message, /needs [\d.]+ MB \(weights .* cache .* for a context of \d+.*smaller context/);
  await load(page, { context: 400 });
  assert.deepEqual(await answer(page), usual);
});

test("20 loads and disposals leave no buffer, device or worker", async () => {
  const page = await pageWith(() => undefined);
  for (let round = 0; round < 20; round++) {
    await load(page, { context: 64 });
    const closed = page.workers()[0].waitForEvent("close");
    assert.deepEqual(await page.evaluate(() => engine.dispose().then(() => [spy.liveBuffers, spy.liveDevices])), [0, 0]);
    await closed;
  }
  assert.deepEqual(page.workers(), []);
});

/** A fax that claims more pixels than WebAssembly can address. Its decoder panics, if the limit lets it start. */
function enormousFax() {
  const file = readFileSync(`${fixtures}/pictures/group3.tiff`);
  const directory = file.readUInt32LE(4);
  // The first two entries are the width and the height.
  for (const entry of [0, 1]) file.writeUInt16LE(50_000, directory + 2 + 12 * entry + 8);
  return [...file];
}

for (const worker of [true, false]) {
  test(`${worker ? "in a worker" : "in place"}, a decoder's panic fails its own request, and the others are answered`, async () => {
    const page = await site.openWith("/models/smolvlm", { worker, limits: { picturePixels: 3e9 } });
    for (let round = 0; round < 2; round++) {
      const [panic, waiting] = await page.evaluate(async (fax) => {
        const files = [new Uint8Array(fax), await (await fetch("/images/sign.png")).blob()];
        const [first, second] = files.map((file) => engine.chat.completions.create(about(file)));
        return [await failure(first), (await second).choices];
      }, enormousFax());
      assert.deepEqual([panic.code, panic.status, waiting], ["invalid_image", 400, usual]);
      assert.match(panic.message, /picture 1 .*its decoder fails/);
      assert.deepEqual(await answer(page), usual);
    }
    assert.equal(page.workers().length, worker ? 1 : 0);
  });
}
