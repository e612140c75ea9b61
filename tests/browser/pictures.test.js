/* global ocellus, about, failure, engine, seen, sent, swatch */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

import { fixtures, readCases, startSite } from "./support.js";

const site = await startSite();
const limits = { picturePixels: 1e6, pictureBytes: 1e6 };
const page = await site.openWith("/models/smolvlm", { quant: "none", limits });
// Files of 6x4 pixels in the colour 200, 30, 60, written by Pillow.
const swatches = JSON.parse(readFileSync(`${import.meta.dirname}/swatches.json`, "utf8"));

await page.evaluate((swatches) => {
  globalThis.swatch = (format) => Uint8Array.fromBase64(swatches[format]);
  /** A picture's size, and the RGB of its tile's first and last pixels. */
  globalThis.seen = async (picture) => {
    const report = await engine.prompt(about({ url: picture, detail: "low" }), { tiles: true });
    const [{ width, height, tiles }] = report.pictures;
    const context = new OffscreenCanvas(tiles[0].width, tiles[0].height).getContext("2d");
    context.drawImage(await createImageBitmap(new Blob([tiles[0].png])), 0, 0);
    const { data } = context.getImageData(0, 0, tiles[0].width, tiles[0].height);
    return { width, height, first: [...data.slice(0, 3)], last: [...data.slice(-4, -1)] };
  };
  const post = Worker.prototype.postMessage;
  Worker.prototype.postMessage = function (message, transfer) {
    globalThis.sent = { copy: structuredClone(message.request), original: message.request };
    post.call(this, message, transfer);
  };
}, swatches);

test("every kind of picture gets the reference's answer", async () => {
  const [{ request, expect }] = readCases("smolvlm-tiny");
  const answers = await page.evaluate(async (request) => {
    const { url } = request.messages[0].content[0].image_url;
    const blob = await (await fetch(url)).blob();
    const bytes = await blob.bytes();
    const bitmap = await createImageBitmap(blob, { colorSpaceConversion: "none" });
    const canvas = Object.assign(document.createElement("canvas"), { width: bitmap.width, height: bitmap.height });
    canvas.getContext("2d").drawImage(bitmap, 0, 0);
    const frame = document.body.appendChild(document.createElement("iframe")).contentWindow;
    const img = Object.assign(new frame.Image(10, 10), { src: new URL(url, location).href });
    await img.decode();
    const offscreen = new OffscreenCanvas(bitmap.width, bitmap.height);
    offscreen.getContext("2d").drawImage(bitmap, 0, 0);
    const kinds = {
      url: new URL(url, location),
      dataUrl: { url: `data:image/png;base64,${bytes.toBase64()}` },
      blobUrl: URL.createObjectURL(blob),
      blob,
      file: { url: new File([blob], "misnamed.avif", { type: "image/avif" }) },
      buffer: bytes.buffer,
      view: new DataView(new Uint8Array([1, 2, 3, ...bytes, 4]).buffer, 3, bytes.length),
      bitmap: { url: bitmap },
      imageData: canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height),
      img,
      canvas,
      offscreen,
    };
    const answers = Object.entries(kinds).map(async ([kind, image_url]) => {
      const content = request.messages[0].content.with(0, { type: "image_url", image_url });
      const { choices } = await engine.chat.completions.create({ ...request, messages: [{ role: "user", content }] });
      return [kind, choices[0]];
    });
    return Promise.all(answers);
  }, request);
  assert.equal(answers[0][1].message.content, expect.text);
  for (const [kind, choice] of answers) assert.deepEqual(choice, answers[0][1], kind);
});

test("a video gives its current frame", async () => {
  const { width, height, first } = await page.evaluate(async () => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 64, height: 48 });
    const video = Object.assign(document.createElement("video"), { srcObject: canvas.captureStream(), muted: true });
    Object.assign(canvas.getContext("2d"), { fillStyle: "rgb(200 30 60)" }).fillRect(0, 0, 64, 48);
    await video.play();
    return seen(video);
  });
  assert.deepEqual({ width, height, first }, { width: 64, height: 48, first: [200, 30, 60] });
});

test("a picture is taken during the call, and the caller's buffer stays whole", async () => {
  const outcome = await page.evaluate(async () => {
    const [bytes, pixels] = [swatch("bmp"), new ImageData(new Uint8ClampedArray([200, 30, 60, 255]), 1)];
    const bitmap = await createImageBitmap(pixels);
    const pending = Promise.all([bytes, pixels, bitmap].map(seen));
    bytes.fill(0);
    pixels.data.fill(0);
    bitmap.close();
    const colours = (await pending).map(({ first }) => first);
    return { colours, kept: [bytes.length > 0, pixels.data.length], ours: sent.original.pictures[0].bytes.length };
  });
  assert.deepEqual(outcome, { colours: Array(3).fill([200, 30, 60]), kept: [true, 4], ours: 0 });
});

test("pixels are laid over white, converted to sRGB, and read whole past the size of one canvas", async () => {
  const [clear, wide, long] = await page.evaluate(() => {
    const canvas = new OffscreenCanvas(9000, 3);
    Object.assign(canvas.getContext("2d"), { fillStyle: "blue" }).fillRect(8200, 0, 800, 3);
    const p3 = new ImageData(new Uint8ClampedArray([234, 51, 35, 255]), 1, 1, { colorSpace: "display-p3" });
    return Promise.all([new ImageData(2, 2), p3, canvas].map(seen));
  });
  assert.deepEqual(clear.first, [255, 255, 255]);
  assert.deepEqual(wide.first, [255, 0, 0]);
  assert.deepEqual(long, { width: 9000, height: 3, first: [255, 255, 255], last: [0, 0, 255] });
});

test("the engine's own formats reach it unchanged", async () => {
  const changed = await page.evaluate(async () => {
    const canvas = new OffscreenCanvas(6, 4);
    canvas.getContext("2d");
    const encode = async (format) => (await canvas.convertToBlob({ type: `image/${format}` })).bytes();
    const changed = {};
    for (const format of ["jpeg", "png", "webp", "gif", "bmp", "tiff"]) {
      const bytes = ["jpeg", "png", "webp"].includes(format) ? await encode(format) : swatch(format);
      await seen(bytes);
      const asBytes = sent.copy.pictures[0].bytes.toBase64();
      await seen(`data:image/avif;base64,${bytes.toBase64()}`);
      changed[format] = asBytes !== bytes.toBase64() || sent.copy.pictures[0] !== undefined;
    }
    return changed;
  });
  assert.deepEqual(changed, { jpeg: false, png: false, webp: false, gif: false, bmp: false, tiff: false });
});

test("AVIF and SVG go through the browser, in data URLs too", async () => {
  const pictures = await page.evaluate(() => {
    const svg = `<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" width="6" height="4">
      <title>é 100%</title><rect width="100%" height="100%" fill="#c81e3c"/></svg>`;
    const sources = [
      swatch("avif"),
      `data:image/avif;base64,${swatch("avif").toBase64({ alphabet: "base64url", omitPadding: true })}`,
      new Blob([svg]),
      `data:image/svg+xml,${svg}`,
      `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`,
      `data:image/svg+xml;base64,${new TextEncoder().encode(svg).toBase64()}`,
    ];
    return Promise.all(sources.map(seen));
  });
  for (const { width, height, first } of pictures) {
    assert.deepEqual([width, height], [6, 4]);
    // AVIF holds YUV, which rounds.
    assert.ok([200, 30, 60].every((level, channel) => Math.abs(level - first[channel]) <= 1), String(first));
  }
});

test("a picture that cannot be used is refused with its cause, and the engine goes on", async () => {
  const failures = await page.evaluate(async () => {
    const foreign = Object.assign(new Image(), { src: `http://localhost:${location.port}/images/sign.png` });
    const broken = Object.assign(new Image(), { src: "/absent.png" });
    await Promise.allSettled([foreign.decode(), broken.decode()]);
    const tainted = document.createElement("canvas");
    tainted.getContext("2d").drawImage(foreign, 0, 0);
    const closed = await createImageBitmap(new ImageData(1, 1));
    closed.close();
    const detached = new ArrayBuffer(8);
    detached.transfer();
    const sources = {
      foreign,
      tainted,
      broken,
      closed,
      detached,
      loading: Object.assign(new Image(), { src: "/images/chart.png" }),
      video: document.createElement("video"),
      flat: new OffscreenCanvas(0, 5),
      heic: new TextEncoder().encode("\0\0\0\x18ftypheic\0\0\0\0mif1heic"),
      cutAvif: `data:image/avif;base64,${swatch("avif").slice(0, 60).toBase64()}`,
      badSvg: new Blob(["<svg><"]),
      page: "/",
      blocked: foreign.src,
      promise: Promise.resolve(),
      hugeCanvas: new OffscreenCanvas(100_000, 100_000),
      hugeSvg: 'data:,<svg xmlns="http://www.w3.org/2000/svg" width="2000" height="2000"/>',
      hugeBlob: new Blob([new Uint8Array(1e6 + 1)]),
      hugeDownload: "/models/smolvlm/model.safetensors",
    };
    const outcomes = Object.entries(sources).map(async ([name, source]) => {
      const { status, code, message } = await failure(engine.chat.completions.create(about(source)));
      return [name, `${status} ${code}: ${message}`];
    });
    return Object.fromEntries(await Promise.all(outcomes));
  });
  const expected = {
    foreign: /^400 invalid_image: picture 1 comes from another origin.*crossOrigin/,
    tainted: /^400 invalid_image: picture 1 comes from another origin/,
    broken: /^400 invalid_image: .*shows no picture/,
    closed: /^400 invalid_image: .*has been closed/,
    detached: /^400 invalid_image: .*has been transferred/,
    loading: /^400 invalid_image: .*has not loaded yet/,
    video: /^400 invalid_image: .*video without a frame/,
    flat: /^400 invalid_image: .*canvas without pixels/,
    heic: /^400 invalid_image: picture 1 is in the HEIC format/,
    cutAvif: /^400 invalid_image: picture 1 is a truncated file/,
    badSvg: /^400 invalid_image: picture 1 is an SVG drawing/,
    page: /^400 invalid_image: picture 1 is an HTML page/,
    blocked: /^400 invalid_image: .*allows this origin/,
    promise: /^400 invalid_request: picture 1 has the type Promise/,
    hugeCanvas: /^413 too_large: .*100000x100000 pixels, and the limit is 1000000 pixels/,
    hugeSvg: /^413 too_large: .*2000x2000 pixels/,
    hugeBlob: /^413 too_large: .*limit of 1000000 bytes/,
    hugeDownload: /^413 too_large: .*limit of 1000000 bytes/,
  };
  for (const [name, pattern] of Object.entries(expected)) assert.match(failures[name], pattern, name);
  assert.deepEqual((await page.evaluate(() => seen(swatch("tiff")))).first, [200, 30, 60]);
});

test("the page's default limits are the engine's", async () => {
  const messages = await page.evaluate(async () => {
    const refuse = async (request) => (await failure(ocellus.prompt("/models/smolvlm", request))).message;
    const bmp = swatch("bmp");
    // The width and the height in its header.
    bmp.set(new Uint8Array(Int32Array.of(20_000, 20_000).buffer), 18);
    const many = about("/absent.png");
    many.messages = Array(65).fill(many.messages[0]);
    const pictures = [bmp, new OffscreenCanvas(20_000, 20_000), new ArrayBuffer(2 ** 26 + 1)];
    return Promise.all([...pictures.map((picture) => about(picture)), many].map(refuse));
  });
  assert.match(messages[0], /the limit is 200000000 pixels/);
  assert.equal(messages[1], messages[0]);
  assert.match(messages[2], /limit of 67108864 bytes/);
  assert.match(messages[3], /limit of 64 pictures/);
});

test("files as scanners and phones write them have the pixels that Pillow gives, or their form is named", async () => {
  const names = readdirSync(`${fixtures}/pictures/plain`).map((file) => file.replace(/\.png$/, ""));
  for (const name of names) {
    const [file, plain] = await page.evaluate(
      (name) => Promise.all([name, `plain/${name}.png`].map((path) => seen(`/pictures/${path}`).catch(String))),
      name,
    );
    if (["zstd.tiff", "gray-float.tiff", "gray-alpha-jpeg.tiff"].includes(name)) assert.match(file, /form that is not supported/);
    else assert.deepEqual([file.width, file.height], [plain.width, plain.height], `${name}: ${file}`);
    const off = ["first", "last"].flatMap((pixel) => file[pixel]?.map((level, at) => Math.abs(level - plain[pixel][at])) ?? []);
    assert.ok(Math.max(...off) <= (/jpe?g/.test(name) ? 6 : 1), `${name} is off by ${off}`);
  }
  assert.ok(names.length >= 21);
});

test("half of an AVIF file is refused, a drawing is as large as its viewBox, and Ollama's pictures are seen", async () => {
  const [half, wide, foreign, listed] = await page.evaluate(async () => {
    const avif = await (await fetch("/pictures/photo.avif")).blob();
    const drawing = (inside) => new Blob([`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1200 700">${inside}</svg>`]);
    const messages = [{ role: "user", content: "Hi", images: [swatch("gif").toBase64()] }];
    return [
      await failure(seen(avif.slice(0, avif.size / 2))),
      await seen(drawing("")),
      await seen(drawing('<foreignObject width="9" height="9"/>')).then(({ width }) => `${width} wide`, String),
      (await engine.prompt({ messages })).pictures,
    ];
  });
  assert.match(half.message, /truncated/);
  assert.deepEqual([wide.width, wide.height, listed[0].width], [1200, 700, 6]);
  assert.match(foreign, /with HTML in it.*save it as PNG/);
});
