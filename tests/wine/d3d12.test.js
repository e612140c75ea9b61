// The Windows build on Wine's Direct3D 12. scripts/systems/check builds it and runs this.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import path from "node:path";
import { test } from "node:test";

import { fixtures, readCases } from "../browser/support.js";

function run(program, ...words) {
  const options = { cwd: fixtures, env: { ...process.env, WGPU_BACKEND: "dx12", OCELLUS_DEVICE: "gpu" }, encoding: "utf8" };
  const file = path.join(process.env.WINDOWS_PROGRAMS, `${program}.exe`);
  const { status, stdout, stderr } = spawnSync("wine", [file, ...words], options);
  assert.equal(status, 0, stdout + stderr);
  assert.doesNotMatch(stderr, /fails a self-test/);
  return { stdout, stderr };
}

test("a tiny checkpoint gives the reference's answer about a picture, and the compiler is named", () => {
  const isOnePicture = ({ messages: [{ content }, ...more] }) => more.length === 0 && content.length === 2 && content[0].image_url;
  const { model, request, expect } = readCases("smolvlm-tiny").find(({ request }) => isOnePicture(request));
  const [{ image_url: picture }, { text }] = request.messages[0].content;
  const options = ["--quant", "none", "--temperature", "0", "--max-tokens", String(request.max_tokens)];
  const { stdout, stderr } = run("ocellus", "run", model, ...options, "-i", picture.url, "--detail", picture.detail ?? "high", text);
  assert.equal(stdout.trim(), expect.text.trim());
  assert.match(stderr, /on dx12 with (DXC|FXC)/);
  assert.equal(stderr.includes("To use DXC"), stderr.includes("with FXC"));
});

test("the kernels for quantized weights pass the self-test", () => {
  assert.match(run("ocellus", "self-test", "models/qwen2vl", "--quant", "q4").stdout, /(\d\d) of \1 checks passed/);
});

test("every operation and weight format gives the right values", () => {
  assert.match(run("kernels", "--ignored", "passes_on_dx12").stdout, /ok\. 1 passed/);
});
