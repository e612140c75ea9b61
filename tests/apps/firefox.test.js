import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { isolate, sendFile } from "../../scripts/static-server.js";
import { checkAnswers, fixtures, readCases } from "../browser/support.js";
import { checkAnswer, install, outcomeOf, scratchFolder, serve, serveFolder, start } from "./support.js";

function preferences(port) {
  return {
    // On Linux, WebGPU is off by default, and a software adapter is on the block list.
    "dom.webgpu.enabled": true,
    "gfx.webgpu.ignore-blocklist": true,
    "dom.webgpu.allow-in-parent": true,
    "datareporting.policy.dataSubmissionEnabled": false,
    "datareporting.healthreport.uploadEnabled": false,
    "toolkit.telemetry.enabled": false,
    // What else Firefox sends goes to the test's server as its proxy, and no further.
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.http_port": port,
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.ssl_port": port,
    "network.proxy.failover_direct": false,
    "network.proxy.allow_bypass": false,
    "network.trr.mode": 5,
    "network.connectivity-service.enabled": false,
  };
}

function openInFirefox(context, address) {
  const profile = scratchFolder(context);
  const entries = Object.entries(preferences(Number(new URL(address).port)));
  const lines = entries.map(([name, value]) => `user_pref("${name}", ${JSON.stringify(value)});\n`);
  writeFileSync(`${profile}/user.js`, lines.join(""));
  return start(context, profile, process.env.FIREFOX, "--headless", "--profile", profile, address);
}

test("a plain page in Firefox", async (context) => {
  const origin = await serveFolder(context, install(context, "plain"));
  await checkAnswer(context, (host) => openInFirefox(context, `${origin}/?host=${host}`));
});

test("a suite on the CPU's threads in Firefox", async (context) => {
  const app = install(context, "suite");
  const origin = await serve(context, (request, response) => {
    isolate(response);
    sendFile({ "/app/": app, "/": fixtures }, request, response);
  });
  const { outcome } = await outcomeOf(context, (host) => openInFirefox(context, `${origin}/app/?host=${host}`));
  assert.equal(outcome.threads, 2, outcome.error);
  context.diagnostic(outcome.instructions);
  checkAnswers(readCases("smolvlm-tiny"), outcome.answers);
});
