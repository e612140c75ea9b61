// The package in Node.js, on the CPU. tests/apps/node.test.js has Bun, and the GPU.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";

import { cache, createEngine, inspect, prompt } from "ocellus";

import { filesOf, startHost } from "./faulty-host.js";
import { checkAnswers, fixtures, readCases } from "./support.js";

const scratch = mkdtempSync(path.join(tmpdir(), "ocellus-node-"));
after(() => rmSync(scratch, { recursive: true }));
process.env.OCELLUS_CACHE = path.join(scratch, "cache");

const run = promisify(execFile);
const native = path.join(import.meta.dirname, "../../target/release/ocellus");
const model = path.join(fixtures, "models/smolvlm");
const sign = path.join(fixtures, "images/sign.png");
const quiet = { onWarning() {} };
const about = (url) => ({ messages: [{ role: "user", content: [{ type: "image_url", image_url: { url } }] }] });

test("a suite gives the reference's answers, with threads, and the GPU is refused with the remedy", async () => {
  const cases = readCases("smolvlm-tiny");
  const parts = cases.flatMap(({ request }) => request.messages).flatMap(({ content }) => content);
  for (const { image_url: picture } of parts.filter((part) => part.image_url)) picture.url = pathToFileURL(path.join(fixtures, picture.url));
  const engine = await createEngine(model, { ...quiet, quant: "none", threads: 3 });
  assert.deepEqual([engine.info.device, engine.info.adapter.threads], ["cpu", 3]);
  checkAnswers(cases, await Promise.all(cases.map(({ request }) => engine.chat.completions.create(request))));
  await engine.dispose();
  await assert.rejects(createEngine(model, { device: "gpu" }), { code: "no_adapter", message: /npm install webgpu/ });
});

test("a model is a path or a file URL, and a picture is a file URL or bytes", async () => {
  const [{ request, expect }] = readCases("smolvlm-tiny");
  const { image_url: picture } = request.messages.flatMap(({ content }) => content).find((part) => part.image_url);
  const file = path.join(fixtures, picture.url);
  for (const [name, url] of [
    [model, pathToFileURL(file)],
    [path.relative(".", model), readFileSync(file)],
    [pathToFileURL(path.join(model, "config.json")), pathToFileURL(file)],
  ]) {
    picture.url = url;
    assert.equal((await prompt(name, request, quiet)).ids.length, expect.prompt_tokens);
  }
  assert.equal((await inspect(model, quiet)).model, "smolvlm");
});

test("a GGUF file finds its projector by a path, and a side module is read from the disk", async () => {
  const [gguf, mmproj] = ["llava15.gguf", "mmproj-llava15.gguf"].map((file) => path.join(fixtures, "gguf", file));
  const { pictures } = await prompt(gguf, about(pathToFileURL(`${fixtures}/pictures/palette.tiff`)), { ...quiet, mmproj });
  assert.ok(pictures.length === 1 && pictures[0].tokens > 0);
});

test("no string names a picture on the disk", async () => {
  for (const url of [sign, path.relative(".", sign), pathToFileURL(sign).href, ` ${pathToFileURL(sign).href}`]) {
    await assert.rejects(prompt(model, about(url), quiet), { code: "invalid_image", message: /give a file as `pathToFileURL/ });
  }
});

test("a path that cannot be used is named", async () => {
  await assert.rejects(inspect(path.join(scratch, "absent")), { code: "not_found", message: /no file or folder .*absent/ });
  await assert.rejects(inspect(sign), { code: "not_found", message: /sign\.png is a file; name a GGUF file/ });
  const refusal = (file, limits) => prompt(model, about(pathToFileURL(file)), { ...quiet, limits });
  await assert.rejects(refusal(`${sign}.absent`), { code: "invalid_image", message: /picture 1 cannot be read .*ENOENT/ });
  await assert.rejects(refusal(fixtures), { code: "invalid_image", message: /it is not a file/ });
  await assert.rejects(refusal(sign, { pictureBytes: 100 }), { code: "too_large" });
});

test("the native program reads what Node has cached, and Node lists and removes it", async (t) => {
  const host = await startHost(t, filesOf(model));
  const url = `${host.origin}/plain`;
  await (await createEngine(url, quiet)).dispose();
  assert.deepEqual((await cache.list()).map(({ model, whole }) => [model, whole]), [[url, true]]);
  assert.ok((await run(native, ["cache", "list"])).stdout.includes(url));
  assert.equal(await cache.remove(url), true);
  assert.deepEqual(await cache.list(), []);
});

test("a cache of format 1 is listed whole", async () => {
  cpSync(path.join(fixtures, "stored/cache-v1"), process.env.OCELLUS_CACHE, { recursive: true });
  const [listed, ...others] = await cache.list();
  assert.ok(listed.whole && listed.bytes > 0 && others.length === 0);
});

test("a program waits for its call, and then ends by itself", async () => {
  const program = `import { createEngine } from "ocellus";
    createEngine(process.argv[1], { threads: 2, onWarning() {} }).then(({ info }) => console.log(info.model));`;
  const { stdout } = await run(process.execPath, ["--input-type=module", "-e", program, model], { timeout: 60_000 });
  assert.equal(stdout, "smolvlm\n");
});
