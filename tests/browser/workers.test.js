// Where the engine runs: in a caller's worker, in place, under a Content-Security-Policy, and beside an app shell.

/* global ocellus, about, question, failure */

import assert from "node:assert/strict";
import { test } from "node:test";

import { startSite } from "./support.js";

const site = await startSite({ device: "gpu" });

/** A page with `answerWith(options, model)`, which loads the tiny SmolVLM, asks it about a picture and disposes of it. */
async function open(policy) {
  const page = await site.open();
  const body = 'import "/package/worker.js"; addEventListener("message", ({ data }) => data === "ping" && postMessage("pong"));';
  await page.route("**/own-worker.js", (route) => route.fulfill({ contentType: "text/javascript", body }));
  if (policy) {
    await page.route(/\/(package\/worker\.js)?$/, async (route) => {
      const response = await route.fetch();
      await route.fulfill({ response, headers: { ...response.headers(), "content-security-policy": policy } });
    });
    await page.reload();
  }
  await page.evaluate(async () => {
    globalThis.ocellus = await import("/package/index.js");
    globalThis.answerWith = async (options, model = "/models/smolvlm") => {
      const engine = await ocellus.createEngine(model, { device: "gpu", detail: "low", ...options, onWarning() {} });
      const { choices, usage } = await engine.chat.completions.create(about("/images/sign.png"));
      await engine.dispose();
      return [choices[0].message.content, usage.prompt_tokens];
    };
  });
  return page;
}

const usual = await (await open()).evaluate(() => globalThis.answerWith());

test("a caller's worker serves several engines and the cache, keeps its own messages, and is left running", async () => {
  const page = await open();
  const outcome = await page.evaluate(async () => {
    const [worker, heard] = [new Worker("/own-worker.js", { type: "module" }), []];
    worker.onmessage = ({ data }) => heard.push(data);
    const answers = await Promise.all([globalThis.answerWith({ worker }), globalThis.answerWith({ worker })]);
    const cached = await ocellus.cache.list({ worker });
    await new Promise((resolve) => (worker.addEventListener("message", resolve), worker.postMessage("ping")));
    return { answers, heard, cached: cached.length };
  });
  assert.deepEqual(outcome, { answers: [usual, usual], heard: ["pong"], cached: 1 });
  assert.deepEqual(page.workers().map((worker) => new URL(worker.url()).pathname), ["/own-worker.js"]);
});

test("a worker that a function makes ends with its engine, and one that is not served is named", async () => {
  const page = await open();
  const closed = page.waitForEvent("worker").then((worker) => worker.waitForEvent("close"));
  const using = (url) => page.evaluate((url) => globalThis.answerWith({ worker: () => new Worker(url, { type: "module" }) }), url);
  assert.deepEqual(await using("/own-worker.js"), usual);
  await closed;
  await assert.rejects(using("/absent.js"), /script did not load/);
});

test("with `worker: false` it runs in place, and a model may have any scheme that fetch takes", async () => {
  const page = await open();
  page.on("worker", () => assert.fail("a worker was started"));
  const answers = await page.evaluate(async () => {
    const inPlace = await globalThis.answerWith({ worker: false });
    // An app shell's scheme knows no ranges, and answers for a missing file with the app's page.
    const original = fetch;
    globalThis.fetch = async (input, init) => {
      const url = String(input.url ?? input);
      if (!url.startsWith("app://")) return original(input, init);
      const response = await original(url.replace("app://bundle", ""));
      return response.ok ? response : new Response("<!doctype html>", { headers: { "content-type": "text/html" } });
    };
    const bundled = await globalThis.answerWith({ worker: false }, "app://bundle/models/smolvlm/");
    return [inPlace, bundled, (await failure(globalThis.answerWith({ worker: false }, "app://bundle/absent"))).code];
  });
  assert.deepEqual(answers, [usual, usual, "not_found"]);
});

test("a load that is stopped while it uses the cache leaves no error behind, and the next one works", async () => {
  const [page, errors] = [await open(), []];
  page.on("pageerror", (error) => errors.push(error.message));
  const outcomes = await page.evaluate(async () => {
    const stopAt = async (method, count) => {
      const [stop, original] = [new AbortController(), IDBObjectStore.prototype[method]];
      IDBObjectStore.prototype[method] = function (...values) {
        if (--count === 0) stop.abort();
        return original.apply(this, values);
      };
      const { code } = await failure(globalThis.answerWith({ worker: false, signal: stop.signal }));
      IDBObjectStore.prototype[method] = original;
      return code;
    };
    const codes = [await stopAt("put", 40), await stopAt("get", 40), await stopAt("put", 41), await stopAt("get", 60)];
    return [codes, await globalThis.answerWith({ worker: false })];
  });
  assert.deepEqual([outcomes, errors], [[Array(4).fill("aborted"), usual], []]);
});

test("a policy that forbids something is named with what would allow it", async () => {
  const refusal = async (policy, model) =>
    (await (await open(policy)).evaluate((model) => failure(globalThis.answerWith({}, model)), model)).message;
  const noWasm = await refusal("script-src 'self'");
  assert.ok(noWasm.includes("'wasm-unsafe-eval'") && !/'unsafe-eval'|create the engine again/.test(noWasm), noWasm);
  assert.match(await refusal("require-trusted-types-for 'script'"), /Trusted Types.*`worker` option/);
  assert.match(await refusal("worker-src 'none'"), /worker-src/);
  const elsewhere = `${site.origin.replace("127.0.0.1", "localhost")}/models/smolvlm`;
  assert.match(await refusal("connect-src 'self'", elsewhere), /connect-src .*Content-Security-Policy/);
});

test("with Trusted Types it runs in the caller's worker", async () => {
  const page = await open("script-src 'self' 'wasm-unsafe-eval'; require-trusted-types-for 'script'");
  const answer = await page.evaluate(() => {
    const url = trustedTypes.createPolicy("app", { createScriptURL: (url) => url }).createScriptURL("/package/worker.js");
    return globalThis.answerWith({ worker: new Worker(url, { type: "module" }) });
  });
  assert.deepEqual(answer, usual);
});

test("an unknown option is refused by name, and `detail` is for pictures that name none", async () => {
  const page = await open();
  const [option, limit, tiles] = await page.evaluate(async () => {
    const tiles = async (picture, options) => (await ocellus.prompt("/models/smolvlm", about(picture), options)).pictures[0].tiles.length;
    const url = "/images/sign.png";
    return [
      await failure(ocellus.createEngine("/models/smolvlm", { quantt: "q4" })),
      await failure(ocellus.prompt("/models/smolvlm", question("Hi"), { limits: { picturs: 1 } })),
      [await tiles(url), await tiles(url, { detail: "low" }), await tiles({ url, detail: "high" }, { detail: "low" })],
    ];
  });
  assert.deepEqual([option.code, /`quantt`/.test(option.message), /`picturs`/.test(limit.message)], ["invalid_request", true, true]);
  assert.ok(tiles[0] > 1 && tiles[1] === 1 && tiles[2] === tiles[0], `${tiles}`);
});
