/* global ocellus, question, about, failure, engine, spy */

import assert from "node:assert/strict";
import { test } from "node:test";

import { startSite } from "./support.js";
import { holdAfter, watchWorkers } from "./worker-spy.js";

const site = await startSite({ device: "gpu" });

async function watchedPage() {
  const page = await site.open();
  await watchWorkers(page);
  await page.evaluate(async () => void (globalThis.engine = await ocellus.createEngine("/models/smolvlm")));
  return page;
}

const page = await watchedPage();
const [worker] = page.workers();
const answer = (page) => page.evaluate(async () => (await engine.chat.completions.create(question("Hi"))).choices);
const usual = await answer(page);

test("requests are answered in the order of the calls, but a download holds up no other", async () => {
  const stalled = new Promise((resolve) => page.route("**/stalled.png", resolve));
  await page.evaluate(async () => {
    const blob = await (await fetch("/images/sign.png")).blob();
    const stop = new AbortController();
    const requests = { stalled: about("/stalled.png"), blob: about(blob), dropped: question("A"), text: question("B") };
    globalThis.order = [];
    for (const [name, request] of Object.entries(requests)) {
      const call = engine.chat.completions.create(request, { signal: name === "dropped" ? stop.signal : undefined });
      call.then(() => name, ({ code }) => `${name} ${code}`).then((outcome) => globalThis.order.push(outcome));
    }
    await new Promise((resolve) => setTimeout(resolve));
    stop.abort();
    await engine.prompt(question("C"));
  });
  assert.deepEqual(await page.evaluate(() => globalThis.order), ["dropped aborted", "blob", "text"]);
  await (await stalled).continue({ url: `${site.origin}/images/sign.png` });
  await page.waitForFunction(() => globalThis.order.at(-1) === "stalled");
});

// Each way starts a request, and gives the function that stops it.
const ways = {
  "an abort in vision": () => {
    const stop = new AbortController();
    const request = about("/images/cat.png", { mm_processor_kwargs: { size: { longest_edge: 504 } } });
    const outcome = failure(engine.chat.completions.create(request, { signal: stop.signal }));
    return async () => (stop.abort(), (await outcome).name);
  },
  "an abort in prefill": () => {
    const stop = new AbortController();
    const outcome = failure(engine.chat.completions.create(question("1 ".repeat(900)), { signal: stop.signal }));
    return async () => (stop.abort(), (await outcome).name);
  },
  "an abort in decode": async () => {
    const stop = new AbortController();
    const request = question("Hi", { stream: true, max_tokens: 500 });
    const stream = await engine.chat.completions.create(request, { signal: stop.signal });
    return async () => (stop.abort(), (await failure(Array.fromAsync(stream))).name);
  },
  "leaving a stream": async () => {
    const stream = await engine.chat.completions.create(question("Hi", { stream: true, max_tokens: 500 }));
    return async () => {
      for await (const chunk of stream) return chunk.object;
    };
  },
  "an abort of fetch": () => {
    const [stop, body] = [new AbortController(), JSON.stringify(question("Hi", { max_tokens: 500 }))];
    const request = new Request("/v1/chat/completions", { method: "POST", body, signal: stop.signal });
    const outcome = failure(engine.fetch(request));
    return async () => (stop.abort(new RangeError()), (await outcome).name);
  },
  "cancelling the body of fetch": async () => {
    const body = JSON.stringify(question("Hi", { stream: true, max_tokens: 500 }));
    const response = await engine.fetch("/v1/chat/completions", { method: "POST", body });
    return async () => (await response.body.cancel(), response.headers.get("content-type"));
  },
};

for (const [way, submits, outcome] of [
  ["an abort in vision", 4, "AbortError"],
  ["an abort in prefill", 2, "AbortError"],
  ["an abort in decode", 20, "AbortError"],
  ["leaving a stream", 20, "chat.completion.chunk"],
  ["an abort of fetch", 20, "RangeError"],
  ["cancelling the body of fetch", 20, "text/event-stream"],
]) {
  test(`${way} stops the work within one submission`, async () => {
    const held = await holdAfter(worker, submits);
    const stop = await page.evaluateHandle(ways[way]);
    await held();
    assert.equal(await stop.evaluate((stop) => stop()), outcome);
    // It waits its turn, and submits nothing itself.
    await page.evaluate(() => engine.prompt(question("Hi")));
    const after = await worker.evaluate(() => spy.submits - spy.submitsAtCancel);
    assert.ok(after <= 1, `${after} more were submitted`);
    assert.deepEqual(await answer(page), usual);
  });
}

test("an abort ends the download of a picture, and of a model with its worker", async () => {
  for (const [pattern, start] of [
    ["**/slow.png", ({ signal }) => failure(engine.chat.completions.create(about("/slow.png"), { signal }))],
    ["**/qwen2/*.safetensors", ({ signal }) => failure(ocellus.createEngine("/models/qwen2", { signal }))],
  ]) {
    const stalled = new Promise((resolve) => page.route(pattern, resolve));
    const stop = await page.evaluateHandle(() => new AbortController());
    const outcome = stop.evaluate(start);
    await stalled;
    const loader = page.workers()[1];
    const ended = loader ? loader.waitForEvent("close") : page.waitForEvent("requestfailed");
    await stop.evaluate((stop) => stop.abort());
    assert.equal((await outcome).code, "aborted");
    await ended;
  }
  assert.deepEqual(page.workers(), [worker]);
});

test("dispose destroys every buffer, even in the middle of an answer, and rejects what waits", async () => {
  const held = await holdAfter(worker, 4);
  await page.evaluate(() => {
    const requests = [about("/images/cat.png"), question("Hi"), about("/slow.png")];
    globalThis.calls = [failure(engine.chat.completions.create(requests[0]))];
    globalThis.queueMore = () => requests.slice(1).map((request) => failure(engine.chat.completions.create(request)));
  });
  await held();
  const closed = worker.waitForEvent("close");
  const { failures, counts } = await page.evaluate(async () => {
    const calls = [...globalThis.calls, ...globalThis.queueMore()];
    await Promise.all([engine.dispose(), engine.dispose()]);
    return { failures: await Promise.all([...calls, failure(engine.prompt(question("Hi")))]), counts: spy };
  });
  await closed;
  assert.deepEqual(failures.map(({ message }) => message), Array(4).fill("the engine was disposed"));
  assert.ok(counts.buffers > 20);
  assert.deepEqual([counts.liveBuffers, counts.liveDevices], [0, 0]);
});

const deaths = {
  "an error in the worker": [() => void setTimeout(() => null.fault), /Cannot read properties of null/],
  "a rejection in the worker": [() => void Promise.reject(new WebAssembly.RuntimeError("unreachable")), /unreachable/],
  "a worker that ends without a word": [() => void setTimeout(() => close(), 50), /ended from outside/],
};

for (const [death, [kill, reason]] of Object.entries(deaths)) {
  test(`after ${death}, pending and later calls reject`, async () => {
    const page = await watchedPage();
    const [worker] = page.workers();
    const held = await holdAfter(worker, 20);
    await page.evaluate(async () => {
      const stream = await engine.chat.completions.create(question("Hi", { stream: true, max_tokens: 500 }));
      globalThis.calls = [Array.fromAsync(stream), engine.chat.completions.create(question("Hi"))].map(failure);
    });
    await held();
    await worker.evaluate(kill);
    const failures = await page.evaluate(async () => {
      const failures = [...(await Promise.all(globalThis.calls)), await failure(engine.prompt(question("Hi")))];
      await engine.dispose();
      return failures;
    });
    assert.deepEqual(failures.map(({ code }) => code), Array(3).fill("worker_failed"));
    assert.match(failures[0].message, reason);
  });
}

test("a worker or WASM file that is not served is named", async () => {
  const page = await site.open();
  for (const [file, reason] of [["ocellus_bg.wasm", /404/], ["worker.js", /script did not load/]]) {
    await page.route(`**/${file}`, (route) => route.fulfill({ status: 404 }));
    const { code, message } = await page.evaluate(() => failure(ocellus.createEngine("/models/llama2")));
    assert.equal(code, "worker_failed");
    assert.match(message, reason);
  }
});
