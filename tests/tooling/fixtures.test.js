// Setting fixtures aside for scripts/bench-gpu.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readdirSync, truncateSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { checkout } from "./support.js";

test("only what the run reads stays, Git sees no change, and everything comes back", (t) => {
  const { folder, git, write } = checkout(t);
  const kept = ["cases/one.jsonl", "gguf/types.gguf", "images/cat.png", "models/one/config.json", "resize.txt"];
  const others = ["cases/two.jsonl", "gguf/two.gguf", "images/a large one.png", "models/one-more/config.json"];
  for (const name of [...kept, ...others]) write(`tests/fixtures/${name}`, name);
  write("tests/fixtures/cases/one.jsonl", '{"model":"models/one","url":"images/cat.png"}\n');
  git("add", ".");
  write("tests/fixtures/new/weights", "");
  truncateSync(path.join(folder, "tests/fixtures/new/weights"), 100e6);
  write(".bundle/programs.tar.xz", "");

  const fixtures = (...words) => spawnSync("scripts/bench/fixtures", words, { cwd: folder, encoding: "utf8" });
  const files = () => {
    const entries = readdirSync(path.join(folder, "tests/fixtures"), { recursive: true, withFileTypes: true });
    const paths = entries.filter((entry) => entry.isFile()).map((entry) => path.join(entry.parentPath, entry.name));
    return paths.map((file) => path.relative(path.join(folder, "tests/fixtures"), file)).sort();
  };
  const before = files();
  assert.match(fixtures("keep-for", "one").stdout, /are 0 MB/);
  assert.deepEqual([files(), git("diff", "--name-only")], [["SET-ASIDE", ...kept], ""]);
  assert.equal(fixtures("restore").status, 0);
  assert.deepEqual([files(), git("diff", "--name-only"), git("ls-files", "-t").includes("S ")], [before, "", false]);

  truncateSync(path.join(folder, ".bundle/programs.tar.xz"), 56e6);
  assert.match(fixtures("keep-for", "one").stderr, /over 55 MB/);
});
