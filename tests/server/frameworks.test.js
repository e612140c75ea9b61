// The AI SDK, LangChain and OpenAI's Responses client against the server. Each must get what a plain chat gets.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import { createOpenAI } from "@ai-sdk/openai";
import { tool as chainTool } from "@langchain/core/tools";
import { ChatOpenAI } from "@langchain/openai";
import { zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";

import { Finding, tryAiSdk } from "./ai-sdk.js";
import { fixtures, photo, question, startServer } from "./support.js";

const { client, baseURL } = await startServer(after, "smolvlm", "--detail", "low");
const [system, text, LIMIT] = ["Be brief.", "What is this?", 16];

async function plainChat(messages) {
  const { choices, usage } = await client.chat.completions.create(question("", { messages, max_tokens: LIMIT }));
  return [choices[0].message.content, usage.prompt_tokens];
}
const opening = [{ role: "system", content: system }, { role: "user", content: text }];
const ofText = await plainChat(opening);
const ofPicture = await plainChat([{ role: "user", content: [photo("cat", "low"), { type: "text", text }] }]);
const ofFollowUp = await plainChat([...opening, { role: "assistant", content: ofText[0] }, { role: "user", content: "More" }]);

test("the AI SDK's default OpenAI provider", async (t) => {
  const chat = (request) => client.chat.completions.create(request);
  const outcomes = await tryAiSdk(createOpenAI({ baseURL, apiKey: "key" }), chat, readFileSync(`${fixtures}/images/cat.png`));
  for (const [name, [actual, expected]] of Object.entries(outcomes)) await t.test(name, () => assert.deepEqual(actual, expected));
});

for (const useResponsesApi of [false, true]) {
  const name = `LangChain on ${useResponsesApi ? "Responses" : "Chat Completions"}`;
  const model = (maxTokens) =>
    new ChatOpenAI({ model: "any", apiKey: "key", temperature: 0, maxTokens, maxRetries: 0, useResponsesApi, configuration: { baseURL } });
  const outcome = (message) => [message.text, message.usage_metadata.input_tokens];

  test(`${name}: text, a follow-up, a picture and a stream`, async () => {
    const first = await model(LIMIT).invoke(opening);
    assert.deepEqual(outcome(first), ofText);
    assert.deepEqual(outcome(await model(LIMIT).invoke([...opening, first, { role: "user", content: "More" }])), ofFollowUp);
    const chunks = [];
    for await (const chunk of await model(LIMIT).stream([{ role: "user", content: [photo("cat"), { type: "text", text }] }])) chunks.push(chunk);
    assert.deepEqual(outcome(chunks.reduce((all, chunk) => all.concat(chunk))), ofPicture);
  });

  test(`${name}: a zod schema and a tool round trip`, async () => {
    Finding.parse(await model(200).withStructuredOutput(Finding, { method: "jsonSchema" }).invoke(text));
    const record = chainTool(({ animal }) => `A ${animal} is recorded.`, { name: "record", description: "Records.", schema: Finding });
    const first = await model(200).bindTools([record], { tool_choice: "record" }).invoke(opening);
    const result = await record.invoke(first.tool_calls[0]);
    assert.match(result.content, /^A (cat|dog) is recorded/);
    const second = await model(LIMIT).bindTools([record]).invoke([...opening, first, result]);
    assert.ok(second.text && outcome(second)[1] > outcome(first)[1] + first.usage_metadata.output_tokens);
  });
}

const common = { model: "any", temperature: 0, max_output_tokens: LIMIT };

test("OpenAI's Responses client: text, a follow-up, a picture and a stream", async () => {
  const first = await client.responses.create({ ...common, instructions: system, input: text });
  assert.deepEqual([first.output_text, first.usage.input_tokens], ofText);
  assert.deepEqual([first.status, first.incomplete_details.reason, first.model], ["incomplete", "max_output_tokens", "smolvlm"]);
  const second = await client.responses.create({ ...common, input: [...opening, ...first.output, { role: "user", content: "More" }] });
  assert.deepEqual([second.output_text, second.usage.input_tokens], ofFollowUp);

  const content = [{ type: "input_image", image_url: photo("cat").image_url.url, detail: "auto" }, { type: "input_text", text }];
  const [stream, events] = [client.responses.stream({ ...common, input: [{ role: "user", content }] }), []];
  for await (const event of stream) events.push(event);
  assert.deepEqual([events.map(({ delta }) => delta ?? "").join(""), events.at(-1).response.usage.input_tokens], ofPicture);
  assert.equal((await stream.finalResponse()).output[0].content[0].text, ofPicture[0]);
  assert.deepEqual(events.map(({ sequence_number }) => sequence_number), [...events.keys()]);
  const kinds = "created in_progress output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done incomplete";
  assert.equal([...new Set(events.map(({ type }) => type.replace("response.", "")))].join(" "), kinds);
});

test("OpenAI's Responses client: a zod schema, a tool round trip and a refusal", async () => {
  const long = { ...common, input: opening, max_output_tokens: 200 };
  Finding.parse((await client.responses.parse({ ...long, text: { format: zodTextFormat(Finding, "finding") } })).output_parsed);

  const tools = [zodResponsesFunction({ name: "record", parameters: Finding })];
  const first = await client.responses.stream({ ...long, tools, tool_choice: { type: "function", name: "record" } }).finalResponse();
  const [call] = first.output;
  Finding.parse(call.parsed_arguments);
  const input = [...opening, call, { type: "function_call_output", call_id: call.call_id, output: "Recorded." }];
  const second = await client.responses.create({ ...common, tools, input });
  assert.ok(second.output_text && second.usage.input_tokens > first.usage.total_tokens);

  const stateful = client.responses.create({ ...common, input: text, previous_response_id: first.id, stream: true });
  await assert.rejects(stateful, { status: 400, message: /previous_response_id/ });
});
