// GGUF files, packed models, and what released versions stored.

/* global engine, ocellus, question */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { test } from "node:test";

import { filesOf, startHost } from "./faulty-host.js";
import { checkSuite, fixtures, readCases, startSite } from "./support.js";

const site = await startSite();
const stored = JSON.parse(readFileSync(`${fixtures}/stored/answer.json`, "utf8"));
const ask = (page, request) =>
  page.evaluate(async (request) => (await engine.chat.completions.create(request)).choices[0], request);

async function assertStoredAnswer(page) {
  const { message, logprobs } = await ask(page, stored.request);
  assert.equal(message.content, stored.text);
  logprobs.content.forEach(({ logprob }, step) => assert.ok(Math.abs(logprob - stored.logprobs[step]) <= 0.05));
}

test("a GGUF file with its projector gives the reference's answers", async () => {
  const options = { model: "/gguf/llava15.gguf", mmproj: "/gguf/mmproj-llava15.gguf" };
  await checkSuite(await site.open(), "llava15", options);
});

test("a hub id with a type picks its split file", async (t) => {
  const parts = [1, 2].map((part) => `-0000${part}-of-00002.gguf`);
  const files = parts.map((end) => [`tiny-BF16${end}`, readFileSync(`${fixtures}/gguf/llama2${end}`)]);
  const host = await startHost(t, new Map([...files, ["tiny-F16.gguf", Buffer.from("another")]]));
  const [{ request, expect }] = readCases("llama2");
  const page = await site.openWith("owner/name:bf16", { hubUrl: host.origin });
  assert.equal((await ask(page, request)).message.content, expect.text);
});

test("a native pack gives exactly the logprobs of quantizing in the browser, and a flipped byte is caught", async (t) => {
  const out = mkdtempSync(path.join(tmpdir(), "ocellus-pack-"));
  t.after(() => rmSync(out, { recursive: true }));
  const words = ["pack", `${fixtures}/models/llama2`, "--quant", "q4", "--out", out];
  execFileSync(`${fixtures}/../../target/release/ocellus`, words, { stdio: "pipe" });
  const [host, page] = [await startHost(t, filesOf(out)), await site.open()];
  const answer = (model, options) =>
    page.evaluate(
      async ([model, options]) => {
        const engine = await ocellus.createEngine(model, options);
        const { choices } = await engine.chat.completions.create(question("Hi", { logprobs: true, top_logprobs: 5 }));
        return engine.dispose().then(() => choices[0].logprobs);
      },
      [model, options],
    );
  host.fault = (call) => {
    if (call.file.startsWith("weights-0002")) call.body = call.body.map((byte, at) => (at === 9 ? byte ^ 1 : byte));
  };
  await assert.rejects(answer(`${host.origin}/plain`), /weights-0002.*damaged/);
  host.fault = () => undefined;
  assert.deepEqual(await answer(`${host.origin}/plain`), await answer("/models/llama2", { quant: "q4" }));
  assert.ok(host.calls.every((call) => !call.headers["content-range"]), "no range is asked for");
});

test("a pack of format 1 opens", async () => assertStoredAnswer(await site.openWith("/stored/pack-v1")));

test("a cache of format 1 opens whole, without its hub", async (t) => {
  const [host, page] = [await startHost(t, new Map()), await site.open()];
  host.fault = (call) => (call.status = 503);
  const keys = readdirSync(`${fixtures}/stored/cache-v1`, { recursive: true }).filter((key) => key.split("/").length === 3);
  await page.evaluate(
    async ([keys, hubUrl]) => {
      const values = await Promise.all(keys.map(async (key) => (await fetch(`/stored/cache-v1/${key}`)).bytes()));
      const opening = indexedDB.open("ocellus", 1);
      opening.onupgradeneeded = () => {
        const [stored, sizes] = ["values", "sizes"].map((name) => opening.result.createObjectStore(name));
        values.forEach((value, index) => [stored.put(value, keys[index]), sizes.put(value.length, keys[index])]);
      };
      await new Promise((resolve) => (opening.onsuccess = resolve));
      globalThis.engine = await ocellus.createEngine("owner/name", { quant: "q4", hubUrl });
    },
    [keys, host.origin],
  );
  await assertStoredAnswer(page);
});
