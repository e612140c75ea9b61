// Apps outside the checkout, and a loopback host that gives them a question and checks their answer.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

import { isolate, listen, sendFile } from "../../scripts/static-server.js";
import { chromiumArguments } from "../browser/chromium.js";
import { fixtures, readCases } from "../browser/support.js";

export const root = path.join(import.meta.dirname, "../..");
export const gitUrl = pathToFileURL(root).href;
export const [{ request, expect }] = readCases("smolvlm-tiny");

const PATIENCE_MS = 180_000;

/** Each test's own ends, last first. */
const cleanups = new WeakMap();

export function atEnd(context, cleanup) {
  if (!cleanups.has(context)) {
    cleanups.set(context, []);
    context.after(async () => {
      for (const step of cleanups.get(context)) await step();
    });
  }
  cleanups.get(context).unshift(cleanup);
}

export function scratchFolder(context) {
  const folder = mkdtempSync(path.join(tmpdir(), "ocellus-app-"));
  atEnd(context, () => rmSync(folder, { recursive: true, maxRetries: 5 }));
  return folder;
}

/** Runs a command to its end, and gives what it printed. */
export function run(cwd, command, ...values) {
  return execFileSync(command, values, { cwd, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });
}

export const lastCommit = () => run(root, "git", "rev-parse", "HEAD").trim();

/** Starts a command that lasts, with its children, until the test ends. */
export function start(context, cwd, command, ...values) {
  const child = spawn(command, values, { cwd, detached: true, stdio: ["ignore", "ignore", "inherit"] });
  atEnd(context, async () => {
    if (child.exitCode !== null || child.signalCode !== null) return;
    process.kill(-child.pid, "SIGKILL");
    await once(child, "exit");
  });
  return child;
}

/** A copy of an app of this folder, with `packages` and Ocellus installed. By default that is `npm pack`'s tarball. */
export function install(context, name, packages = [], ocellus) {
  const app = scratchFolder(context);
  cpSync(path.join(import.meta.dirname, name), app, { recursive: true });
  cpSync(path.join(import.meta.dirname, "ask.js"), path.join(app, "ask.js"));
  writeFileSync(path.join(app, "package.json"), JSON.stringify({ private: true, type: "module" }));
  ocellus ??= `./${run(path.join(root, "npm"), "npm", "pack", "--silent", "--pack-destination", app).trim()}`;
  run(app, "npm", "install", "--no-audit", "--no-fund", "--loglevel=error", ocellus, ...packages);
  const { dependencies } = JSON.parse(run(app, "npm", "ls", "--json"));
  context.diagnostic(Object.entries(dependencies).map(([name, { version }]) => `${name} ${version}`).join(", "));
  return app;
}

/** Has an app import the package by its path, since an import map is an inline script, which a strict policy forbids. */
export function importByPath(app) {
  const file = path.join(app, "ask.js");
  writeFileSync(file, readFileSync(file, "utf8").replace('"ocellus"', '"./node_modules/ocellus/dist/index.js"'));
  return app;
}

export async function serve(context, handle) {
  const { server, origin } = await listen(handle, 0);
  atEnd(context, () => server.close().closeAllConnections());
  return origin;
}

export function serveFolder(context, folder) {
  return serve(context, (request, response) => sendFile({ "/": folder }, request, response));
}

/** Runs a bundler's output in a page that is cross-origin isolated, where the CPU's threads must find their script. */
export async function checkWithThreads(context, folder) {
  const address = await serve(context, (request, response) => {
    isolate(response);
    sendFile({ "/": folder }, request, response);
  });
  const { scripts } = await checkInChromium(context, address);
  assert.equal(new Set(scripts).size, 2, `the workers ran ${scripts}`);
}

/** Starts an app's own server, whose command ends in the option that takes a port. */
export async function serveWith(context, app, tool, ...values) {
  const { server, origin } = await listen(() => undefined, 0);
  await once(server.close(), "close");
  start(context, app, `node_modules/.bin/${tool}`, ...values, new URL(origin).port);
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(200)) {
    if (await fetch(origin).catch(() => false)) return origin;
  }
  assert.fail(`${tool} did not start`);
}

/** Has `launch(host)` start an app, and gives what that posts to its host, and what `launch` gave. */
export async function outcomeOf(context, launch) {
  let report;
  const outcome = new Promise((resolve) => (report = resolve));
  const host = await serve(context, async (incoming, response) => {
    response.setHeader("access-control-allow-origin", "*").setHeader("access-control-expose-headers", "*");
    if (incoming.url === "/request.json") {
      response.end(JSON.stringify(request).replace('"images/', `"${host}/images/`));
    } else if (incoming.url === "/outcome") {
      report(JSON.parse(await text(incoming)));
      response.end();
    } else {
      sendFile({ "/": fixtures }, incoming, response);
    }
  });
  const launched = await launch(host);
  const silence = sleep(PATIENCE_MS, { error: "no answer" }, { ref: false });
  return { outcome: await Promise.race([outcome, silence]), launched };
}

/** Has `launch(host)` run ask.js, holds its answer on each device to the reference's, and gives what `launch` gave. */
export async function checkAnswer(context, launch) {
  const { outcome, launched } = await outcomeOf(context, launch);
  assert.deepEqual(outcome, { gpu: expect.text, cpu: expect.text });
  return launched;
}

export function checkInChromium(context, address) {
  return checkAnswer(context, async (host) => {
    const browser = await chromium.launch({ executablePath: process.env.FAST_CHROMIUM, args: chromiumArguments });
    atEnd(context, () => browser.close());
    const page = await browser.newPage();
    page.on("pageerror", (error) => context.diagnostic(String(error)));
    const scripts = [];
    page.on("worker", (worker) => scripts.push(worker.url()));
    await page.goto(`${address}/?host=${host}`);
    return { scripts };
  });
}
