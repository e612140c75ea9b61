// Adapters, and pictures too large for a tower's one run or for the context.

/* global ocellus, about */

import assert from "node:assert/strict";
import { test } from "node:test";

import { filesOf, startHost } from "./faulty-host.js";
import { checkSuite, fixtures, readCases, startSite } from "./support.js";

const site = await startSite();

test("an A4 scan gets the reference's tokens and logprobs", async () => {
  await checkSuite(await site.open(), "qwen2vl-a4");
});

test("an answer's warning is in its first chunk, and goes to onWarning", async () => {
  const page = await site.open();
  const [heard, chunks] = await page.evaluate(async () => {
    const heard = [];
    const engine = await ocellus.createEngine("/models/qwen2vl", { context: 96, onWarning: (text) => heard.push(text) });
    heard.length = 0;
    return [heard, await Array.fromAsync(await engine.chat.completions.create(about("/images/a4.png", { stream: true })))];
  });
  assert.match(heard.join(), /^picture 1 was scaled down/);
  assert.deepEqual(chunks.map(({ warnings }) => warnings), chunks.map((_, index) => (index === 0 ? heard : undefined)));
});

test("an adapter is merged as PEFT applies it, with its base from the hub", async (t) => {
  const [page, host] = [await site.open(), await startHost(t, filesOf(`${fixtures}/models/qwen2`))];
  const [{ request, expect }] = readCases("adapters");
  const content = await page.evaluate(async ([hubUrl, request]) => {
    const config = { ...(await (await fetch("/adapters/qwen2/adapter_config.json")).json()), base_model_name_or_path: "owner/name" };
    const weights = await (await fetch("/adapters/qwen2/adapter_model.safetensors")).blob();
    const picked = [new File([JSON.stringify(config)], "adapter_config.json"), new File([weights], "adapter_model.safetensors")];
    const engine = await ocellus.createEngine(picked, { hubUrl, quant: "none" });
    return (await engine.chat.completions.create(request)).choices[0].message.content;
  }, [host.origin, request]);
  assert.equal(content, expect.text);
});
