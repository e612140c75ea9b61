// `ocellus serve` on a free port, with a cache of its own.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";

import OpenAI from "openai";

const root = path.join(import.meta.dirname, "../..");
export const fixtures = path.join(root, "tests/fixtures");
export const binary = path.join(root, "target/release/ocellus");

/** `after` registers its end. */
export async function startServer(after, model, ...options) {
  const cache = mkdtempSync(path.join(tmpdir(), "ocellus-cache-"));
  const env = { ...process.env, OCELLUS_CACHE: cache };
  const child = spawn(binary, ["serve", `models/${model}`, "--port", "0", ...options], { cwd: fixtures, env });
  const exited = once(child, "exit");
  after(async () => {
    child.kill("SIGKILL");
    await exited;
    rmSync(cache, { recursive: true });
  });
  for await (const line of createInterface(child.stderr)) {
    if (line.includes("fails a self-test")) throw new Error(line);
    const [, baseURL] = /^Listening on (.*)/.exec(line) ?? [];
    if (baseURL) return { child, exited, baseURL, client: new OpenAI({ baseURL, apiKey: "key", maxRetries: 0 }) };
  }
  throw new Error("the server did not start");
}

export function photo(name, detail) {
  const url = `data:image/png;base64,${readFileSync(path.join(fixtures, `images/${name}.png`), "base64")}`;
  return { type: "image_url", image_url: { url, detail } };
}

export function question(content, fields) {
  return { model: "any", messages: [{ role: "user", content }], max_tokens: 6, temperature: 0, ...fields };
}

/** A seeded source of whole numbers below its argument. */
export function seeded(seed) {
  return (bound) => Math.floor(((seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32) * bound);
}
