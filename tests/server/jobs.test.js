// The commands of the README's jobs, as they stand there. Tiny checkpoints lie in folders that have the models' names.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { promisify } from "node:util";

import OpenAI from "openai";

import { example } from "../manual.js";
import { binary, fixtures } from "./support.js";

const cwd = mkdtempSync(path.join(tmpdir(), "ocellus-jobs-"));
after(() => rmSync(cwd, { recursive: true }));
for (const [name, tiny] of [["HuggingFaceTB/SmolVLM-256M-Instruct", "smolvlm"], ["google/siglip-base-patch16-224", "siglip"]]) {
  mkdirSync(path.join(cwd, path.dirname(name)));
  symlinkSync(path.join(fixtures, "models", tiny), path.join(cwd, name));
}
const PHOTOS = ["cat.png", "trip/rocket.png"];
for (const photo of PHOTOS) cpSync(path.join(fixtures, "images", path.basename(photo)), path.join(cwd, "photos", photo));
cpSync(path.join(fixtures, "images/invoice.pdf"), path.join(cwd, "invoice.pdf"));

const env = { ...process.env, PATH: `${path.dirname(binary)}:${process.env.PATH}`, OCELLUS_CACHE: path.join(cwd, "cache"), no_proxy: "*" };
const shell = (command) => promisify(execFile)("bash", ["-ec", `exec </dev/null; ${command}`], { cwd, env });

test("a folder is captioned, and a second run adds nothing", async () => {
  const captions = async () => {
    await shell(example("README.md", "ocellus batch"));
    return readFileSync(path.join(cwd, "captions.jsonl"), "utf8").trim().split("\n").map((line) => JSON.parse(line));
  };
  const lines = await captions();
  assert.deepEqual(lines.filter(({ content }) => content).map(({ file }) => file).sort(), PHOTOS);
  assert.deepEqual(await captions(), lines);
});

test("a PDF file is read", async () => {
  const command = example("README.md", "invoice.pdf").trim();
  const tokens = async (command) => JSON.parse((await shell(`${command} --json --detail low`)).stdout).usage.prompt_tokens;
  assert.ok((await shell(command)).stdout.trim());
  const withTwoPictures = command.replace("-i invoice.pdf", "-i photos/cat.png -i photos/cat.png");
  assert.equal(await tokens(command), await tokens(withTwoPictures));
});

test("two models are served, to curl and to OpenAI's client", async (t) => {
  const command = example("README.md", "ocellus serve").replace("8080", "0");
  const server = spawn("bash", ["-c", `exec ${command}`], { cwd, env });
  const exited = once(server, "exit");
  t.after(() => (server.kill(), exited));
  let baseURL;
  for await (const line of createInterface(server.stderr)) if ((baseURL = /^Listening on (.*)/.exec(line)?.[1])) break;

  const requests = example("README.md", "/v1/embeddings").replaceAll("http://127.0.0.1:8080/v1", baseURL).trim().split("\n");
  const [vectors, completion] = await Promise.all(requests.map(async (request) => JSON.parse((await shell(request)).stdout)));
  assert.deepEqual([vectors.model, vectors.data[0].embedding.length], ["search", 72]);
  assert.deepEqual([completion.model, completion.usage.completion_tokens], ["chat", 9]);

  // It asks for base64, and decodes that.
  const { data } = await new OpenAI({ baseURL, apiKey: "key" }).embeddings.create({ model: "search", input: "a photo of a cat" });
  assert.deepEqual([...data[0].embedding], vectors.data[0].embedding.map(Math.fround));
});
