// The examples in the README and the docs.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

/** The block of code on a page that has this text in it. The page's path is from the repository's root. */
export function example(page, text) {
  const blocks = readFileSync(`${import.meta.dirname}/../${page}`, "utf8").matchAll(/^```\w+\n([^]*?)^```/gm);
  const found = [...blocks].map(([, code]) => code).find((code) => code.includes(text));
  assert.ok(found, `${page} has no example with ${text}`);
  return found;
}
