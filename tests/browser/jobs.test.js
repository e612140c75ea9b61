/* global engine, question, about, failure */

// Embeddings, requests at the same time, and PDF files, in the package.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { example } from "../manual.js";
import { checkSuite, fixtures, readCases, referenceSearch, startSite } from "./support.js";

const site = await startSite({ moreFolders: { "/pdfjs/": path.join(import.meta.dirname, "../../node_modules/pdfjs-dist") } });
const cases = readCases("tiny", "embeddings");
const distance = (a, b) => Math.hypot(...a.map((value, at) => value - b[at]));

async function openWith(t, model, options) {
  const page = await site.openWith(`/models/${model}`, { device: "cpu", ...options });
  t.after(() => page.close());
  return page;
}

/** Runs code as a module of the page, and gives its exports. */
function runModule(page, code) {
  return page.evaluate(async (code) => ({ ...(await import(URL.createObjectURL(new Blob([code], { type: "text/javascript" })))) }), code);
}

for (const device of ["cpu", "gpu"]) {
  test(`texts and pictures get the reference's vectors on the ${device}`, async (t) => {
    const page = await openWith(t, "siglip", { device, quant: "none" });
    const { data } = await page.evaluate((input) => engine.embeddings.create({ input }), cases.map(({ input }) => input));
    for (const [index, { input, expect }] of cases.entries()) assert.ok(distance(expect, data[index].embedding) <= 0.002, JSON.stringify(input));
  });

  test(`requests at the same time get the reference's answers on the ${device}`, async (t) => {
    const page = await site.open();
    t.after(() => page.close());
    await checkSuite(page, "smolvlm-tiny", { device, parallel: 3 });
  });
}

test("a picture to embed may be a file or pixels, engine.fetch gives base64, and a refusal harms nothing", async (t) => {
  const page = await openWith(t, "siglip");
  const { vectors, packed, refusals, dimensions } = await page.evaluate(async () => {
    const file = await (await fetch("/images/cat.png")).blob();
    const refusals = [
      await failure(engine.embeddings.create({ input: [] })),
      await failure(engine.embeddings.create({ input: ["a", { image: new Blob(["none"]) }] })),
      await failure(engine.chat.completions.create(question("Hi"))),
    ];
    const pixels = await createImageBitmap(file, { colorSpaceConversion: "none" });
    const { data } = await engine.embeddings.create({ input: [{ image: file }, { image: pixels }] });
    const body = JSON.stringify({ input: { image: "/images/cat.png" }, encoding_format: "base64" });
    const response = await (await engine.fetch("http://any/v1/embeddings", { method: "POST", body })).json();
    return { vectors: data.map(({ embedding }) => embedding), packed: response.data[0].embedding, refusals, dimensions: engine.info.dimensions };
  });
  assert.deepEqual(refusals.map(({ code }) => code), ["invalid_request", "invalid_image", "invalid_request"]);
  assert.equal(dimensions, 72);
  assert.deepEqual(vectors[1], vectors[0]);
  assert.deepEqual([...new Float32Array(Uint8Array.from(Buffer.from(packed, "base64")).buffer)], vectors[0].map(Math.fround));
});

test("the README's search finds the photo that the reference finds", async (t) => {
  const page = await site.open();
  t.after(() => page.close());
  const pictures = cases.filter(({ input }) => input.image);
  const code = example("README.md", "embeddings.create").replace("google/siglip-base-patch16-224", "/models/siglip");
  const start = `const { createEngine } = ocellus, photos = ${JSON.stringify(pictures.map(({ input }) => input.image))};`;
  const { best } = await runModule(page, `${start}${code}export { best };`);
  assert.equal(best, referenceSearch().ranked[0]);
});

test("a short request ends during a long answer, an abort stops only its own, and two conversations stay cached", async (t) => {
  const page = await openWith(t, "llama2", { parallel: 2 });
  const { order, cached } = await page.evaluate(async () => {
    const ask = (request, options) => engine.chat.completions.create(request, options);
    const [order, stop] = [[], new AbortController()];
    const long = ask(question("Go on", { max_tokens: 2000, ignore_eos: true }), { signal: stop.signal }).catch(({ name }) => name);
    void long.then((outcome) => order.push(outcome));
    await ask(question("Hi"));
    order.push("short");
    const next = ask(question("Hello", { max_tokens: 50, ignore_eos: true }));
    stop.abort();
    const { usage } = await next;
    order.push(usage.completion_tokens);

    const cached = [];
    for (const topic of ["lamps", "ferries", "lamps", "ferries"]) {
      cached.push((await ask(question(`${topic} `.repeat(20)))).usage.prompt_tokens_details.cached_tokens > 20);
    }
    return { order, cached };
  });
  assert.deepEqual(order, ["short", "AbortError", 50]);
  assert.deepEqual(cached, [false, false, true, true]);
});

test("a PDF file is refused with the remedy, which works as the docs show it", async (t) => {
  const page = await openWith(t, "smolvlm", { detail: "low" });
  const file_data = `data:application/pdf;base64,${readFileSync(path.join(fixtures, "images/invoice.pdf"), "base64")}`;
  const { refusals, twoPictures } = await page.evaluate(async (file) => {
    const ask = (request) => engine.chat.completions.create(request);
    const cat = { type: "image_url", image_url: "/images/cat.png" };
    return {
      refusals: [await failure(ask(question([{ type: "file", file }]))), await failure(ask(about("/images/invoice.pdf")))],
      twoPictures: (await ask(question([cat, cat, { type: "text", text: "What is the total?" }]))).usage.prompt_tokens,
    };
  }, { file_data });
  for (const { code, message } of refusals) assert.match(`${code}: ${message}`, /^invalid_image: .*PDF.*pdf\.js/);

  const imports = { "pdfjs-dist": "/pdfjs/build/pdf.mjs", "pdfjs-dist/": "/pdfjs/" };
  await page.addScriptTag({ type: "importmap", content: JSON.stringify({ imports }) });
  const code = example("docs/javascript.md", "getDocument").replace("/invoice.pdf", "/images/invoice.pdf");
  const { answer } = await runModule(page, `${code}export { answer };`);
  assert.equal(answer.usage.prompt_tokens, twoPictures);
});
