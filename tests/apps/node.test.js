import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";

import { fixtures } from "../browser/support.js";
import { expect, install, request, root, scratchFolder } from "./support.js";

const model = path.join(fixtures, "models/smolvlm");
const picture = path.join(fixtures, JSON.stringify(request).match(/"(images\/[^"]+)"/)[1]);

test("with Dawn's package", { timeout: 600_000 }, async (context) => {
  const app = install(context, "node", ["webgpu@0.6", "bun@1"]);

  for (const [name, program] of [["Node.js", process.execPath], ["Bun", path.join(app, "node_modules/.bin/bun")]]) {
    const env = { ...process.env, OCELLUS_CACHE: scratchFolder(context) };
    /** It throws unless the program ends by itself, and well. */
    const ask = (device, quant, ending) => {
      writeFileSync(path.join(app, "task.json"), JSON.stringify({ model, device, quant, request, picture, ending }));
      return JSON.parse(execFileSync(program, ["main.js"], { cwd: app, env, encoding: "utf8", timeout: 120_000 }));
    };

    for (const [device, ending] of [["gpu", "dispose"], ["gpu", "at once"], ["gpu", "idle"], ["cpu", "dispose"], ["cpu", "at once"]]) {
      await context.test(`${name} on the ${device} gives the reference's answer, reads no file for a remote user, and ends: ${ending}`, () => {
        const { text, json, refusal } = ask(device, "none", ending);
        assert.deepEqual([text, refusal], [expect.text, "invalid_image"]);
        assert.match(json, /^ ?\{/);
      });
    }

    await context.test(`${name} takes the weights that the native program has quantized`, () => {
      const options = ["--quant", "q8", "--max-tokens", "1"];
      env.OCELLUS_CACHE = scratchFolder(context);
      assert.equal(ask("auto", "q8", "dispose").cached, 0);
      env.OCELLUS_CACHE = scratchFolder(context);
      execFileSync(path.join(root, "target/release/ocellus"), ["run", model, "Hi", ...options], { env, stdio: "ignore" });
      assert.ok(ask("auto", "q8", "dispose").cached > 0);
    });
  }
});
