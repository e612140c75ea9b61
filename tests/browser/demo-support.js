// Driving the demo page as a visitor would.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";

import { fixtures, startSite } from "./support.js";

export const site = await startSite();
export const picture = (name) => path.resolve(fixtures, "images", name);

/** Opens the page after `prepare`. The test fails if the page throws, or asks another host for anything. */
export async function openDemo(t, { url = `${site.origin}/demo/`, prepare } = {}) {
  const page = await site.open();
  page.setDefaultTimeout(60_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(`it asked for ${request.url()}`);
  });
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await prepare?.(page);
  await page.goto(url);
  return page;
}

export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const shows = (page, selector, hasText) => page.locator(selector, { hasText }).waitFor();
export const focused = (page) => page.evaluate(() => document.activeElement.id);
export const fact = (page, name) => page.locator(`#facts dt:text-is("${name}") + dd`).textContent();
export const names = (page, selector) => page.locator(selector).evaluateAll((images) => images.map(({ alt }) => alt));

export async function setOption(page, label, value) {
  if (!(await page.getByLabel(label).isVisible())) await page.getByText("Options", { exact: true }).click();
  await page.getByLabel(label).fill(value);
}

/**
 * Random weights seldom write a stop token, so a short context is what ends an answer. On the CPU even a long one ends
 * before a test can act on it.
 */
export async function choose(page, model, context = "", device = "gpu") {
  await page.selectOption("#model", "address");
  await page.getByLabel("Hugging Face id or URL").fill(`/models/${model}`);
  await setOption(page, "Context", context);
  await page.selectOption("#processor", device);
}

export async function send(page, text, ...pictures) {
  await page.setInputFiles("#files", pictures.map(picture));
  await page.fill("#question", text);
  await button(page, "Send").click();
}

/** The text of an answer, once it is complete. */
export async function answer(page, index = 0) {
  const text = await page.locator('.assistant[aria-busy="false"] .text').nth(index).textContent();
  await button(page, "Send").waitFor();
  return text;
}

/** Has the real engine load, and then give these answers in turn. One that is an object is thrown as a failure. */
export const scripted = (answers) => (page) =>
  page.route("**/demo/ocellus/index.js", (route) =>
    route.fulfill({
      contentType: "text/javascript",
      body: `
        import * as real from "./index.js?real";
        export * from "./index.js?real";
        const answers = ${JSON.stringify(answers)};
        export async function createEngine(...values) {
          const engine = await real.createEngine(...values);
          globalThis.loads = (globalThis.loads ?? 0) + 1;
          engine.chat.completions.create = async function* ({ messages }) {
            globalThis.messages = messages;
            const next = answers.shift();
            if (next.code) throw Object.assign(new Error(), next);
            for (const content of next) yield { choices: [{ delta: { content } }] };
          };
          return engine;
        }`,
    }),
  );

/** Starts `ocellus serve` with a cache of its own. */
export async function serve(t, model, ...flags) {
  const cache = mkdtempSync(path.join(tmpdir(), "ocellus-demo-"));
  const binary = path.join(import.meta.dirname, "../../target/release/ocellus");
  const port = flags.includes("--port") ? [] : ["--port", "0"];
  const server = spawn(binary, ["serve", path.join(fixtures, "models", model), ...port, ...flags], {
    env: { ...process.env, OCELLUS_CACHE: cache, OCELLUS_DEVICE: "gpu" },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(server, "exit");
  const stop = () => (server.kill(), exited);
  t.after(() => stop().finally(() => rmSync(cache, { recursive: true })));
  let log = "";
  const url = await new Promise((resolve, reject) => {
    server.stderr.on("data", (text) => {
      const origin = /http:\/\/127\.0\.0\.1:\d+(?=\D)/.exec((log += text));
      if (origin) resolve(`${origin[0]}/`);
    });
    exited.then(() => reject(new Error(`ocellus serve ended: ${log}`)), reject);
  });
  return { url, stop };
}
