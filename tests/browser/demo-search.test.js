// The demo's Search view.

import assert from "node:assert/strict";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, test } from "node:test";

import { button, openDemo, picture, serve, shows } from "./demo-support.js";
import { fixtures, referenceSearch } from "./support.js";

const { text, ranked } = referenceSearch();
/** In the reference's order. Each name would be markup, if it were not kept as text. */
const names = ranked.map((image) => `<b>${path.basename(image)}`);

const folder = mkdtempSync(path.join(tmpdir(), "ocellus-photos-"));
after(() => rmSync(folder, { recursive: true }));
for (const name of names) copyFileSync(picture(name.slice(3)), path.join(folder, name));
writeFileSync(path.join(folder, "broken.jpg"), "none");
writeFileSync(path.join(folder, "notes.txt"), "no photo");

/** Picks the folder and searches it. It gives the status, and the names that are found. */
async function search(page, model) {
  await button(page, "Search a folder").click();
  await page.fill("#search-model", model);
  await page.keyboard.press("Tab");
  await page.setInputFiles("#search-folder", folder);
  await shows(page, "#search-status", "broken.jpg");
  await page.fill("#search-text", text);
  await button(page, "Search").click();
  await page.locator("#search-results li").first().waitFor();
  return { status: await page.textContent("#search-status"), found: await page.locator("#search-results span").allTextContents() };
}

test("photos are found by a text, and their vectors are kept until they are forgotten", async (t) => {
  const page = await openDemo(t);
  const first = await search(page, "/models/siglip");
  assert.deepEqual(first.found, names);
  await page.reload();
  const second = await search(page, "/models/siglip");
  assert.deepEqual(second.found, names);
  assert.match(second.status, /4 were known already/);
  assert.doesNotMatch(first.status, /4 were known already/);

  await button(page, "Forget all vectors").click();
  await shows(page, "#search-status", "forgotten");
  await page.reload();
  assert.equal((await search(page, "/models/siglip")).status, first.status);
});

test("the page of a server searches with the server's embedding model", async (t) => {
  const { url } = await serve(t, "llama2", path.join(fixtures, "models/siglip"));
  assert.deepEqual((await search(await openDemo(t, { url }), "siglip")).found, names);
});
