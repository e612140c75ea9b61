// What a program does with the AI SDK. It runs in Node against the server, and in a page against `engine.fetch`.

import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

export const Finding = z.object({ animal: z.enum(["cat", "dog"]), legs: z.number().int().min(0).max(9), seen: z.boolean() });

const [system, text, LIMIT] = ["Be brief.", "What is this?", 16];

async function roundTrip(call, common, result) {
  const inputs = [];
  const record = tool({ inputSchema: Finding, execute: (input) => (inputs.push(input), result) });
  const prepareStep = ({ stepNumber }) => ({ toolChoice: stepNumber === 0 ? { type: "tool", toolName: "record" } : "auto" });
  const [first, second] = await (await call({ ...common, tools: { record }, prepareStep, stopWhen: stepCountIs(2) })).steps;
  return { inputs, reason: first.finishReason, tokens: second.usage.inputTokens, text: second.text };
}

/** For each use, what the SDK gives and what it should. `chat` answers a plain request, with low detail by default. */
export async function tryAiSdk(provider, chat, png) {
  const plain = async (messages) => {
    const { choices, usage } = await chat({ model: "any", messages, max_tokens: LIMIT, temperature: 0 });
    return [choices[0].message.content, usage.prompt_tokens];
  };
  const common = { model: provider("any"), temperature: 0, maxOutputTokens: LIMIT, maxRetries: 0 };
  const [asked, more] = [{ role: "user", content: text }, { role: "user", content: "More" }];
  const opening = [{ role: "system", content: system }, asked];
  const first = await generateText({ ...common, system, prompt: text });
  const second = await generateText({ ...common, system, messages: [asked, ...first.response.messages, more] });

  const showing = (picture) => [{ role: "user", content: [picture, { type: "text", text }] }];
  const stream = streamText({ ...common, messages: showing({ type: "file", mediaType: "image/png", data: png }) });
  const pieces = [];
  for await (const piece of stream.textStream) pieces.push(piece);
  const url = `data:image/png;base64,${btoa(Array.from(png, (byte) => String.fromCharCode(byte)).join(""))}`;

  const long = { ...common, prompt: text, maxOutputTokens: 100 };
  const { output } = await generateText({ ...long, output: Output.object({ schema: Finding }) });
  const whole = await roundTrip(generateText, long, "Recorded.");
  const longer = await roundTrip(generateText, long, "Recorded. The disk is nearly full.");
  return {
    text: [[first.text, first.usage.inputTokens], await plain(opening)],
    "a follow-up": [[second.text, second.usage.inputTokens], await plain([...opening, { role: "assistant", content: first.text }, more])],
    "a streamed answer about a picture": [
      [pieces.join(""), (await stream.usage).inputTokens, pieces.length > 3],
      [...(await plain(showing({ type: "image_url", image_url: { url, detail: "low" } }))), true],
    ],
    "a zod schema": [output, Finding.parse(output)],
    "a tool round trip": [[whole.reason, whole.inputs, longer.tokens > whole.tokens], ["tool-calls", [Finding.parse(whole.inputs[0])], true]],
    "a streamed tool round trip": [await roundTrip(streamText, long, "Recorded."), whole],
  };
}
