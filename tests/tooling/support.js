// A small Git repository with the project's scripts.

import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";

export const root = path.join(import.meta.dirname, "../..");

/** Gives the folder, and functions that write a file and run Git there. */
export function checkout(t) {
  const folder = mkdtempSync(path.join(tmpdir(), "ocellus-checkout-"));
  t.after(() => rmSync(folder, { recursive: true }));
  for (const name of ["scripts", ".gitattributes", ".gitignore", "Cargo.lock"]) {
    cpSync(path.join(root, name), path.join(folder, name), { recursive: true });
  }
  const git = (...words) => execFileSync("git", words, { cwd: folder, encoding: "utf8", stdio: "pipe" });
  git("init");
  const write = (name, content, mode) => {
    mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    writeFileSync(path.join(folder, name), content, { mode });
  };
  return { folder, git, write };
}
