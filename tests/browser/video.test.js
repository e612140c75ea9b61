// Video files, which the browser decodes. pan.webm shows each of the seven pictures pan-* for half a second.

/* global ocellus, question, failure, engine, clip, stamps */

import assert from "node:assert/strict";
import { test } from "node:test";

import { answer, button, choose, openDemo, send, serve, shows, site } from "./demo-support.js";

const MODEL = "/models/qwen3vl";
const page = await site.openWith(MODEL, { device: "cpu", quant: "none" });
await page.evaluate(async () => {
  globalThis.clip = new File([await (await fetch("/images/pan.webm")).blob()], "pan.webm");
  globalThis.stamps = ({ text }) => [...text.matchAll(/<([\d.]+) seconds>/g)].map(([, seconds]) => seconds);
});

test("a URL or a File is sampled at the checkpoint's rate, as the command samples it", async () => {
  const found = await page.evaluate(async (model) => {
    const parts = [
      { type: "video_url", video_url: { url: "/images/pan.webm" } },
      { type: "video_url", video_url: clip },
      { type: "video", video: clip, fps: 1 },
    ];
    const reports = await Promise.all(parts.map((part) => engine.prompt(question([part]))));
    return [...reports, await ocellus.prompt(model, question([parts[0]]), { limits: { pictures: 5 } })].map(stamps);
  }, MODEL);
  const [usual, halved] = [["0.2", "1.2", "2.2", "3.0"], ["0.5", "2.5"]];
  assert.deepEqual(found, [usual, usual, halved, halved]);
});

test("each frame is the one that the clip shows at its time", async () => {
  const nearest = await page.evaluate(async () => {
    const pixelsOf = async (part) => {
      const { pictures } = await ocellus.prompt("/models/llava15", question(part), { tiles: true });
      return Promise.all(pictures.map(async ({ tiles: [{ png }] }) => {
        const context = new OffscreenCanvas(24, 24).getContext("2d");
        context.drawImage(await createImageBitmap(new Blob([png])), 0, 0, 24, 24);
        return context.getImageData(0, 0, 24, 24).data;
      }));
    };
    const frames = await pixelsOf([{ type: "video", video: clip, fps: 1 }]);
    const stills = await pixelsOf([1, 2, 3, 4, 5].map((number) => ({ type: "image_url", image_url: `/images/pan-${number}.png` })));
    return frames.slice(0, 3).map((frame) => {
      const distances = stills.map((still) => still.reduce((sum, level, at) => sum + Math.abs(level - frame[at]), 0));
      return 1 + distances.indexOf(Math.min(...distances));
    });
  });
  assert.deepEqual(nearest, [1, 3, 5]);
});

test("a recording that does not state its length is read to its end", async () => {
  const found = await page.evaluate(async () => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 64, height: 64 });
    const painting = setInterval(() => canvas.getContext("2d").fillRect(0, 0, 64 * Math.random(), 64), 40);
    const [recorder, pieces] = [new MediaRecorder(canvas.captureStream()), []];
    recorder.ondataavailable = ({ data }) => pieces.push(data) === 16 && recorder.stop();
    recorder.start(100);
    await new Promise((resolve) => (recorder.onstop = resolve));
    clearInterval(painting);
    return stamps(await engine.prompt(question([{ type: "video_url", video_url: new Blob(pieces) }])));
  });
  assert.ok(found.length >= 2, String(found));
});

test("a faulty video is refused with its cause, and the engine goes on", async () => {
  const [faults, tokens] = await page.evaluate(async () => {
    const ask = (video_url, fields) => engine.chat.completions.create(question([{ type: "video_url", video_url, ...fields }]));
    const faults = [ask(new Blob(["no video"])), ask("/images/none.webm"), ask(7), ask(clip, { fps: 0 })];
    faults.push(ocellus.prompt("/models/llama2", question([{ type: "video_url", video_url: clip }])));
    return [await Promise.all(faults.map(failure)), (await ask(clip)).usage.completion_tokens];
  });
  const expected = [/invalid_image: video 1 is no video/, /invalid_image: .*404/, /invalid_request: .*Number/, /fps/, /only text/];
  faults.forEach(({ code, message }, index) => assert.match(`${code}: ${message}`, expected[index]));
  assert.ok(tokens > 0);
});

test("the demo answers about a clip, in the tab and from ocellus serve", async (t) => {
  const { url } = await serve(t, "qwen3vl", "--context", "512");
  const pages = [await openDemo(t), await openDemo(t, { url })];
  await choose(pages[0], "qwen3vl", "512", "cpu");
  for (const page of pages) {
    await send(page, "What moves?", "pan.webm");
    await answer(page);
    assert.equal(await page.getAttribute(".user img", "alt"), "pan.webm");
    await button(page, "What the model sees").click();
    await shows(page, "#sight", "seconds>");
  }
});
