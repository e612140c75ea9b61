// The demo page with pictures as people have them.

import assert from "node:assert/strict";
import { copyFileSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { test } from "node:test";

import { answer, button, choose, names, openDemo, picture, scripted, send, shows } from "./demo-support.js";

const file = (name, content, mimeType = "") => ({ name, mimeType, buffer: Buffer.from(content) });
const drawing = (name, inside) =>
  file(name, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1600 900">${inside}</svg>`, "image/svg+xml");
const firstHalf = (name) => {
  const bytes = readFileSync(picture(name));
  return file(path.basename(name), bytes.subarray(0, bytes.length / 2));
};
const box = (page, selector) => page.locator(selector).first().boundingBox();

test("a picture outlives its file, and Full detail lets the model look again", async (t) => {
  const [page, folder] = [await openDemo(t), mkdtempSync(path.join(tmpdir(), "ocellus-demo-"))];
  await page.route("**/demo/backend.js", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, body: (await response.text()).replace("stream: true,", "stream: true, max_tokens: 3,") });
  });
  await page.reload();
  copyFileSync(picture("sign.png"), path.join(folder, "moved.png"));
  await choose(page, "internvl2");
  await send(page, "Read it", path.join(folder, "moved.png"));
  await answer(page);
  rmSync(folder, { recursive: true });

  await page.getByLabel("Full detail").check();
  await send(page, "Again");
  await answer(page, 1);
  for (const [index, tiles] of ["1 tile", "9 tiles"].entries()) {
    await button(page, "What the model sees").nth(index).click();
    await shows(page, "#sight", `moved.png520 × 260 pixels became ${tiles}`);
    await button(page, "Close").click();
  }
});

test("a file that is no usable picture gets a plain message with the next step", async (t) => {
  const page = await openDemo(t);
  for (const [added, message] of [
    [firstHalf("../pictures/photo.avif"), /^"photo.avif" is cut off or damaged. Add a whole copy.$/],
    [drawing("web.svg", '<foreignObject width="9" height="9"/>'), /^"web.svg" is a drawing with web content.*Save it as JPEG or PNG/],
    [file("letter.pdf", "%PDF-1.7"), /is a PDF document. Take a screenshot/],
    [file("IMG_1.HEIC", "\0\0\0\x18ftypheic\0\0\0\0"), /is a HEIC photo.*Save it as JPEG or PNG/],
  ]) {
    await page.setInputFiles("#files", added);
    await shows(page, "#chat-problem", message);
  }
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files: [picture(".")], dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"]) await session.send("Input.dispatchDragEvent", { type, x: 600, y: 300, data });
  await shows(page, "#chat-problem", "If it is a folder, add the pictures in it");
  assert.deepEqual(await names(page, "#attachments img"), []);

  await page.setInputFiles("#files", drawing("wide.svg", ""));
  await page.waitForFunction(() => document.querySelector("#attachments img")?.naturalWidth === 1600);
  assert.equal(await page.isVisible("#notice"), false, "the message stays after its cause");
});

test("a picture that the engine refuses is named by its file, and the message goes with it", async (t) => {
  const page = await openDemo(t);
  await choose(page, "smolvlm", "200");
  await page.setInputFiles("#files", [file("whole.png", readFileSync(picture("cat.png"))), firstHalf("sign.png")]);
  await button(page, "Send").click();
  await shows(page, "#chat-problem", /^"sign.png" is cut off or damaged. Remove it/);
  await button(page, "Remove sign.png").click();
  assert.equal(await page.isVisible("#notice"), false);
});

test("twenty unreadable files at a phone's width give one message, which can be dismissed", async (t) => {
  const page = await openDemo(t);
  await page.setViewportSize({ width: 320, height: 568 });
  await page.setInputFiles("#files", Array.from({ length: 20 }, (_, number) => file(`notes ${number}.png`, "words")));
  await shows(page, "#chat-problem", /^"notes 0.png" is not a picture.* 19 more files could not be added.$/);
  const { y, height } = await box(page, "#send");
  assert.ok(y + height <= 568);
  await button(page, "Dismiss").click();
  assert.equal(await page.isVisible("#notice"), false);
});

test("a Remove button keeps the focus while another picture is added", async (t) => {
  const page = await openDemo(t);
  await page.setInputFiles("#files", picture("cat.png"));
  await button(page, "Remove cat.png").focus();
  await page.setInputFiles("#files", picture("sign.png"));
  await button(page, "Remove sign.png").waitFor();
  assert.equal(await page.evaluate(() => document.activeElement.ariaLabel), "Remove cat.png");
});

test("pictures keep their shapes, lie on white in dark mode, and a TIFF has an icon", async (t) => {
  const page = await openDemo(t, { prepare: scripted(["Fine."]) });
  await page.emulateMedia({ colorScheme: "dark" });
  await choose(page, "smolvlm");
  await send(page, "Compare", "banner.png", "receipt.png", "../pictures/group3.tiff");
  await answer(page);
  const shown = await page.locator(".user img").evaluateAll((images) =>
    Promise.all(images.map(async (image) => {
      await image.decode();
      const { width, height } = image.getBoundingClientRect();
      return [Math.abs(width / height / (image.naturalWidth / image.naturalHeight) - 1) < 0.05, getComputedStyle(image).backgroundColor];
    })),
  );
  assert.deepEqual(shown, Array(3).fill([true, "rgb(255, 255, 255)"]));
});

test("the label of a box at the right edge stays on the picture", async (t) => {
  const page = await openDemo(t, { prepare: scripted(["the tip of the cat's ear[[950, 300, 1000, 400]]"]) });
  await choose(page, "internvl2");
  await send(page, "Where?", "cat.png");
  await page.locator(".boxed img").evaluate((image) => image.decode());
  const [image, label] = [await box(page, ".boxed img"), await box(page, ".box span")];
  assert.ok(label.width > 100 && label.x >= image.x && label.x + label.width <= image.x + image.width + 1);
});
