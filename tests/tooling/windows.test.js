// The scripts as Git for Windows checks them out and runs them.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { checkout } from "./support.js";

const find = (program) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();

test("a checkout that converts line endings leaves the scripts and the fixtures as they are", (t) => {
  const { folder, git, write } = checkout(t);
  write("tests/fixtures/saved.json", "{\r\n}\n");
  git("add", ".");
  git("-c", "core.autocrlf=true", "checkout-index", "--all", "--prefix=copy/");
  for (const name of ["scripts/setup", "scripts/paths.sh", "Cargo.lock", "tests/fixtures/saved.json"]) {
    assert.deepEqual(readFileSync(path.join(folder, "copy", name)), readFileSync(path.join(folder, name)), name);
  }
});

test("setup asks for no cc under Git Bash, by either of its names, and for one elsewhere", (t) => {
  const { folder, write } = checkout(t);
  write("bin/uname", "#!/bin/sh\necho MINGW64_NT-10.0\n", 0o755);
  write("bin/cargo", "#!/bin/sh\n", 0o755);
  write("bin/rustc", `#!/bin/sh\n[ "$1" = --version ] && echo rustc 1.95.0 || echo '${folder}'\n`, 0o755);
  mkdirSync(path.join(folder, "lib/rustlib/wasm32-unknown-unknown"), { recursive: true });
  for (const program of ["dirname", "cut"]) symlinkSync(find(program), path.join(folder, "bin", program));

  const setup = (OSTYPE) =>
    spawnSync(find("bash"), ["scripts/setup", "native"], {
      cwd: folder,
      env: { OSTYPE, HOME: folder, PATH: path.join(folder, "bin") },
      encoding: "utf8",
    });
  for (const { status, stderr } of ["msys", "cygwin"].map(setup)) assert.deepEqual([status, stderr], [0, ""]);
  assert.match(setup("darwin25").stderr, /Rust needs a C compiler/);
});
