import assert from "node:assert/strict";
import { test } from "node:test";

import { fixtures } from "../browser/support.js";
import { expect, gitUrl, lastCommit, request, run, scratchFolder } from "./support.js";

test("cargo installs the last commit from a git URL", (context) => {
  const root = scratchFolder(context);
  run(root, "cargo", "install", "--git", gitUrl, "--rev", lastCommit(), "--locked", "--root", root, "ocellus");
  const [{ image_url }, { text }] = request.messages[0].content;
  const options = ["--quant=none", "--temperature=0", `--max-tokens=${request.max_tokens}`];
  const question = ["./models/smolvlm", "-i", image_url.url, text];
  const printed = run(fixtures, `${root}/bin/ocellus`, "run", ...options, ...question);
  assert.equal(printed, `${expect.text}\n`);
});
