// The demo's Benchmark view.

import assert from "node:assert/strict";
import path from "node:path";
import { test } from "node:test";

import { fixtures, startSite } from "./support.js";
import { planted } from "./worker-spy.js";

const site = await startSite();
const button = (page, name) => page.getByRole("button", { name, exact: true });
const ended = (page, hasText) => page.locator("#benchmark-status", { hasText }).waitFor({ timeout: 300_000 });

/** The open view, with a tiny model's shapes. `fault` runs first in each worker. */
async function openView(t, fault = "() => undefined", device = "gpu") {
  const page = await site.open();
  t.after(() => page.close());
  await page.route("**/benchmark/config.json", (route) => route.fulfill({ path: path.join(fixtures, "models/smolvlm/config.json") }));
  await page.route("**/ocellus/worker.js", async (route) => {
    await route.fulfill({ contentType: "text/javascript", body: `(${fault})();\n${await (await route.fetch()).text()}` });
  });
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.goto(`${site.origin}/demo/`);
  await page.getByText("Options", { exact: true }).click();
  await page.getByLabel("Run on").selectOption(device);
  await button(page, "Benchmark").click();
  return page;
}

test("it checks the kernels, times them, and copies the report", async (t) => {
  const page = await openView(t);
  assert.equal(await button(page, "Copy report").isDisabled(), true);
  await button(page, "Run").click();
  await ended(page, "Every kernel check passed");
  await button(page, "Copy report").click();
  await ended(page, "on the clipboard");
  const copied = await page.evaluate(() => navigator.clipboard.readText());
  assert.ok(copied.includes(await page.textContent("#report")));
  for (const line of [/browser +Mozilla/, /features .*subgroups/, /checks +(\d\d) of \1 passed/, /[\d.]+ ms a tile/, /decode +[\d.]+ tokens\/s/, /x {2}linear\/matvec/]) {
    assert.match(copied, line);
  }
  assert.deepEqual(await page.evaluate(async () => (await import("ocellus")).cache.list()), []);
});

test("it does the same on the CPU", async (t) => {
  const page = await openView(t, undefined, "cpu");
  await button(page, "Run").click();
  await ended(page, "Every kernel check passed");
  assert.match(await page.textContent("#report"), /device +the CPU[^]*checks +(\d+) of \1 passed[^]*x {2}matvec of 4 bits/);
});

test("a wrong kernel and the failure that follows are both in the report", async (t) => {
  const page = await openView(t, planted("sum[0] / total;", "sum[1] / total;"));
  await button(page, "Run").click();
  await ended(page, "The benchmark failed");
  assert.match(await page.textContent("#report"), /FAILED +attention\/decode[^]*error \(gpu_failure\)/);
  assert.equal(await button(page, "Copy report").isEnabled(), true);
});

test("it can be stopped or closed, and a bad tuning is named as text", async (t) => {
  const page = await openView(t);
  await button(page, "Run").click();
  await ended(page, "Checking the kernels");
  await button(page, "Stop").click();
  await ended(page, "Stopped");
  await button(page, "Run again").click();
  await ended(page, "Checking the kernels");
  await page.keyboard.press("Escape");
  await button(page, "Benchmark").click();
  await ended(page, "Stopped");

  await page.getByLabel("Kernel tuning").fill("<b>warp</b>=2");
  await button(page, "Run again").click();
  await ended(page, "The benchmark failed");
  assert.match(await page.textContent("#report"), /"<b>warp<\/b>" is no parameter/);
});
