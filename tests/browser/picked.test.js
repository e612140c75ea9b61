/* global ocellus, failure */

import assert from "node:assert/strict";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, test } from "node:test";

import { fixtures, readCases, startSite } from "./support.js";

const site = await startSite();
const model = `${fixtures}/models/smolvlm`;
const { request, expect } = readCases("smolvlm-tiny").find(({ name }) => name === "text_only");

// As the hub's own cache keeps a model, with other config.json files above and below its own.
const scratch = mkdtempSync(path.join(tmpdir(), "ocellus-picked-"));
after(() => rmSync(scratch, { recursive: true }));
cpSync(model, `${scratch}/tiny/snapshots/abc`, { recursive: true });
for (const decoy of ["tiny/snapshots/abc/onnx", "tiny/.no_exist", "two/a", "two/b"]) {
  mkdirSync(`${scratch}/${decoy}`, { recursive: true });
  writeFileSync(`${scratch}/${decoy}/config.json`, "{}");
}

/** A page whose global `picked` is the FileList of an input. */
async function pick(attribute, paths) {
  const page = await site.open();
  await page.setContent(`<input type="file" ${attribute}>`);
  await page.setInputFiles("input", paths);
  await page.evaluate(() => (globalThis.picked = document.querySelector("input").files));
  return page;
}

test("a picked folder answers, fetches nothing, and keeps its quantized weights under its own name", async () => {
  const page = await pick("webkitdirectory", `${scratch}/tiny`);
  site.requests.length = 0;
  const outcome = await page.evaluate(async (request) => {
    const engine = await ocellus.createEngine(globalThis.picked, { quant: "none" });
    const { choices } = await engine.chat.completions.create(request);
    await ocellus.createEngine(globalThis.picked, { quant: "q8" });
    const names = (await ocellus.cache.list()).map(({ model }) => model);
    return { text: choices[0].message.content, names, removed: await ocellus.cache.remove(engine.info.model) };
  }, request);
  assert.deepEqual(outcome, { text: expect.text, names: ["local:tiny/snapshots/abc"], removed: true });
  assert.deepEqual(site.requests.filter((line) => !line.includes("/package/") && !line.includes("favicon")), []);
});

test("loose files and a directory handle serve inspect and prompt", async () => {
  const page = await pick("multiple", readdirSync(model).map((name) => `${model}/${name}`));
  const outcomes = await page.evaluate(async (request) => {
    const folder = await (await navigator.storage.getDirectory()).getDirectoryHandle("mine", { create: true });
    const write = async (folder, file) =>
      file.stream().pipeTo(await (await folder.getFileHandle(file.name, { create: true })).createWritable());
    for (const file of globalThis.picked) await write(folder, file);
    await write(await folder.getDirectoryHandle("onnx", { create: true }), new File(["{}"], "config.json"));
    const look = async (source) => [(await ocellus.inspect(source)).model, (await ocellus.prompt(source, request)).ids];
    return Promise.all([[...globalThis.picked], folder].map(look));
  }, request);
  assert.deepEqual(outcomes, [
    ["local:model.safetensors (1027952 bytes)", expect.prompt_ids],
    ["local:mine", expect.prompt_ids],
  ]);
});

test("a pick that is not one model is refused with its cause", async () => {
  const page = await pick("webkitdirectory", `${scratch}/two`);
  const failures = await page.evaluate(() => {
    const config = new File(["{}"], "config.json");
    const sources = [globalThis.picked, [], [config, config], [new File(["text"], "notes.txt")], ["config.json"], 7];
    return Promise.all(sources.map((source) => failure(ocellus.createEngine(source))));
  });
  const expected = [
    /^invalid_request: there are models in both two\/. and two\/.;/,
    /^invalid_request: no files were picked/,
    /^invalid_request: two of the picked files are named config.json/,
    /^not_found: .* has no config.json/,
    /^invalid_request: .* holds a value of the type String/,
    /^invalid_request: the model has the type Number/,
  ];
  failures.forEach(({ code, message }, index) => assert.match(`${code}: ${message}`, expected[index]));
});
