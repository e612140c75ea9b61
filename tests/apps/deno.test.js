import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { checkAnswer, install, start } from "./support.js";

test("Deno answers, and ends by itself once the engine is disposed", { timeout: 600_000 }, async (context) => {
  const app = install(context, "deno", ["deno@2"]);
  const options = ["--allow-read=.", "--allow-net=127.0.0.1"];
  process.env.DENO_DIR = `${app}/.deno`;
  const launch = (host) => start(context, app, "npx", "deno", "run", ...options, "main.js", host);
  const deno = await checkAnswer(context, launch);
  assert.equal(deno.exitCode ?? (await once(deno, "exit"))[0], 0);
});
