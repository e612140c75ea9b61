import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { sendFile } from "../../scripts/static-server.js";
import { checkInChromium, importByPath, install, root, serve } from "./support.js";

test("a page under the policy that the docs give", async (context) => {
  const [, printed] = /^Content-Security-Policy: ([^`]*)/m.exec(readFileSync(`${root}/docs/javascript.md`, "utf8"));
  // The model's host is the test's own.
  const policy = printed.replace(/\s+/g, " ").replace(/https:\/\/huggingface\.co[^;]*/, "http://127.0.0.1:*");
  assert.match(policy, /^default-src 'none';.*require-trusted-types-for 'script'/);
  const app = importByPath(install(context, "policy"));
  const address = await serve(context, (request, response) => {
    response.setHeader("content-security-policy", policy);
    sendFile({ "/": app }, request, response);
  });
  await checkInChromium(context, address);
});
