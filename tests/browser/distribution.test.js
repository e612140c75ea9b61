import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

const root = path.join(import.meta.dirname, "../..");

// modules.test.js has the limit on what one page fetches.
test("all the JavaScript and WASM is at most 3,500,000 bytes gzipped", (context) => {
  const dist = path.join(root, "npm/dist");
  const files = readdirSync(dist, { recursive: true }).filter((file) => /\.([cm]?js|wasm)$/.test(file));
  assert.ok(files.includes("index.js") && files.some((file) => file.endsWith(".wasm")));
  // File by file at gzip's default level, as a web server sends them.
  const total = files.reduce((sum, file) => sum + gzipSync(readFileSync(path.join(dist, file))).length, 0);
  context.diagnostic(`${total} bytes in ${files.length} files`);
  assert.ok(total <= 3_500_000, `it is ${total} bytes`);
});

test("the manifest for installing from git describes the same package", () => {
  const read = (file) => readFileSync(path.join(root, file), "utf8");
  const pick = ({ name, version, license, type, exports, dependencies, peerDependencies }) =>
    JSON.stringify({ name, version, license, type, exports, dependencies, peerDependencies });
  const [outer, inner] = ["package.json", "npm/package.json"].map((file) => pick(JSON.parse(read(file))));
  assert.equal(outer, inner.replaceAll("./dist/", "./npm/dist/"));
});
