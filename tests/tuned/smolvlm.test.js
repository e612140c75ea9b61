// Real SmolVLM in Chromium, on all that a desktop GPU gets by default. scripts/test tuned runs this.

/* global engine */

import assert from "node:assert/strict";
import { createWriteStream, existsSync, mkdirSync, renameSync } from "node:fs";
import path from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { test } from "node:test";

import { checkSuite, readCases, startSite } from "../browser/support.js";

const MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct";
const FILES = [
  "config.json",
  "generation_config.json",
  "preprocessor_config.json",
  "processor_config.json",
  "chat_template.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "model.safetensors",
];
const TUNING = "amd,subgroups=1,f16=1,int8=1";

// The browser of the tests reaches only this machine, so the model is served from a copy.
const folder = path.join(process.env.OCELLUS_TOOLS, "models", MODEL);
mkdirSync(folder, { recursive: true });
for (const name of FILES.filter((name) => !existsSync(path.join(folder, name)))) {
  const response = await fetch(`${process.env.HF_ENDPOINT ?? "https://huggingface.co"}/${MODEL}/resolve/main/${name}`);
  assert.ok(response.ok, `${name}: ${response.status}`);
  await pipeline(Readable.fromWeb(response.body), createWriteStream(path.join(folder, "partial")));
  renameSync(path.join(folder, "partial"), path.join(folder, name));
}
const site = await startSite({ moreFolders: { "/real/": folder } });

test("it gives the reference's answers", async () => {
  const page = await site.open();
  await checkSuite(page, "smolvlm", { model: "/real/", tuning: TUNING, tolerance: 0.1 });
  await page.close();
});

// The words are those that each quantization gives with f32 products.
const WORDS = { q8: "Platform 7 Closed Today", q4: 'The sign says "Platform 7 Closed Today".' };

for (const [quant, words] of Object.entries(WORDS)) {
  test(`it reads the sign at ${quant} with int8 products`, async () => {
    const page = await site.openWith("/real/", { quant, tuning: TUNING });
    const { request } = readCases("smolvlm").find(({ name }) => name === "ocr_sign");
    const { choices } = await page.evaluate((request) => engine.chat.completions.create(request), request);
    assert.match(await page.evaluate(() => engine.info.tuning), /int8=1/);
    assert.equal(choices[0].message.content.trim(), words);
    await page.close();
  });
}
