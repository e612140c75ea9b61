import { cpSync } from "node:fs";
import { test } from "node:test";

import { chromium } from "playwright-core";

import { chromiumArguments } from "../browser/chromium.js";
import { fixtures } from "../browser/support.js";
import { atEnd, checkAnswer, importByPath, install, scratchFolder } from "./support.js";

test("an MV3 extension with a bundled model, in its service worker and in a page", async (context) => {
  const app = importByPath(install(context, "extension"));
  cpSync(`${fixtures}/models/smolvlm`, `${app}/model`, { recursive: true });
  const browser = await chromium.launchPersistentContext(scratchFolder(context), {
    executablePath: process.env.FAST_CHROMIUM,
    args: [...chromiumArguments, `--disable-extensions-except=${app}`, `--load-extension=${app}`],
  });
  atEnd(context, () => browser.close());
  const background = browser.serviceWorkers()[0] ?? (await browser.waitForEvent("serviceworker"));
  await checkAnswer(context, (host) => background.evaluate((host) => globalThis.askInPlace(host), host));
  await checkAnswer(context, async (host) => (await browser.newPage()).goto(new URL(`page.html?host=${host}`, background.url()).href));
});
