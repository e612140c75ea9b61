// A browser, and a loopback site that serves the built package, the demo and the fixtures.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { after } from "node:test";

import { chromium } from "playwright-core";

import { isolate, listen, sendFile } from "../../scripts/static-server.js";
import { argumentsWithoutWebGpu, chromiumArguments } from "./chromium.js";

const root = path.join(import.meta.dirname, "../..");
export const fixtures = path.join(root, "tests/fixtures");
const folders = { "/package/": path.join(root, "npm/dist"), "/demo/": path.join(root, "web/dist"), "/": fixtures };

/**
 * `stock` is Chromium on its own software adapter, which has no shader-f16. With the `device` "gpu", calls that name
 * none take that. With "cpu", WebGPU is switched off.
 */
export async function startSite({ stock = false, device, isolated = false, moreFolders = {} } = {}) {
  const executablePath = stock || device === "cpu" ? process.env.CHROMIUM : process.env.FAST_CHROMIUM;
  assert.ok(executablePath, "run these tests with scripts/test package");
  const args = [...(device === "cpu" ? argumentsWithoutWebGpu : chromiumArguments), ...(stock ? ["--use-webgpu-adapter=swiftshader"] : [])];
  const browser = await chromium.launch({ executablePath, args });
  const requests = [];
  const { server, origin } = await listen((request, response) => {
    requests.push(`${request.method} ${request.url}`);
    if (isolated) isolate(response);
    if (request.url === "/") response.writeHead(200, { "content-type": "text/html" }).end("<!doctype html>");
    else sendFile({ ...moreFolders, ...folders }, request, response);
  }, 0);
  after(async () => {
    await browser.close();
    server.close();
  });

  /** A page with storage of its own, in which the package is the global `ocellus`. */
  async function open(address = "/") {
    const page = await browser.newPage();
    await page.addInitScript(() => {
      globalThis.question = (content, fields) => ({
        messages: [{ role: "user", content }],
        max_tokens: 6,
        temperature: 0,
        ...fields,
      });
      globalThis.about = (image_url, fields) => globalThis.question([{ type: "image_url", image_url }], fields);
      // Kernels that fail the self-test give way to the baseline, which would then pass a test in their place.
      globalThis.loadWithoutFallback = async (model, options) => {
        const warnings = [];
        const engine = await globalThis.ocellus.createEngine(model, { ...options, onWarning: (text) => warnings.push(text) });
        const fallback = warnings.find((text) => text.includes("fails a self-test"));
        if (fallback) throw new Error(fallback);
        return engine;
      };
      globalThis.failure = (promise) =>
        promise.then(
          () => "no failure",
          ({ name, code, status, message }) => ({ name, code, status, message }),
        );
    });
    await page.goto(origin + address);
    await page.evaluate(async (needsGpu) => {
      const ocellus = (globalThis.ocellus = { ...(await import("/package/index.js")) });
      for (const name of needsGpu ? ["createEngine", "inspect", "bench", "selfTest"] : []) {
        const call = ocellus[name];
        ocellus[name] = (model, options) => call(model, { device: "gpu", ...options });
      }
    }, device === "gpu");
    return page;
  }

  /** Such a page, in which a loaded model is the global `engine`. */
  async function openWith(model, options) {
    const page = await open();
    const load = async (values) => void (globalThis.engine = await globalThis.loadWithoutFallback(...values));
    await page.evaluate(load, [model, options]);
    return page;
  }
  return { open, openWith, origin, requests };
}

/** The suites whose checkpoints are tiny. */
export const SUITES = [
  ...["llama2", "qwen2", "smolvlm-tiny", "llava15", "internvl2", "internvl2-internlm2", "mllama", "minicpmv26", "qwen2vl"],
  ...["qwen3", "qwen25vl", "qwen3vl", "qwen35", "qwen35-grouped", "internvl3", "gemma3", "gemma3-text", "gemma4", "lfm2vl"],
  ...["qwen25vl-video", "qwen3vl-video", "qwen35-video"],
];

/** The cases of a suite in a folder of tests/fixtures. */
export function readCases(suite, folder = "cases") {
  const lines = readFileSync(path.join(fixtures, folder, `${suite}.jsonl`), "utf8").trim().split("\n");
  return lines.map((line) => JSON.parse(line));
}

/** The tiny SigLIP's first text, and the paths of its pictures as the reference ranks them for that, the best first. */
export function referenceSearch() {
  const [query, ...others] = readCases("tiny", "embeddings");
  const score = ({ expect }) => expect.reduce((sum, value, at) => sum + value * query.expect[at], 0);
  const pictures = others.filter(({ input }) => input.image).sort((a, b) => score(b) - score(a));
  return { text: query.input, ranked: pictures.map(({ input }) => input.image) };
}

/** Runs a suite of tests/fixtures/cases in the page. Its picture paths are URLs there. */
export async function checkSuite(page, suite, { tolerance, ...options } = {}) {
  const cases = readCases(suite);
  const answers = await page.evaluate(async ([cases, { model = `/${cases[0].model}/`, tuning = "", ...more }]) => {
    const engine = await globalThis.loadWithoutFallback(model, { quant: "none", tuning, ...more });
    const variants = tuning.split(",").filter((change) => change.endsWith("=1"));
    if (!variants.every((variant) => engine.info.tuning.includes(variant))) throw new Error(`it runs on ${engine.info.tuning}`);
    const answers = await Promise.all(cases.map(({ request }) => engine.chat.completions.create(request)));
    await engine.dispose();
    return answers;
  }, [cases, options]);
  checkAnswers(cases, answers, tolerance);
}

/** Holds the answer to each case to the reference's. */
export function checkAnswers(cases, answers, tolerance = 0.05) {
  for (const [index, { name, expect }] of cases.entries()) {
    const { usage, choices } = answers[index];
    assert.equal(usage.prompt_tokens, expect.prompt_tokens, name);
    assert.equal(choices[0].message.content, expect.text, name);
    assert.equal(choices[0].finish_reason, expect.finish_reason, name);
    for (const [step, { top }] of expect.steps.entries()) {
      const actual = choices[0].logprobs.content[step].top_logprobs;
      const off = Math.max(...top.map(([, logprob], rank) => Math.abs(logprob - actual[rank].logprob)));
      assert.ok(off <= tolerance, `${name}: step ${step} is off by ${off}`);
    }
  }
}
