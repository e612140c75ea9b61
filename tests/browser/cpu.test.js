// The CPU back end, in Chromium with WebGPU switched off.
/* global ocellus, engine, question, failure */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { checkSuite, fixtures, startSite, SUITES } from "./support.js";

const plain = await startSite({ device: "cpu" });
const isolated = await startSite({ device: "cpu", isolated: true });
const withoutHelpers = await startSite({ device: "cpu", isolated: true, moreFolders: { "/package/cpu/thread.js": "" } });

const adapterOf = (page) => page.evaluate(() => engine.info.adapter);
const logprobsOf = (page) =>
  page.evaluate(async () => {
    const content = [{ type: "image_url", image_url: { url: "/images/sign.png" } }];
    const { choices } = await engine.chat.completions.create(question(content, { logprobs: true, top_logprobs: 5 }));
    return choices[0].logprobs.content.map((step) => step.top_logprobs.map(({ logprob }) => logprob));
  });

test("every suite gives the reference's answers, with threads", async () => {
  const page = await isolated.open();
  assert.equal(await page.evaluate(async () => (await navigator.gpu?.requestAdapter()) ?? null), null);
  for (const suite of SUITES) await checkSuite(page, suite, { threads: 3 });
  await page.close();
});

test("each instruction set passes the self-test for every type of weights, and gives the reference's answers", async () => {
  const page = await plain.openWith("/models/llama2");
  const { variants } = await adapterOf(page);
  assert.deepEqual(variants.slice(-2), ["relaxed-simd", "simd128"]);
  for (const set of variants) {
    const options = { device: "cpu", tuning: `instructions=${set}` };
    await checkSuite(page, "qwen2vl", options);
    const { checks } = await page.evaluate((options) => ocellus.selfTest("/models/llava15", { ...options, quant: "q4" }), options);
    assert.deepEqual(checks.filter(({ fault }) => fault), [], set);
    for (const type of ["q4", "q5", "q8"]) assert.ok(checks.some(({ kernel }) => kernel === `matmul ${type}`), type);
  }
});

test("only an isolated page's worker has threads, and they change no logprob", async () => {
  const options = { quant: "q4", threads: 4 };
  const pages = [
    await isolated.openWith("/models/qwen2vl", options),
    await plain.openWith("/models/qwen2vl", options),
    await isolated.openWith("/models/qwen2vl", { ...options, worker: false }),
  ];
  assert.deepEqual(await Promise.all(pages.map(async (page) => (await adapterOf(page)).threads)), [4, 1, 1]);
  // Playwright's own list misses the end of a worker whose parent has ended first.
  const browser = await pages[0].context().browser().newBrowserCDPSession();
  const helpers = async () => (await browser.send("Target.getTargets")).targetInfos.filter(({ url }) => url.endsWith("/cpu/thread.js"));
  assert.equal((await helpers()).length, 3);
  const [threaded, ...alone] = await Promise.all(pages.map(logprobsOf));
  assert.ok(threaded.length > 1);
  assert.deepEqual(alone, [threaded, threaded]);

  await pages[0].evaluate(() => engine.dispose());
  for (let tries = 0; tries < 300 && (await helpers()).length > 0; tries++) await pages[0].waitForTimeout(100);
  assert.deepEqual(await helpers(), []);
});

test("threads that cannot start leave their work to the first", async () => {
  const expected = await logprobsOf(await plain.openWith("/models/smolvlm"));
  const page = await withoutHelpers.openWith("/models/smolvlm", { threads: 3 });
  assert.deepEqual(await logprobsOf(page), expected);
  assert.equal(withoutHelpers.requests.filter((request) => request.endsWith("/cpu/thread.js")).length, 2);
});

test("one thread hears a cancellation in the middle of a prompt, and answers afterwards", async () => {
  const page = await plain.openWith("/models/qwen2");
  const { cached, length } = await page.evaluate(async () => {
    const request = question("7".repeat(engine.info.context - 100), { max_tokens: 1 });
    const stop = new AbortController();
    const stopped = failure(engine.chat.completions.create(request, { signal: stop.signal }));
    setTimeout(() => stop.abort(), 20);
    if ((await stopped).code !== "aborted") throw new Error("it was not aborted");
    const { usage } = await engine.chat.completions.create(request);
    return { cached: usage.prompt_tokens_details.cached_tokens, length: usage.prompt_tokens };
  });
  assert.ok(cached < length - 1, `${cached} of ${length} tokens were read`);
});

test("inspect knows the memory that WebAssembly can have", async () => {
  const config = readFileSync(path.join(fixtures, "../../scripts/shapes/llava-7b.json"), "utf8");
  const { device, fits, problem } = await (await plain.open()).evaluate(
    (config) => ocellus.inspect([new File([config], "config.json")], { quant: "q8", onWarning() {} }),
    config,
  );
  assert.deepEqual({ device, fits }, { device: "cpu", fits: false });
  assert.match(problem, /but WebAssembly's memory has 4\.25 GB/);
});

test("a missing file of kernels and bad options are named, and the next load works", async () => {
  const page = await plain.open();
  const load = (options) => page.evaluate((options) => failure(ocellus.createEngine("/models/llama2", options)), options);
  await page.context().route("**/wasm/cpu*.wasm", (route) => route.fulfill({ status: 404 }));
  assert.match((await load({})).message, /the file with the CPU's kernels cannot be loaded \(.*404\)/);
  await page.context().unrouteAll();
  assert.match((await load({ device: "npu" })).message, /device must be auto, gpu or cpu, not "npu"/);
  assert.match((await load({ threads: 0 })).message, /threads must be between 1 and 256/);
  assert.equal((await load({ device: "gpu" })).code, "no_adapter");
  assert.equal(await load({}), "no failure");
});
