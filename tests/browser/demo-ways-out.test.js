// The demo page when a model, a chat or a server is not as expected: it says what is so, and offers a way on.

import assert from "node:assert/strict";
import { test } from "node:test";

import { answer, button, choose, fact, openDemo, scripted, send, serve, setOption, shows, site } from "./demo-support.js";

async function load(page, model, context) {
  await choose(page, model, context);
  await button(page, "Load model").click();
  await button(page, "Unload").waitFor();
}

/** Starts an answer that goes on for long, and waits for its first words. */
async function startAnswer(page, ...pictures) {
  await send(page, "Hi", ...pictures);
  await shows(page, '.assistant[aria-busy="true"] .text', /\S/);
}

test("a full chat, and pictures before a model for text, offer a new chat that keeps the question", async (t) => {
  const page = await openDemo(t);
  const askAnew = async (reason) => {
    await send(page, "hi");
    await shows(page, "#chat-problem", reason);
    await button(page, "Ask in a new chat").click();
    await page.waitForFunction(() => document.querySelector(".user .text")?.textContent === "hi");
    await answer(page);
    assert.equal(await page.locator(".user").count(), 1);
  };
  await load(page, "smolvlm", "96");
  await send(page, "Fill the context", "cat.png");
  await answer(page);
  await askAnew("This chat is too long");

  await button(page, "New chat").click();
  await send(page, "Look", "cat.png");
  await answer(page);
  await load(page, "llama2", "64");
  await askAnew("llama2 reads only text, and this chat has pictures");
});

test("each answer names its model, and a mistyped address unloads nothing", async (t) => {
  const page = await openDemo(t, { prepare: scripted(["One.", "Two."]) });
  await load(page, "llama2");
  await choose(page, "qwen2");
  await send(page, "Who are you?");
  await answer(page);
  await choose(page, "qwne2");
  await button(page, "Load model").click();
  await shows(page, "#model-problem", "config.json");
  await send(page, "And now?");
  await answer(page, 1);
  assert.deepEqual(await page.locator(".assistant .model").allTextContents(), ["llama2", "llama2"]);
  assert.deepEqual([await page.textContent("#state"), await page.evaluate(() => globalThis.loads)], ["llama2", 1]);
});

test("after a reload the last choice is kept, is known to be cached, and a row loads its model", async (t) => {
  const page = await openDemo(t);
  await load(page, "qwen2", "64");
  await load(page, "llama2", "64");
  await page.reload();
  assert.equal(await page.inputValue("#address"), `${site.origin}/models/llama2`);
  await button(page, "Check size").click();
  assert.equal(await fact(page, "Download"), "None, it is cached");
  await button(page, `Load ${site.origin}/models/qwen2`).click();
  await button(page, "Unload").waitFor();
  assert.equal(await page.textContent("#state"), "qwen2");
});

test("messages name the page's own fields, open Options, and go with their cause", async (t) => {
  const page = await openDemo(t);
  const problemOf = async (message) => {
    if (await page.isVisible("#context")) await page.getByText("Options", { exact: true }).click();
    await button(page, "Load model").click();
    await shows(page, "#model-problem", message);
    assert.doesNotMatch(await page.textContent("#model-problem"), /quant|budget|`|Bearer/);
    assert.ok(await page.isVisible("#context"), "Options is open");
  };
  await choose(page, "llama2");
  await setOption(page, "GPU memory", "8000000000");
  await problemOf('"GPU memory" under Options is in GB');
  await page.selectOption("#quant", "none");
  await setOption(page, "GPU memory", "0.002");
  await problemOf(/Raise "GPU memory" under Options to [\d.]+ MB, or set "Weights" to 4-bit/);
  await setOption(page, "GPU memory", "");
  assert.equal(await page.textContent("#model-problem"), "");

  await page.route("**/hub/**", (route) => route.fulfill({ status: 401, headers: { "x-error-code": "GatedRepo" } }));
  await page.fill("#address", "owner/gated");
  await setOption(page, "Hub mirror", `${site.origin}/hub`);
  await problemOf('"Access token" under Options');
  await setOption(page, "Access token", "“hf_abc”");
  await problemOf(/"Access token" under Options has a character.*paste it again/);
});

test("a host that is busy or cut off gets the next step, not the browser's text", async (t) => {
  const page = await openDemo(t);
  for (const [fault, message] of [
    [(route) => route.fulfill({ status: 429, headers: { "retry-after": "86400" } }), /too many requests. Wait/],
    [(route) => route.abort(), /Check the connection and the address, then load the model again/],
  ]) {
    await page.route("**/models/llama2/**", fault);
    await choose(page, "llama2");
    await button(page, "Load model").click();
    await shows(page, "#model-problem", message);
    assert.doesNotMatch(await page.textContent("#model-problem"), /TypeError|Failed to fetch|CORS/);
  }
});

test("the address of a model's page on the hub is taken as its id", async (t) => {
  const page = await openDemo(t);
  await page.selectOption("#model", "address");
  for (const [typed, id] of [
    ["huggingface.co/owner/name", "owner/name"],
    ["hf.co/owner/name/", "owner/name"],
    ["https://huggingface.co/owner/name?library=transformers#usage", "owner/name"],
    ["https://huggingface.co/owner/name/tree/v2", "owner/name@v2"],
    ["https://huggingface.co/owner/name/blob/main/a.gguf", "owner/name:a.gguf"],
  ]) {
    await page.fill("#address", typed);
    assert.equal(await page.evaluate(async () => (await import("./choice.js")).chosenSource()), id);
  }
});

test("an answer that is stopped within its first burst of tokens shows no speed", async (t) => {
  const page = await openDemo(t, { prepare: scripted(["A burst."]) });
  await choose(page, "llama2");
  await send(page, "Hi");
  await answer(page);
  assert.match(await page.textContent(".statistics"), /^First token in [\d.]+ s$/);
});

for (const place of ["the tab", "the server"]) {
  test(`in ${place}, what the model sees waits for no running answer, and Close stays in view`, async (t) => {
    const page = await openDemo(t, place === "the server" ? await serve(t, "internvl2") : {});
    await page.setViewportSize({ width: 900, height: 420 });
    if (place === "the tab") await load(page, "internvl2");
    await page.getByLabel("Full detail").check();
    await startAnswer(page, "sign.png");
    await button(page, "Stop").click();
    await answer(page);
    await startAnswer(page);
    await button(page, "What the model sees").click();
    await shows(page, "#sight", "9 tiles");
    assert.equal(await page.locator('.assistant[aria-busy="true"]').count(), 1);

    await page.locator("#sight pre").scrollIntoViewIfNeeded();
    const [close, prompt] = [await button(page, "Close").boundingBox(), await page.locator("#sight pre").boundingBox()];
    assert.ok(close.y >= 0 && prompt.y < 420);
  });
}

test("after the server restarts with another model, each answer still has its own", async (t) => {
  const first = await serve(t, "llama2", "--context", "48");
  const page = await openDemo(t, first);
  await send(page, "Hi");
  await answer(page);
  await first.stop();
  await serve(t, "qwen2", "--context", "200", "--port", new URL(first.url).port);
  await send(page, "And you?");
  await answer(page, 1);
  assert.deepEqual(await page.locator("#state, .assistant .model").allTextContents(), ["qwen2", "llama2", "qwen2"]);
  await button(page, "What the model sees").first().click();
  await shows(page, "#sight", "This answer is from llama2, and the server now runs qwen2");
});

test("while the server loads, Stop, Escape and New chat give the question back; a key's curly quotes are named", async (t) => {
  const page = await openDemo(t, await serve(t, "llama2", "--api-key", "key"));
  await page.getByLabel("API key").fill("“key”");
  await button(page, "Connect").click();
  await shows(page, "#model-problem", "such as a curly quote; type it again");

  // A server that loads its model holds this request back.
  await page.route("**/api/info", () => undefined);
  await page.getByLabel("API key").fill("key");
  for (const stop of [() => button(page, "Stop").click(), () => page.keyboard.press("Escape"), () => button(page, "New chat").click()]) {
    await send(page, "Is it kept?");
    await shows(page, ".user .text", "Is it kept?");
    await stop();
    await page.waitForFunction(() => document.querySelector("#question").value === "Is it kept?");
    assert.equal(await page.locator(".user").count(), 0);
  }
});
