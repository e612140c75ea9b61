// OpenAI's own clients against the server.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { promisify } from "node:util";

import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";

import { Finding } from "./ai-sdk.js";
import { binary, fixtures, photo, question, startServer } from "./support.js";

const { client, baseURL } = await startServer(after, "smolvlm", "--quant", "none", "--api-key", "key");

test("a picture gets the reference's answer, whole and streamed", async () => {
  const [{ request, expect }] = readFileSync(`${fixtures}/cases/smolvlm-tiny.jsonl`, "utf8").trim().split("\n").map(JSON.parse)
    .filter(({ request }) => JSON.stringify(request).includes("images/cat.png"));
  const inlined = JSON.parse(JSON.stringify(request).replace(/images\/(\w+)\.png/g, (path, name) => photo(name).image_url.url));
  const whole = await client.chat.completions.create(inlined);
  assert.equal(whole.choices[0].message.content, expect.text);
  const streamed = await client.chat.completions.stream({ ...inlined, stream_options: { include_usage: true } }).finalChatCompletion();
  assert.equal(streamed.choices[0].message.content, expect.text);
  assert.deepEqual(streamed.choices[0].logprobs.content, whole.choices[0].logprobs.content);
  assert.equal(streamed.usage.prompt_tokens_details.cached_tokens, expect.prompt_tokens - 1);
});

test("several streamed choices add up to the whole ones", async () => {
  const request = question("Hi", { n: 3, temperature: 1.5, seed: 5, max_tokens: 30, stop: ["e t"] });
  const texts = ({ choices }) => choices.map(({ message, finish_reason }) => [message.content, finish_reason]);
  assert.deepEqual(texts(await client.chat.completions.stream(request).finalChatCompletion()), texts(await client.chat.completions.create(request)));
});

test("a structured answer parses", async () => {
  const request = question([photo("cat", "low")], { max_tokens: 100, response_format: zodResponseFormat(Finding, "finding") });
  const { message, finish_reason } = (await client.chat.completions.parse(request)).choices[0];
  assert.deepEqual([Finding.parse(message.parsed), finish_reason], [JSON.parse(message.content), "stop"]);
});

test("a tool is called, streamed and not, and its result reaches the model", async () => {
  const tools = [zodFunction({ name: "record", parameters: Finding })];
  const request = question("Hi", { max_tokens: 200, tools, tool_choice: "required", parallel_tool_calls: false });
  const { message, finish_reason } = (await client.chat.completions.parse(request)).choices[0];
  const [call, ...others] = message.tool_calls;
  assert.deepEqual([finish_reason, message.content, call.function.name, others], ["tool_calls", null, "record", []]);
  Finding.parse(call.function.parsed_arguments);
  const streamed = (await client.chat.completions.stream(request).finalChatCompletion()).choices[0].message;
  assert.deepEqual([streamed.content, streamed.tool_calls[0].function], [null, call.function]);

  const after = async (content) => {
    const messages = [...request.messages, message, { role: "tool", tool_call_id: call.id, content }];
    return (await client.chat.completions.create(question("", { messages, tools, logprobs: true }))).choices[0].logprobs;
  };
  assert.notDeepEqual(await after("Recorded."), await after("The disk is full."));
});

test("errors have their classes and codes", async () => {
  const refused = (request, code) =>
    assert.rejects(client.chat.completions.create(request), (error) => error instanceof OpenAI.BadRequestError && error.code === code);
  await refused(question("Hi", { temperature: 3 }), "invalid_request");
  await refused(question("Hi", { best_of: 2, stream: true }), "unsupported_parameter");
  await refused(question("word ".repeat(9000)), "context_length_exceeded");
  await assert.rejects(new OpenAI({ baseURL, apiKey: "wrong" }).models.list(), OpenAI.AuthenticationError);
  await assert.rejects(client.moderations.create({ input: "Hi" }), OpenAI.NotFoundError);
  assert.match((await client.models.list()).data[0].id, /smolvlm$/);
});

test("the Python clients and the terminal chat pass their tests", async () => {
  const env = { ...process.env, OPENAI_BASE_URL: baseURL, OPENAI_API_KEY: "key", OCELLUS: binary, PYTHONDONTWRITEBYTECODE: "1", LANGSMITH_TRACING: "false" };
  const { stderr } = await promisify(execFile)(`${process.env.OCELLUS_TOOLS}/python/bin/python`, ["-m", "unittest"], { cwd: import.meta.dirname, env });
  assert.match(stderr, /Ran 9 tests/);
});
