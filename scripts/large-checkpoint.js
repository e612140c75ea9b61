/**
 * Streams a generated checkpoint of more than 4 GiB into Chromium, decodes from it, and reports WebAssembly's memory.
 * Run it with `scripts/test large-checkpoint`.
 *
 * The layers have the sizes of Llama-3-8B and tiny weights. The head, which lies past 4 GiB, is the embedding moved
 * on by one token, so a right load counts upwards. The host is a hub, so the file's SHA-256 is checked too.
 */

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";

import { chromium } from "playwright-core";

import { chromiumArguments } from "../tests/browser/chromium.js";
import { listen, sendFile } from "./static-server.js";

const [WIDTH, MLP, KEYS, LAYERS, VOCABULARY] = [4096, 14336, 1024, 10, 1024];
const MEMORY_LIMIT = 400e6;
const root = path.join(import.meta.dirname, "..");

/**
 * bfloat16 values of either sign, whose high byte is otherwise `high`.
 * @param {number} count
 * @param {number} high
 * @returns {Buffer}
 */
function noise(count, high) {
  return Buffer.from(randomBytes(2 * count).map((byte, at) => (at % 2 ? (byte & 0x80) | high : byte)));
}

const [small, embedding, ones] = [noise(1 << 22, 0x38), noise(VOCABULARY * WIDTH, 0x3e), Buffer.alloc(2 * WIDTH, "803f", "hex")];
/** @type {[string, number[], Buffer][]} A name, a shape, and the bytes that the tensor repeats. */
const layer = [
  ["input_layernorm", [WIDTH], ones],
  ["mlp.down_proj", [WIDTH, MLP], small],
  ["mlp.gate_proj", [MLP, WIDTH], small],
  ["mlp.up_proj", [MLP, WIDTH], small],
  ["post_attention_layernorm", [WIDTH], ones],
  ["self_attn.k_proj", [KEYS, WIDTH], small],
  ["self_attn.o_proj", [WIDTH, WIDTH], small],
  ["self_attn.q_proj", [WIDTH, WIDTH], small],
  ["self_attn.v_proj", [KEYS, WIDTH], small],
];
/** @type {typeof layer} */
const tensors = [["model.embed_tokens", [VOCABULARY, WIDTH], embedding]];
for (let index = 0; index < LAYERS; index++) {
  for (const [name, shape, pattern] of layer) tensors.push([`model.layers.${index}.${name}`, shape, pattern]);
}
const head = Buffer.concat([embedding.subarray(-2 * WIDTH), embedding.subarray(0, -2 * WIDTH)]);
tensors.push(["model.norm", [WIDTH], ones], ["lm_head", [VOCABULARY, WIDTH], head]);

/** @type {Record<string, unknown>} */
const entries = {};
/** @type {Buffer[]} The file, as views of the patterns. */
const parts = [];
let size = 0;
for (const [name, shape, pattern] of tensors) {
  const bytes = shape.reduce((product, side) => product * side, 2);
  entries[`${name}.weight`] = { dtype: "BF16", shape, data_offsets: [size, (size += bytes)] };
  for (let done = 0; done < bytes; done += pattern.length) parts.push(pattern.subarray(0, bytes - done));
}
const header = Buffer.from(" ".repeat(8) + JSON.stringify(entries));
header.writeBigUInt64LE(BigInt(header.length - 8));
parts.unshift(header);
size += header.length;
assert.ok(size - head.length > 2 ** 32);
const sha256 = parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");

const config = {
  model_type: "llama",
  hidden_size: WIDTH,
  intermediate_size: MLP,
  num_hidden_layers: LAYERS,
  num_attention_heads: 32,
  num_key_value_heads: 8,
};
const tokenizer = readFileSync(path.join(root, "tests/fixtures/models/llama2/tokenizer.json"), "utf8");
/** @type {Record<string, string>} */
const texts = { "config.json": JSON.stringify(config), "tokenizer.json": tokenizer, "chat_template.jinja": "{{ messages[0].content }}" };
const listing = [
  { type: "file", path: "model.safetensors", size, lfs: { oid: sha256 } },
  ...Object.keys(texts).map((name) => ({ type: "file", path: name })),
];
const commit = "0".repeat(40);
Object.assign(texts, { main: JSON.stringify({ sha: commit }), [commit]: JSON.stringify(listing), "": "<!doctype html>" });

let sent = 0;
const { server, origin } = await listen((request, response) => {
  const name = request.url?.split("/").at(-1) ?? "";
  if (name in texts) return void response.end(texts[name]);
  if (name !== "model.safetensors") return sendFile({ "/": path.join(root, "npm/dist") }, request, response);
  const [first = 0, last = 0] = (request.headers.range?.match(/\d+/g) ?? []).map(Number);
  response.writeHead(206, { "content-range": `bytes ${first}-${last}/${size}`, "content-length": last + 1 - first });
  let at = 0;
  for (const part of parts) {
    if (at <= last && at + part.length > first) response.write(part.subarray(Math.max(first - at, 0), last + 1 - at));
    at += part.length;
  }
  sent += last + 1 - first;
  response.end();
}, 0);

// A profile on disk, since a private one keeps IndexedDB in memory.
const profile = mkdtempSync(path.join(tmpdir(), "ocellus-profile-"));
const browser = await chromium.launchPersistentContext(profile, { executablePath: process.env.FAST_CHROMIUM, args: chromiumArguments });
try {
  const page = await browser.newPage();
  await page.goto(origin);
  const { ids, tokens, seconds } = await page.evaluate(async (hubUrl) => {
    /** @type {typeof import("ocellus")} */
    const { createEngine } = await import(`${hubUrl}/index.js`);
    const start = performance.now();
    const engine = await createEngine("generated/large", { hubUrl, context: 64 });
    const seconds = (performance.now() - start) / 1e3;
    const request = { messages: [{ role: /** @type {const} */ ("user"), content: "a" }], max_tokens: 4, logprobs: true };
    const { choices } = await engine.chat.completions.create(request);
    return { ids: (await engine.prompt(request)).ids, tokens: choices[0]?.logprobs?.content.map(({ token }) => token), seconds };
  }, origin);
  // WebAssembly's memory never shrinks, so its size now is its peak.
  const memory = await page.workers()[0]?.evaluate(async (module) => {
    return (await (await import(module)).default()).memory.buffer.byteLength;
  }, `${origin}/wasm/ocellus.js`);
  console.log(`${(size / 2 ** 30).toFixed(2)} GiB loaded in ${seconds.toFixed(0)} s; ${(sent / size).toFixed(3)} of it was sent`);
  console.log(`WebAssembly's memory peaked at ${(memory / 1e6).toFixed(0)} MB; the answer was ${JSON.stringify(tokens)}`);
  const next = (ids.at(-1) ?? 0) + 1;
  const vocabulary = Object.entries(JSON.parse(tokenizer).model.vocab).sort(([, a], [, b]) => a - b);
  assert.deepEqual(tokens, vocabulary.slice(next, next + 4).map(([piece]) => piece.replaceAll("▁", " ")));
  assert.ok(memory < MEMORY_LIMIT);
} finally {
  await browser.close();
  server.close();
  rmSync(profile, { recursive: true });
}
