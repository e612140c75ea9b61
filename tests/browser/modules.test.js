// The WebAssembly modules that are fetched on first use: when that is, and what happens if one fails.

/* global ocellus, question, about, failure, engine */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { fixtures, startSite } from "./support.js";

const site = await startSite();
const dist = path.join(import.meta.dirname, "../../npm/dist");

const JPEG = "/pictures/orient-xmp.jpg";
const TIFF = "/pictures/palette.tiff";
const SCHEMA = { type: "object", properties: { sure: { type: "boolean" } }, required: ["sure"], additionalProperties: false };
const AS_JSON = { max_tokens: 40, response_format: { type: "json_schema", json_schema: { schema: SCHEMA } } };

/** The package's files that have been asked for since the last call. */
function fetched() {
  return site.requests.splice(0).flatMap((line) => /^GET \/package\/(.*)/.exec(line)?.[1] ?? []);
}

const sideFilesIn = (files) => files.filter((file) => /(grammar|pictures|splitter).*\.wasm$/.test(file));

/** The answer's text, or its error. */
function ask(page, { picture, ...fields }) {
  return page.evaluate(([picture, fields]) => {
    const answer = engine.chat.completions.create(picture ? about(picture, fields) : question("Hi, 12 cats!", fields));
    return answer.then(({ choices }) => choices[0].message.content, () => failure(answer));
  }, [picture, fields]);
}

/** Gives the page's smolvlm a tokenizer whose pattern means the same, and is not one of the common ones. */
async function useRareTokenizer(page, change = (step) => (step.pattern.Regex = `(?:${step.pattern.Regex})`), model = "smolvlm") {
  const tokenizer = JSON.parse(readFileSync(`${fixtures}/models/${model}/tokenizer.json`, "utf8"));
  change(tokenizer.pre_tokenizer.pretokenizers[0]);
  await page.route("**/tokenizer.json", (route) => route.fulfill({ json: tokenizer }));
}

/** The error of the load, if it has one. */
function load(page) {
  return page.evaluate(() => {
    const loading = ocellus.createEngine("/models/smolvlm", { onWarning() {} });
    return loading.then((loaded) => void (globalThis.engine = loaded), () => failure(loading));
  });
}

/** In later workers, `sabotage(object)` runs before the next call of a side module's method once `planted` is set. */
async function plantIn(page, module, method, sabotage) {
  const script = `{
    const original = ${method};
    ${method} = function (...values) {
      if (globalThis.planted) (${sabotage})(this, values);
      globalThis.planted = false;
      return original.apply(this, values);
    };
  }`;
  const body = readFileSync(`${dist}/wasm/${module}.js`, "utf8") + script;
  await page.route(`**/wasm/${module}.js`, (route) => route.fulfill({ contentType: "text/javascript", body }));
}

const plant = (page) => page.workers()[0].evaluate(() => (globalThis.planted = true));
/** The object then lies outside its module's memory, so the call traps. */
const misplace = (object) => (object.__wbg_ptr = 0xfff0_0000);

const usualPage = await site.openWith("/models/smolvlm");
const usual = { text: await ask(usualPage, {}), tiff: await ask(usualPage, { picture: TIFF }), json: await ask(usualPage, AS_JSON) };
await usualPage.close();

for (const [model, device] of [["smolvlm", "gpu"], ["smolvlm", "cpu"], ["qwen2vl", "cpu"], ["llava15", "cpu"]]) {
  test(`a page that asks ${model} on the ${device} about a JPEG fetches no side module, and at most 1,500,000 bytes gzipped`, async (t) => {
    fetched();
    const page = await site.openWith(`/models/${model}`, { device });
    assert.equal(typeof (await ask(page, { picture: JPEG })), "string");
    // The page and its worker both ask for the scripts, which this site lets no browser keep.
    const files = [...new Set(fetched())];
    assert.ok(files.includes("worker.js") && files.includes("wasm/ocellus_bg.wasm"));
    assert.deepEqual(sideFilesIn(files), []);
    assert.equal(files.filter((file) => file.startsWith("wasm/cpu")).length, device === "cpu" ? 1 : 0);
    const total = files.reduce((sum, file) => sum + gzipSync(readFileSync(path.join(dist, file))).length, 0);
    t.diagnostic(`${total} bytes in ${files.length} files`);
    assert.ok(total <= 1_500_000, `it is ${total} bytes`);
    await page.close();
  });
}

test("a PNG needs no module, and a rare format and a schema each fetch their own, once", async () => {
  const page = await site.openWith("/models/smolvlm");
  fetched();
  for (const [request, expected] of [
    [{ picture: "/images/sign.png" }, []],
    [{ picture: TIFF }, ["wasm/pictures_bg.wasm"]],
    [{ picture: "/pictures/orient-prefixed.webp" }, []],
    [AS_JSON, ["wasm/grammar_bg.wasm"]],
    [{ ...AS_JSON, n: 2 }, []],
  ]) {
    assert.equal(typeof (await ask(page, request)), "string");
    assert.deepEqual(sideFilesIn(fetched()), expected);
  }
  assert.equal(typeof JSON.parse(usual.json).sure, "boolean");
});

test("the browser composes every mark and letter as the general splitter's tables do, also those newer than the tables", async () => {
  const page = await site.open();
  const all = Array.from({ length: 0x20000 }, (_, code) => String.fromCodePoint(code)).filter((one) => !/[\p{Cs}가-힣]/u.test(one));
  const samples = all.map((one) => `a\u0345${one.normalize("NFD")}\u0334${one}`);
  const text = samples.filter((sample, at) => /\p{M}/u.test(all[at]) || all[at].normalize("NFD") !== all[at]).join(" ") + " 각".normalize("NFD");
  const idsOf = () => page.evaluate(async (text) => (await ocellus.prompt("/models/qwen2vl", question(text))).ids, text);
  const common = await idsOf();
  fetched();
  await useRareTokenizer(page, undefined, "qwen2vl");
  const general = await idsOf();
  const at = common.findIndex((id, index) => id !== general[index]);
  assert.ok(at < 0 && common.length === general.length, `at ${at}, ${common.slice(at, at + 12)} is not ${general.slice(at, at + 12)}`);
  assert.ok(text.split(" ").length > 3000 && text.normalize("NFC") !== text);
  assert.deepEqual(sideFilesIn(fetched()), ["wasm/splitter_bg.wasm"]);
  await page.close();
});

test("a rare tokenizer fetches the general splitter, which gives the same ids, and names a faulty step", async () => {
  const page = await site.open();
  const idsOf = (text) => page.evaluate(async (text) => (await ocellus.prompt("/models/smolvlm", question(text))).ids, text);
  const text = "\ufeffI'LL pay 1234 ½ for  cafe\u0301 猫🦉 <|im_end|>\r\n\n ";
  const common = await idsOf(text);
  fetched();
  await useRareTokenizer(page);
  assert.deepEqual(await idsOf(text), common);
  assert.deepEqual(sideFilesIn(fetched()), ["wasm/splitter_bg.wasm"]);

  await useRareTokenizer(page, (step) => (step.pattern.Regex = "("));
  const { code, message } = await load(page);
  assert.equal(code, "invalid_checkpoint");
  assert.match(message, /^tokenizer\.json cannot be read: /);
});

test("the grammar module's refusals and warnings reach the caller", async () => {
  const page = await site.openWith("/models/smolvlm");
  const format = (strict) => ({ type: "json_schema", json_schema: { schema: { type: "array", uniqueItems: true }, strict } });
  const { code, message } = await ask(page, { response_format: format(true) });
  assert.equal(code, "invalid_request");
  assert.match(message, /cannot be enforced: .*uniqueItems/);
  const lenient = (response_format) => engine.chat.completions.create(question("Hi", { response_format }));
  assert.match((await page.evaluate(lenient, format(false))).warnings[0], /uniqueItems/);
});

for (const [module, request, purpose, answer] of [
  ["pictures", { picture: TIFF }, /TIFF pictures/, usual.tiff],
  ["grammar", AS_JSON, /schemas/, usual.json],
]) {
  test(`a ${module} module that does not arrive is named, can be given up, and is asked for again`, async () => {
    const page = await site.openWith("/models/smolvlm");
    const file = `**/${module}_bg.wasm`;
    const faults = [(route) => route.fulfill({ status: 404 }), (route) => route.abort(), (route) => route.fulfill({ body: "<html>" })];
    for (const fault of faults) {
      await page.route(file, fault, { times: 1 });
      const { code, status, message } = await ask(page, request);
      assert.deepEqual([code, status], ["download_failed", 502]);
      assert.match(message, purpose);
    }

    let hold;
    const held = new Promise((resolve) => (hold = resolve));
    await page.route(file, hold, { times: 1 });
    await page.evaluate(({ picture, ...fields }) => {
      const { signal } = (globalThis.controller = new AbortController());
      void failure(engine.chat.completions.create(picture ? about(picture) : question("Hi", fields), { signal }));
    }, request);
    const route = await held;
    await page.evaluate(() => globalThis.controller.abort());
    assert.equal(await ask(page, {}), usual.text);
    await route.continue();
    assert.equal(await ask(page, request), answer);
  });
}

test("a splitter that does not arrive fails the load, and the next load works", async () => {
  const page = await site.open();
  await useRareTokenizer(page);
  await page.route("**/splitter_bg.wasm", (route) => route.fulfill({ status: 404 }));
  const { code, message } = await load(page);
  assert.equal(code, "download_failed");
  assert.match(message, /this model's tokenizer cannot be loaded .*404/);
  await page.unroute("**/splitter_bg.wasm");
  assert.equal(await load(page), undefined);
  assert.equal(await ask(page, {}), usual.text);
});

for (const [kind, method, sabotage, code, reason] of [
  ["panic", "Grammars.prototype.constraint", (_, values) => (values[0] = new Uint8Array()), "invalid_request", /grammar engine fails/],
  ["trap", "Constraint.prototype.allowed", misplace, "internal_error", /stopped on this request \(.*out of bounds/],
]) {
  test(`a ${kind} in the grammar module fails its own request, and the model stays loaded`, async () => {
    const page = await site.open();
    await plantIn(page, "grammar", method, sabotage);
    await load(page);
    const [worker] = page.workers();
    for (let round = 0; round < 2; round++) {
      await plant(page);
      const error = await ask(page, AS_JSON);
      assert.equal(error.code, code);
      assert.match(error.message, reason);
      assert.equal(await ask(page, AS_JSON), usual.json);
    }
    assert.ok(page.workers().length === 1 && page.workers()[0] === worker);
  });
}

test("a trap in the splitter fails its own request, and the next is answered", async () => {
  const page = await site.open();
  await useRareTokenizer(page);
  await plantIn(page, "splitter", "Splitter.prototype.split", misplace);
  await load(page);
  await plant(page);
  assert.equal((await ask(page, {})).code, "internal_error");
  assert.equal(await ask(page, {}), usual.text);
});
