// Imports run one way: between the top-level modules of each crate, and between the files of the package and the demo.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

const root = path.join(import.meta.dirname, "../..");
const read = (file) => readFileSync(file, "utf8");
const matches = (text, pattern) => [...text.matchAll(pattern)].map((match) => match[1]);

/** The names along a circle in a map from each name to those that it imports, or nothing. */
function findCircle(imports) {
  const cleared = new Set();
  const visit = (name, trail) => {
    if (trail.includes(name)) return [...trail.slice(trail.indexOf(name)), name];
    if (cleared.has(name)) return undefined;
    for (const next of imports.get(name) ?? []) {
      const circle = visit(next, [...trail, name]);
      if (circle) return circle;
    }
    cleared.add(name);
  };
  return [...imports.keys()].map((name) => visit(name, [])).find(Boolean);
}

/** A Rust file without its comments and its tests. */
function codeOf(file) {
  const code = read(file).replace(/^\s*\/\/.*$/gm, "");
  return code.replace(/^#\[cfg\((all\()?test\b.*\n(pub\S* )?mod \w+(;| \{[^]*?^\})/gm, "");
}

const declaredIn = (code) => matches(code, /^(?:pub\S* )?mod (\w+);/gm);

/** The code of the module `name` in `folder`, and of all modules within it. `super` from its own file is the crate. */
function moduleCode(folder, name, isTopLevel = true) {
  const file = [`${name}.rs`, `${name}/mod.rs`].map((end) => path.join(folder, end)).find(existsSync);
  const code = isTopLevel ? codeOf(file).replaceAll("super::", "crate::") : codeOf(file);
  return [code, ...declaredIn(code).map((inner) => moduleCode(path.join(folder, name), inner, false))].join("\n");
}

/** For each top-level module of the crate that starts at `file`, the others that it names, directly or by a re-export. */
function importsOfCrate(file) {
  const code = codeOf(file);
  const modules = declaredIn(code);
  const owners = new Map();
  for (const [, module, names] of code.matchAll(/use (?:self::|crate::)?(\w+)::([^;]+);/g)) {
    if (modules.includes(module)) for (const name of matches(names, /(\w+)/g)) owners.set(name, module);
  }
  for (const module of modules) owners.set(module, module);
  return new Map(modules.map((module) => {
    const paths = matches(moduleCode(path.dirname(file), module), /\bcrate::(\{[^;]*\}|\w+)/g);
    const named = paths.flatMap((list) => matches(list, /(?<![:\w])(\w+)/g)).map((name) => owners.get(name));
    return [module, new Set(named.filter((other) => other && other !== module))];
  }));
}

function importsOfScripts(folder) {
  const files = readdirSync(folder, { recursive: true }).filter((file) => /\.[jt]s$/.test(file) && !file.startsWith("wasm"));
  const nameOf = (file) => file.replace(/\.[jt]s$/, "");
  return new Map(files.map((file) => {
    const relative = matches(read(path.join(folder, file)), /(?:from|import) "(\.[^"]+)"/g);
    return [nameOf(file), relative.map((target) => nameOf(path.join(path.dirname(file), target)))];
  }));
}

test("a circle is found, also through a name that the crate's root exports", () => {
  const imports = importsOfCrate(path.join(root, "crates/engine/src/lib.rs"));
  assert.ok(imports.get("answer").has("run") && imports.get("storage").has("base"));
  imports.get("base").add("answer");
  assert.ok(findCircle(imports).includes("base"));
});

const crates = readdirSync(path.join(root, "crates")).map((name) => `crates/${name}/src/lib.rs`);
for (const start of [...crates, "crates/cli/src/bin/ocellus/main.rs", "shaders/lib.rs"]) {
  test(`the modules of ${start} have no import circle`, () => {
    assert.equal(findCircle(importsOfCrate(path.join(root, start)))?.join(" -> "), undefined);
  });
}

for (const folder of ["npm/src", "web/src"]) {
  test(`the files of ${folder} have no import circle`, () => {
    const imports = importsOfScripts(path.join(root, folder));
    assert.ok(imports.size > 10);
    assert.equal(findCircle(imports)?.join(" -> "), undefined);
  });
}

test("the engine imports no back end", () => {
  const dependencies = read(path.join(root, "crates/engine/Cargo.toml")).split("[dev-dependencies]")[0];
  assert.deepEqual(matches(dependencies, /^ocellus-(\w+)/gm), ["chat", "formats", "pictures", "plan", "grammar", "pdf"]);
});

test("the engine and the back ends name no family outside families/, tests and comments", () => {
  // "llama3" is what transformers calls one way of scaling RoPE, which any family may use.
  const families = /llama(?!\.cpp|3")|qwen|llava|intern(lm|vl)|minicpm|smol|idefics/i;
  for (const crate of ["engine", "gpu", "plan"]) {
    const folder = path.join(root, "crates", crate, "src");
    for (const module of declaredIn(codeOf(path.join(folder, "lib.rs"))).filter((name) => name !== "families")) {
      assert.equal(moduleCode(folder, module).split("\n").find((line) => families.test(line)), undefined, `${crate}: ${module}`);
    }
  }
});
