import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { answer, button, choose, fact, focused, names, openDemo, picture, scripted, send, serve, setOption, shows, site } from "./demo-support.js";
import { fixtures } from "./support.js";

const MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b>';
const GROUNDED = `${MARKUP}\nthe <i>cat</i>[[100, 200, 600, 700]]`;

/** Checks the page's first answer, which is `GROUNDED`. */
async function checkGrounded(page) {
  assert.equal(await answer(page), GROUNDED);
  assert.equal(await page.textContent(".box"), "the <i>cat</i> at 45, 60, 226 by 150 pixels");
  assert.equal(await page.locator('b, i, img[src="x"]').count(), 0);
  const place = await page.locator(".boxed").evaluate(async (figure) => {
    await figure.firstChild.decode();
    const [image, box] = ["img", ".box"].map((part) => figure.querySelector(part).getBoundingClientRect());
    const shares = [box.x - image.x, box.y - image.y, box.width, box.height];
    return shares.map((length, at) => Math.round((100 * length) / (at % 2 ? image.height : image.width)));
  });
  assert.deepEqual(place, [10, 20, 50, 50]);
}

/** Checks what InternVL2 sees of sign.png at full detail. */
async function checkSight(page) {
  await button(page, "What the model sees").click();
  await shows(page, "#sight", "520 × 260 pixels became 9 tiles and 144 tokens");
  await page.waitForFunction(() => [...document.querySelectorAll(".tiles img")].every((tile) => tile.naturalWidth > 0));
  assert.equal(await page.locator(".tiles img").count(), 9);
  assert.match(await page.textContent("#sight pre"), /<img><IMG_CONTEXT> × 144<\/img>\nRead it/);
  await page.keyboard.press("Escape");
}

async function deleteCached(page, accept) {
  page.once("dialog", (dialog) => (accept ? dialog.accept() : dialog.dismiss()));
  await page.getByRole("button", { name: /^Delete .*models/ }).click();
}

test("from an empty cache, a sample gets the engine's answer from the default model", async (t) => {
  const page = await openDemo(t);
  await shows(page, "#stored-note", "None yet");
  await page.evaluate(() => Promise.all([...document.images].map((image) => image.decode())));
  await page.route("**/hub/HuggingFaceTB/SmolVLM-256M-Instruct/resolve/**", (route) =>
    route.continue({ url: `${site.origin}/models/smolvlm/${route.request().url().split("/").at(-1)}` }),
  );
  await setOption(page, "Hub mirror", `${site.origin}/hub`);
  await setOption(page, "Context", "96");
  await page.getByRole("button", { name: "What does the sign say?" }).click();
  await button(page, "Send").click();
  const shown = await answer(page);

  assert.equal(await page.textContent("#state"), "SmolVLM-256M-Instruct");
  assert.match(await page.textContent(".statistics"), /First token in [\d.]+ s · [\d.]+ tokens\/s · \d+ tokens/);
  assert.equal(await page.textContent("#announcer"), shown);
  await shows(page, "#stored", /HuggingFaceTB\/SmolVLM-256M-Instruct[\d.]+ [kM]B/);

  const direct = await page.evaluate(async () => {
    const engine = await (await import("/package/index.js")).createEngine("/models/smolvlm", { context: 96 });
    const image = { type: "image_url", image_url: { url: "samples/sign.png", detail: "low" } };
    const content = [image, { type: "text", text: "What does the sign say?" }];
    return engine.chat.completions.create({ messages: [{ role: "user", content }] });
  });
  assert.ok(shown.length > 10);
  assert.equal(shown, direct.choices[0].message.content.trimStart());
});

test("a model is sized up before it loads, and a failure gives the question back", async (t) => {
  const page = await openDemo(t);
  await choose(page, "llama2");
  await page.getByLabel("Run on").selectOption("gpu");
  await button(page, "Check size").click();
  assert.match(await fact(page, "Download"), /^[\d.]+ MB$/);
  assert.match(await fact(page, "Fits"), /^Yes, if the GPU has [\d.]+ MB free$/);
  await setOption(page, "GPU memory", "0.001");
  await button(page, "Check size").click();
  assert.equal(await fact(page, "Fits"), "No");
  await shows(page, "#model-problem", 'Raise "GPU memory" under Options');

  await choose(page, "absent");
  await send(page, "Is it kept?", "cat.png");
  await shows(page, "#model-problem", "config.json");
  await page.locator("#welcome").waitFor();
  assert.equal(await page.inputValue("#question"), "Is it kept?");
  assert.deepEqual(await names(page, "#attachments img"), ["cat.png"]);
});

test("a load shows its progress, is cancelled, succeeds later, and is deleted from the cache", async (t) => {
  const page = await openDemo(t);
  let allowed = 10;
  await page.route("**/*.safetensors", async (route) => {
    if (route.request().method() !== "GET" || allowed-- > 0) await route.continue();
  });
  await choose(page, "llama2");
  await button(page, "Load model").click();
  await shows(page, "#progress", /[\d.]+ [kM]B of [\d.]+ MB\s*[\d.]+ [kM]B\/s\d+ (s|min) left/);
  await button(page, "Cancel").click();
  await shows(page, "#warnings", "cancelled");
  assert.equal(await page.textContent("#state"), "No model loaded");
  assert.equal(await page.textContent("#model-problem"), "");

  allowed = Infinity;
  await button(page, "Load model").click();
  await button(page, "Unload").click();
  await shows(page, "#state", "No model loaded");
  await deleteCached(page, false);
  await page.reload();
  await deleteCached(page, true);
  await shows(page, "#stored-note", "None yet");
  assert.deepEqual(await page.evaluate(async () => (await import("/package/index.js")).cache.list()), []);
});

test("a picked folder loads", async (t) => {
  const page = await openDemo(t);
  await page.selectOption("#model", "folder");
  await page.getByLabel("Checkpoint folder").setInputFiles(path.join(fixtures, "models/llama2"));
  assert.equal(await fact(page, "Family"), "Llama, text only");
  await setOption(page, "Context", "48");
  await send(page, "Hi");
  assert.ok((await answer(page)).length > 10);
});

test("the keyboard alone loads a model, asks, stops the answer and asks again", async (t) => {
  const page = await openDemo(t);
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const tabTo = async (id) => {
    for (let stops = 0; (await focused(page)) !== id; stops++) {
      assert.ok(stops < 25, `Tab does not reach #${id}`);
      await press("Tab");
    }
  };
  await press("Tab", "Enter");
  assert.equal(await focused(page), "question");
  await tabTo("model");
  await press("a", "Tab");
  await page.keyboard.type("/models/smolvlm\n");
  await button(page, "Unload").waitFor();
  assert.equal(await focused(page), "load");

  await tabTo("question");
  await press("H", "Shift+Enter", "i", "Enter");
  await shows(page, ".assistant .text", /\S{3}/);
  await press("Escape");
  const stopped = await answer(page);
  assert.equal(await page.textContent(".user .text"), "H\ni");
  assert.match(await page.textContent(".statistics"), /^Stopped · First token/);

  await page.keyboard.type("More\n");
  await shows(page, ".assistant:nth-child(4) .text", /\S/);
  await tabTo("send");
  await press("Enter");
  await answer(page, 1);
  assert.equal(await answer(page), stopped);
  assert.equal(await page.textContent("#chat-problem"), "");
});

test("markup stays text, boxes lie on the picture, and a lost device loses no turn", async (t) => {
  const lost = { code: "worker_failed", message: `the GPU was reset ${MARKUP}` };
  const page = await openDemo(t, { prepare: scripted([GROUNDED, lost, "Fine.", "New."]) });
  const roles = () => page.evaluate(() => globalThis.messages.map(({ role }) => role));
  await choose(page, "internvl2");
  await send(page, MARKUP, "cat.png");
  await checkGrounded(page);
  assert.equal(await page.textContent(".user .text"), MARKUP);

  await send(page, "And now?");
  await shows(page, "#chat-problem", `The GPU was reset ${MARKUP}`);
  await button(page, "Send").click();
  assert.equal(await answer(page, 1), "Fine.");
  assert.deepEqual(await roles(), ["user", "assistant", "user"]);
  assert.equal(await page.evaluate(() => globalThis.loads), 2);

  await button(page, "New chat").click();
  await send(page, "Hello");
  assert.equal(await answer(page), "New.");
  assert.deepEqual(await roles(), ["user"]);
});

test("the tiles and the prompt are shown, and a phone's width holds everything", async (t) => {
  const page = await openDemo(t, { prepare: scripted(["w".repeat(200)]) });
  await page.setViewportSize({ width: 320, height: 640 });
  await button(page, "Model").click();
  await choose(page, "internvl2");
  await page.getByLabel("Full detail").check();
  await send(page, "Read it", "sign.png");
  await answer(page);
  assert.equal(await page.isVisible("#panel"), false);
  await checkSight(page);
  const overflowing = await page
    .locator("html, #scroller, .tools")
    .evaluateAll((parts) => parts.filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.localName));
  assert.deepEqual(overflowing, []);
});

test("pictures come by drop, paste and camera, and what is no picture is named", async (t) => {
  const page = await openDemo(t);
  await page.evaluate(async () => {
    const holding = (...files) => {
      const transfer = new DataTransfer();
      for (const file of files) transfer.items.add(file);
      return transfer;
    };
    const cat = await (await fetch("/images/cat.png")).blob();
    const drawing = '<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20"><circle r="9"/></svg>';
    const pasted = holding(new File([drawing], "pasted.svg", { type: "image/svg+xml" }));
    document.dispatchEvent(new ClipboardEvent("paste", { clipboardData: pasted }));
    const dropped = holding(new File(["words"], "notes.png"), new File([cat], "dropped.png"));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer: dropped }));

    navigator.mediaDevices.getUserMedia = async () => {
      const canvas = document.createElement("canvas");
      setInterval(() => canvas.getContext("2d").fillRect(0, 0, 9, 9), 50);
      return (globalThis.camera = canvas.captureStream());
    };
  });
  await shows(page, "#chat-problem", '"notes.png" is not a picture');
  await button(page, "Camera").click();
  await page.waitForFunction(() => document.querySelector("video").readyState >= 2);
  await button(page, "Take picture").click();
  await button(page, "Remove Camera picture").waitFor();
  await page.waitForFunction(() => !globalThis.camera.active);
  assert.deepEqual(await names(page, "#attachments img"), ["pasted.svg", "dropped.png", "Camera picture"]);

  await button(page, "Remove dropped.png").click();
  await choose(page, "smolvlm", "96");
  await button(page, "Send").click();
  await answer(page);
  await button(page, "What the model sees").click();
  await shows(page, "#sight", /pasted.svg30 × 20 pixels.*Camera picture300 × 150 pixels/);
});

test("without WebGPU, the page says so and answers on the CPU", async (t) => {
  const page = await openDemo(t, { prepare: (page) => page.addInitScript(() => delete Navigator.prototype.gpu) });
  await shows(page, "#gpu-note", "This browser has no WebGPU, so models run on the CPU");
  await choose(page, "smolvlm", "96", "auto");
  await send(page, "What is this?", "cat.png");
  assert.notEqual(await answer(page), "");
  assert.equal(await fact(page, "Adapter"), "The CPU, with 1 thread");
});

test("ocellus serve gives the same page, with its own model, tiles, boxes and cache", async (t) => {
  const { url } = await serve(t, "internvl2", "--context", "320");
  const page = await openDemo(t, { url });
  assert.equal(await fact(page, "Family"), "InternVL2");
  assert.equal(await page.isVisible("#picker"), false);
  assert.equal(await button(page, "Benchmark").isVisible(), false);

  await page.getByLabel("Full detail").check();
  await send(page, "Read it", "sign.png");
  const shown = await answer(page);
  const image = `data:image/png;base64,${readFileSync(picture("sign.png"), "base64")}`;
  const content = [{ type: "image_url", image_url: { url: image } }, { type: "text", text: "Read it" }];
  const data = { messages: [{ role: "user", content }] };
  const direct = await page.request.post(`${url}v1/chat/completions`, { data });
  assert.ok(shown.length > 10);
  assert.equal(shown, (await direct.json()).choices[0].message.content.trimStart());
  assert.match(await page.textContent(".statistics"), /First token in [\d.]+ s · [\d.]+ tokens\/s/);
  await checkSight(page);

  await send(page, "Too long", "sign.png");
  await shows(page, "#chat-problem", "context");
  assert.equal(await page.inputValue("#question"), "Too long");

  await page.reload();
  const body = `data: ${JSON.stringify({ choices: [{ delta: { content: GROUNDED } }] })}\n\ndata: [DONE]\n\n`;
  await page.route("**/v1/chat/completions", (route) => route.fulfill({ contentType: "text/event-stream", body }));
  await send(page, "Where is it?", "cat.png");
  await checkGrounded(page);

  await deleteCached(page, true);
  await shows(page, "#stored-note", "None yet");
  assert.deepEqual(await (await page.request.get(`${url}api/cache`)).json(), []);
});

test("ocellus serve's page asks for the API key, stops an answer, and tells when the server is gone", async (t) => {
  const { url, stop } = await serve(t, "internvl2", "--api-key", "open-sesame");
  const page = await openDemo(t, { url });
  await page.getByLabel("API key").fill("wrong");
  await button(page, "Connect").click();
  await shows(page, "#model-problem", "refused that key");
  await page.getByLabel("API key").fill("open-sesame");
  await button(page, "Connect").click();
  await shows(page, "#state", "internvl2");

  await send(page, "Hi");
  await shows(page, ".assistant .text", /\S/);
  await button(page, "Stop").click();
  await answer(page);
  assert.match(await page.textContent(".statistics"), /^Stopped/);
  assert.equal(await page.textContent("#chat-problem"), "");

  await stop();
  await send(page, "Still there?");
  await shows(page, "#chat-problem", "The server cannot be reached");
  assert.equal(await page.inputValue("#question"), "Still there?");
});
