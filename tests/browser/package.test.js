/* global ocellus, question, failure, engine */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { checkSuite, fixtures, startSite, SUITES } from "./support.js";

const site = await startSite({ device: "gpu" });

for (const suite of SUITES) {
  test(`${suite} gives the reference's answers`, async () => checkSuite(await site.open(), suite));
}

test("boxes become the same rectangles as in Rust", async () => {
  const { parseBoxes } = await import("../../npm/dist/index.js");
  for (const { answer, scale, boxes } of JSON.parse(readFileSync(`${fixtures}/boxes.json`, "utf8"))) {
    assert.deepEqual(parseBoxes(answer, 640, 480, scale), boxes, answer);
  }
});

test("prompt shows the text, the tokens and the tiles, with or without an engine", async () => {
  const page = await site.openWith("/models/internvl2");
  const [alone, loaded, { usage }, tile] = await page.evaluate(async () => {
    const request = question([{ type: "image_url", image_url: "/images/sign.png" }]);
    const { pictures } = await engine.prompt(request, { tiles: true });
    const { width, height } = await createImageBitmap(new Blob([pictures[0].tiles[8].png]));
    const reports = [await ocellus.prompt("/models/internvl2", request), await engine.prompt(request)];
    return [...reports, await engine.chat.completions.create(request), { width, height }];
  });
  assert.deepEqual(alone, loaded);
  assert.deepEqual(alone.pictures, [{ width: 520, height: 260, tokens: 144, boxScale: [1000, 1000], tiles: Array(9).fill(tile) }]);
  assert.ok(alone.ids.length === usage.prompt_tokens && alone.text.includes("<img><IMG_CONTEXT>"));
});

test("a second load fetches no weights, until the model is removed from the cache", async () => {
  const page = await site.open();
  const load = async () => {
    site.requests.length = 0;
    const outcome = await page.evaluate(async () => {
      const progress = [];
      const engine = await ocellus.createEngine("/models/llama2", { onProgress: (news) => progress.push(news) });
      const { choices } = await engine.chat.completions.create(question("Hi", { logprobs: true }));
      await engine.dispose();
      return { last: progress.at(-1), choices };
    });
    return { ...outcome, fetches: site.requests.filter((line) => /^GET .*safetensors$/.test(line)).length };
  };
  const first = await load();
  assert.ok(first.fetches > 10 && first.last.total > 1e6);
  assert.deepEqual(first.last, { stage: "ready", loaded: first.last.total, cached: 0, total: first.last.total });
  assert.deepEqual(await load(), { fetches: 0, choices: first.choices, last: { ...first.last, cached: first.last.total } });

  const [entry, ...others] = await page.evaluate(() => ocellus.cache.list());
  assert.ok(entry.model === `${site.origin}/models/llama2` && entry.bytes > 8e5 && others.length === 0);
  assert.equal(await page.evaluate(() => ocellus.cache.remove("/models/llama2/")), true);
  assert.deepEqual(await load(), first);
});

test("a stream adds up to the whole answer, and ends with the usage", async () => {
  const page = await site.openWith("/models/smolvlm");
  const { whole, chunks } = await page.evaluate(async () => {
    const request = question([{ type: "image_url", image_url: "/images/cat.png" }], { max_tokens: 20 });
    const stream = await engine.chat.completions.create({ ...request, stream: true, stream_options: { include_usage: true } });
    return { chunks: await Array.fromAsync(stream), whole: await engine.chat.completions.create(request) };
  });
  const cached = { prompt_tokens_details: { cached_tokens: whole.usage.prompt_tokens - 1 } };
  assert.deepEqual({ ...chunks.pop().usage, ...cached }, whole.usage);
  assert.ok(chunks.length > 5);
  assert.equal(chunks.map((chunk) => chunk.choices[0].delta.content ?? "").join(""), whole.choices[0].message.content);
  assert.equal(chunks.at(-1).choices[0].finish_reason, whole.choices[0].finish_reason);
});

test("a decode step is one submit, creates nothing and reads four bytes, as WebGPU sees it", async () => {
  const page = await site.openWith("/models/llama2");
  const [worker] = page.workers();
  await worker.evaluate(() => {
    const count = (name, kind, amount = () => 1) => {
      const original = globalThis[kind].prototype[name];
      globalThis[kind].prototype[name] = function (...values) {
        globalThis.calls[name] += amount(...values);
        return original.apply(this, values);
      };
    };
    count("submit", "GPUQueue");
    count("dispatchWorkgroups", "GPUComputePassEncoder");
    count("createBuffer", "GPUDevice");
    count("createBindGroup", "GPUDevice");
    count("mapAsync", "GPUBuffer", (mode, offset, size) => size);
  });
  const cost = async (max_tokens) => {
    await worker.evaluate(() => {
      globalThis.calls = { submit: 0, dispatchWorkgroups: 0, createBuffer: 0, createBindGroup: 0, mapAsync: 0 };
    });
    await page.evaluate((max_tokens) => engine.chat.completions.create(question("Hi", { max_tokens })), max_tokens);
    return worker.evaluate(() => globalThis.calls);
  };
  // After this, both runs find the prompt in the cache.
  await cost(1);
  const [short, long] = [await cost(1), await cost(6)];
  const each = Object.fromEntries(Object.keys(long).map((name) => [name, (long[name] - short[name]) / 5]));
  assert.deepEqual(each, { submit: 1, dispatchWorkgroups: 3 * 5 + 4, createBuffer: 0, createBindGroup: 0, mapAsync: 4 });
});

test("after a refusal, an abort or a stream that was left, the next answer is right", async () => {
  const page = await site.openWith("/models/smolvlm");
  const outcome = await page.evaluate(async () => {
    const ask = (...values) => engine.chat.completions.create(...values);
    const endless = question("Hi", { stream: true, max_tokens: null });
    const before = await ask(question("Hi"));
    const failures = [
      await failure(ask({ messages: 3 })),
      await failure(ask(question([{ type: "image_url", image_url: { url: "data:," } }], { stream: true }))),
      await failure(ask(question([{ type: "image_url", image_url: { url: "/absent.png" } }]))),
    ];
    const stop = new AbortController();
    const stream = await ask(endless, { signal: stop.signal });
    stop.abort();
    failures.push(await failure(Array.fromAsync(stream)));
    for await (const chunk of await ask(endless)) if (chunk.choices[0].delta.content) break;
    const after = await ask(question("Hi"));
    const pending = failure(ask({ ...endless, stream: false }));
    await engine.dispose();
    return { before: before.choices, after: after.choices, failures: [...failures, await pending] };
  });
  assert.deepEqual(outcome.after, outcome.before);
  assert.deepEqual(
    outcome.failures.map(({ code, status }) => `${status} ${code}`),
    ["400 invalid_request", "400 invalid_image", "400 invalid_image", "499 aborted", "499 aborted"],
  );
});

test("an abort, or leaving a stream, stops its answer", async () => {
  const page = await site.openWith("/models/qwen2");
  const generated = await page.evaluate(async () => {
    const ask = (...values) => engine.chat.completions.create(...values);
    // Token 16 is "1", which is never merged with its neighbours. So a prompt that repeats the answer finds as many of
    // its tokens cached as were generated.
    const endless = question("Hi", { stream: true, max_tokens: null, logit_bias: { 16: 100 } });
    const messages = [{ role: "user", content: "Hi" }, { role: "assistant", content: "1".repeat(1500) }];
    const counts = [];
    for (const leaves of [true, false]) {
      const stop = new AbortController();
      let chunks = 0;
      try {
        for await (const { choices } of await ask(endless, { signal: stop.signal })) {
          if (!choices[0].delta.content || ++chunks < 50) continue;
          if (leaves) break;
          stop.abort();
        }
      } catch (error) {
        if (error.code !== "aborted") throw error;
      }
      counts.push((await ask({ messages, max_tokens: 1 })).usage.prompt_tokens_details.cached_tokens);
    }
    return counts;
  });
  assert.ok(generated.every((count) => count >= 50 && count < 1500), `${generated} tokens were generated`);
});

test("inspect plans a load, and a load that fails says why", async () => {
  const page = await site.open();
  const [plan, ...failures] = await page.evaluate(() =>
    Promise.all([
      ocellus.inspect("/models/llama2", { memoryBudget: "5MB" }),
      failure(ocellus.createEngine("/models/absent")),
      failure(ocellus.createEngine("/models/llama2", { quant: "q3" })),
      failure(ocellus.createEngine("/models/llama2", { memoryBudget: 1000 })),
      failure(ocellus.createEngine("/models/llama2", { signal: AbortSignal.abort() })),
    ]),
  );
  assert.ok(plan.family === "Llama" && plan.fits && plan.context < 4096 && plan.memory.total <= 5e6);
  assert.deepEqual(failures.map(({ code }) => code), ["not_found", "invalid_request", "out_of_memory", "aborted"]);
});

test("subgroups and f16 operands give the reference's answers", async () => {
  await checkSuite(await site.open(), "qwen2", { tuning: "amd,subgroups=1,f16=1" });
});

test("schemas and tools are enforced in the page too", async () => {
  const page = await site.openWith("/models/qwen2");
  const [structured, called, refused] = await page.evaluate(async () => {
    const schema = { type: "object", properties: { n: { enum: [1, 2] } }, required: ["n"], additionalProperties: false };
    const ask = (fields) => engine.chat.completions.create(question("Hi", { max_tokens: 99, ...fields }));
    const format = (schema) => ({ response_format: { type: "json_schema", json_schema: { schema, strict: true } } });
    const tools = [{ type: "function", function: { name: "count", parameters: schema } }];
    const refused = await failure(ask(format({ type: "string", pattern: "(" })));
    return [await ask(format(schema)), await ask({ tools, tool_choice: "required", parallel_tool_calls: false }), refused];
  });
  assert.match(structured.choices[0].message.content, /^\{"n": ?[12]\}$/);
  assert.match(called.choices[0].message.tool_calls[0].function.arguments, /^\{"n": ?[12]\}$/);
  assert.equal(refused.code, "invalid_request");
});

test("bench measures and profiles in the page", async () => {
  const page = await site.open();
  const options = { synthetic: true, profile: true, runs: 1, promptTokens: [20], decodeTokens: 4 };
  const { ceilings, picture, text, profile } = await page.evaluate((options) => ocellus.bench("/models/smolvlm", options), options);
  assert.ok(ceilings.copyGbs > 0 && picture.tileMs > 0 && text[0].promptTokens === 20 && text[0].decodeGbs > 0);
  assert.ok(profile.some(({ kernel, milliseconds }) => kernel.startsWith("linear/matvec") && milliseconds > 0));
});
