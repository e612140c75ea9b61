/* global clients, question, failure, engine, openai, recipe */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { build } from "esbuild";

import { readCases, startSite } from "./support.js";

const site = await startSite();
const page = await site.openWith("/models/smolvlm", { quant: "none" });
const [{ request, expect }] = readCases("smolvlm-tiny");

const contents = `
  export { OpenAI } from "openai";
  export { createOpenAI } from "@ai-sdk/openai";
  export { tryAiSdk } from "../server/ai-sdk.js";`;
const stdin = { contents, resolveDir: import.meta.dirname };
const { outputFiles } = await build({ stdin, bundle: true, globalName: "clients", write: false });
await page.addScriptTag({ content: outputFiles[0].text });
await page.evaluate(() => {
  const options = { baseURL: `${location.origin}/v1`, apiKey: "none", dangerouslyAllowBrowser: true };
  globalThis.openai = new clients.OpenAI({ ...options, fetch: engine.fetch });
});

test("OpenAI's client lists the model, and gets the reference's answer whole and streamed", async () => {
  const { models, whole, streamed } = await page.evaluate(async (request) => {
    const stream = openai.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
    return {
      streamed: await stream.finalChatCompletion(),
      whole: await openai.chat.completions.create({ ...request, model: "any" }),
      models: (await openai.models.list()).data,
    };
  }, request);
  assert.deepEqual(models, [{ id: whole.model, object: "model", created: 0, owned_by: "ocellus" }]);
  for (const { choices, usage } of [whole, streamed]) {
    assert.deepEqual([choices[0].message.content, usage.prompt_tokens], [expect.text, expect.prompt_tokens]);
  }
  assert.deepEqual(site.requests.filter((line) => line.includes("/v1")), []);
});

test("OpenAI's client gets refusals as its own errors, and can abort", async () => {
  const outcomes = await page.evaluate(async () => {
    const { BadRequestError, NotFoundError, APIUserAbortError } = clients.OpenAI;
    const caught = (call, kind) => call.catch((error) => [error instanceof kind, error.code]);
    const create = (...values) => openai.chat.completions.create(...values);
    const stop = new AbortController();
    setTimeout(() => stop.abort());
    return Promise.all([
      caught(create(question("Hi", { max_tokens: null }), { signal: stop.signal }), APIUserAbortError),
      caught(create({ messages: 3 }), BadRequestError),
      caught(create(question([{ type: "image_url", image_url: "data:," }], { stream: true })), BadRequestError),
      caught(openai.moderations.create({ input: "Hi" }), NotFoundError),
    ]);
  });
  assert.deepEqual(outcomes, [undefined, "invalid_request", "invalid_image", "not_found"].map((code) => [true, code]));
});

test("OpenAI's Responses client gets the reference's answer whole and streamed", async () => {
  const answers = await page.evaluate(async ([{ image_url }, { text }]) => {
    const content = [{ type: "input_image", image_url: image_url.url }, { type: "input_text", text }];
    const call = { model: "any", input: [{ role: "user", content }], temperature: 0, max_output_tokens: 6 };
    const [whole, events] = [await openai.responses.create(call), await Array.fromAsync(openai.responses.stream(call))];
    return [
      [whole.output_text, whole.usage.input_tokens],
      [events.map(({ delta }) => delta ?? "").join(""), events.at(-1).response.usage.input_tokens],
    ];
  }, request.messages[0].content);
  assert.deepEqual(answers, Array(2).fill([expect.text, expect.prompt_tokens]));
});

test("the AI SDK, with the docs' recipe as it is printed and with its default OpenAI provider", async (t) => {
  const docs = readFileSync(`${import.meta.dirname}/../../docs/javascript.md`, "utf8");
  const printed = docs.split("```").find((block) => block.startsWith("js\nimport { createOpenAICompatible }")).slice(3);
  const source = { contents: `${printed}\nexport { ocellus as provider, textStream };`, resolveDir: import.meta.dirname };
  const bundle = await build({ stdin: source, bundle: true, globalName: "recipe", write: false });
  const page = await site.openWith("/models/smolvlm", { detail: "low", context: 600 });
  for (const script of [outputFiles[0], bundle.outputFiles[0]]) await page.addScriptTag({ content: script.text });
  assert.ok(await page.evaluate(async () => (await Array.fromAsync(recipe.textStream)).length > 3));

  for (const way of ["the recipe", "the default provider"]) {
    const outcomes = await page.evaluate(async (way) => {
      const provider = way === "the recipe" ? recipe.provider : clients.createOpenAI({ apiKey: "none", fetch: engine.fetch });
      const picture = await (await fetch("/images/cat.png")).bytes();
      return clients.tryAiSdk(provider, (request) => engine.chat.completions.create(request), picture);
    }, way);
    for (const [name, [actual, expected]] of Object.entries(outcomes)) await t.test(`${way}: ${name}`, () => assert.deepEqual(actual, expected));
  }
});

test("a stream is server-sent events, and a bad body or route gets OpenAI's error body", async () => {
  const [stream, ...refusals] = await page.evaluate(() => {
    const post = (body) => engine.fetch("/chat/completions?version=1", { method: "POST", body });
    const calls = [post(JSON.stringify(question("Hi", { stream: true }))), post("{"), post("null"), post()];
    calls.push(engine.fetch(new URL("/v1/chat/completions", location)));
    return Promise.all(calls.map((call) => call.then(async (response) => [response.status, await response.text()])));
  });
  assert.match(stream[1], /^(data: \{.*\}\n\n){3,}data: \[DONE\]\n\n$/);
  assert.deepEqual(refusals.map(([status]) => status), [400, 400, 400, 404]);
  for (const [status, body] of refusals) {
    const { message, ...rest } = JSON.parse(body).error;
    assert.match(message, /request|route/);
    const code = status === 404 ? "not_found" : "invalid_request";
    assert.deepEqual(rest, { type: "invalid_request_error", param: null, code });
  }
});

test("a failure in the middle of a stream reaches the client", async () => {
  const { code, message } = await page.evaluate(async () => {
    const stream = await openai.chat.completions.create(question("Hi", { stream: true, max_tokens: null }));
    void engine.dispose();
    return failure(Array.fromAsync(stream));
  });
  assert.deepEqual([code, message], ["aborted", "the engine was disposed"]);
});
