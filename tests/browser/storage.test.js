/* global ocellus, question */

import assert from "node:assert/strict";
import { test } from "node:test";

import { filesOf, isWeights, startHost } from "./faulty-host.js";
import { fixtures, startSite } from "./support.js";
import { prependToWorkers } from "./worker-spy.js";

const site = await startSite();
const files = filesOf(`${fixtures}/models/llama2`);
const SHARD = "model-00002-of-00002.safetensors";
const total = [...files].reduce((sum, [name, body]) => sum + (isWeights(name) ? body.length : 0), 0);
const isData = (call) => isWeights(call.file) && call.start > 0;

/** Loads from the host, as a hub or under a plain URL, and gives the answer's logprobs or the failure. */
function load(page, host, kind, options = {}) {
  const model = { hub: "owner/name", plain: `${host.origin}/plain`, signed: `${host.origin}/plain?sig=SECRET`, site: "/models/llama2" }[kind];
  const run = async ([model, options]) => {
    const warnings = [];
    try {
      const engine = await ocellus.createEngine(model, { ...options, context: 64, onWarning: (text) => warnings.push(text) });
      const { choices } = await engine.chat.completions.create(question("Hi", { logprobs: true, max_tokens: 2 }));
      await engine.dispose();
      return { answer: choices[0].logprobs.content.map(({ logprob }) => logprob).join(), warnings: warnings.join("\n") };
    } catch ({ code, message }) {
      return { failure: `${code}: ${message}` };
    }
  };
  return page.evaluate(run, [model, { hubUrl: host.origin, ...options }]);
}

async function start(t) {
  const page = await site.open();
  t.after(() => page.close());
  return [page, await startHost(t, files)];
}

/** The same model with the second shard's weights negated. */
function altered() {
  const body = Buffer.from(files.get(SHARD));
  for (let at = 8 + Number(body.readBigUInt64LE()) + 1; at < body.length; at += 2) body[at] ^= 0x80;
  return new Map([...files, [SHARD, body]]);
}

let right;
async function assertRight(outcome) {
  const { answer, failure } = await outcome;
  assert.equal(failure, undefined);
  assert.equal(answer, right);
  return outcome;
}

test("weights come once, in ranges, and the model then loads offline", async (t) => {
  const [page, host] = await start(t);
  right = (await load(page, host, "plain")).answer;
  assert.match(right, /^-\d/);
  host.weightsSent();
  await assertRight(load(page, host, "hub"));
  assert.ok(host.calls.every((call) => call.sent < total / 16));
  assert.ok(Math.abs(host.weightsSent() / total - 1) < 0.01);
  await assertRight(load(page, host, "hub"));
  assert.equal(host.weightsSent(), 0);
  host.stop();
  for (const kind of ["plain", "hub"]) assert.match((await assertRight(load(page, host, kind))).warnings, /using the cached model/);
});

for (const kind of ["plain", "hub"]) {
  test(`after a cut at half and a reload, at most 60% is fetched again (${kind})`, async (t) => {
    const [page, host] = await start(t);
    let [sent, stalled] = [0, 0];
    // Two requests that hang at once also show that ranges are fetched in parallel.
    const stuck = new Promise((resolve) => {
      host.fault = (call) => {
        if (isWeights(call.file) && call.status === 206 && (sent += call.body.length) > total / 2) call.stall = true;
        if (call.stall && ++stalled === 2) resolve();
      };
    });
    const cut = load(page, host, kind).catch(() => "the page is gone");
    await stuck;
    await page.waitForTimeout(500);
    await page.reload();
    assert.equal(await cut, "the page is gone");
    await page.evaluate(async () => (globalThis.ocellus = await import("/package/index.js")));

    host.fault = () => undefined;
    assert.ok(host.weightsSent() < 0.51 * total);
    await assertRight(load(page, host, kind));
    const share = host.weightsSent() / total;
    t.diagnostic(`${(100 * share).toFixed(1)}% was fetched again`);
    assert.ok(share <= 0.6, `${share}`);
  });
}

test("a cut response goes on from its last byte, and Retry-After is honoured", async (t) => {
  const [page, host] = await start(t);
  const refusals = [() => "1", () => new Date(Date.now() + 2000).toUTCString()];
  const refused = [];
  host.fault = (call) => {
    if (isData(call) && refusals.length > 0) {
      Object.assign(call, { status: 429, headers: { "retry-after": refusals.pop()() }, body: Buffer.of() });
      refused.push(call);
    } else if (call.method === "GET" && call.file) call.cutAfter = 10_000;
  };
  await assertRight(load(page, host, "hub"));
  for (const { file, start, time } of refused) {
    const again = host.calls.find((call) => call.status === 206 && call.file === file && call.start === start);
    assert.ok(again.time - time >= 950, `${again.time - time} ms`);
  }
  assert.ok(refused.length === 2 && host.weightsSent() < 1.2 * total);
});

test("a host that hides its headers or shortens ranges is handled", async (t) => {
  const [page, host] = await start(t);
  host.hidesHeaders = true;
  host.fault = (call) => void (call.status === 206 && (call.body = call.body.subarray(0, 9000)));
  await assertRight(load(page, host, "plain"));
});

test("a host that ignores Range, or answers with a page, is named and poisons nothing", async (t) => {
  const [page, host] = await start(t);
  const html = { status: 200, headers: { "content-type": "text/html" }, body: Buffer.from("<!doctype html>Log in") };
  const faults = [
    [(call) => call.whole && Object.assign(call, { status: 200, body: call.whole }), /^download_failed: .*ignores Range/],
    [(call) => Object.assign(call, html), /^download_failed: .*HTML page/],
    [(call) => isData(call) && Object.assign(call, html), /^download_failed: .*HTML page/],
  ];
  for (const [fault, expected] of faults) {
    host.fault = fault;
    await page.evaluate((model) => ocellus.cache.remove(model), `${host.origin}/plain`);
    assert.match((await load(page, host, "plain")).failure, expected);
  }
  await page.evaluate((model) => ocellus.cache.remove(model), `${host.origin}/plain`);
  host.fault = (call) => call.method === "GET" && call.file === "tokenizer.json" && (call.body = call.body.subarray(0, 900));
  assert.match((await load(page, host, "plain")).failure, /tokenizer.json arrived cut short/);
  host.fault = () => undefined;
  await assertRight(load(page, host, "plain"));
  host.fault = faults[1][0];
  assert.match((await assertRight(load(page, host, "plain"))).warnings, /using the cached model.*HTML page/);
});

test("a load keeps to the revision that it began with, and the next takes the new one", async (t) => {
  const [page, host] = await start(t);
  const first = host.commit;
  host.fault = () => host.commit === first && host.calls.length > 20 && host.publish(altered());
  await assertRight(load(page, host, "hub"));
  assert.ok(host.commit !== first && host.calls.every((call) => call.kind !== "resolve" || call.revision === first));
  host.weightsSent();
  const { answer } = await load(page, host, "hub");
  assert.ok(answer && answer !== right);
  host.calls = host.calls.filter((call) => call.file !== SHARD);
  assert.equal(host.weightsSent(), 320 * 128 * 2, "of the same shard, only the gate that is fused with a changed tensor");
});

for (const hidesHeaders of [false, true]) {
  test(`a file that changes midway is noticed (headers ${hidesHeaders ? "hidden" : "shown"})`, async (t) => {
    const [page, host] = await start(t);
    host.hidesHeaders = hidesHeaders;
    host.publish(altered());
    host.fault = (call) => call.file === SHARD && call.start > 400_000 && host.publish(files);
    assert.match((await load(page, host, "plain")).failure, /^download_failed: .*00002.safetensors changed while/);
    await assertRight(load(page, host, "plain"));
  });
}

test("a flipped bit fails the SHA-256, also across a resume and offline, and the next load mends it", async (t) => {
  const [page, host] = await start(t);
  const flip = (call) => {
    if (call.file !== SHARD || !(call.start <= 100_001 && 100_001 < call.start + call.body.length)) return;
    call.body = Buffer.from(call.body);
    call.body[100_001 - call.start] ^= 0x40;
  };
  host.fault = (call) => (call.file === SHARD && call.start > 600_000 ? (call.status = 403) : flip(call));
  assert.match((await load(page, host, "hub")).failure, /^access_denied/);
  host.fault = () => undefined;
  host.weightsSent();
  assert.match((await load(page, host, "hub")).failure, /^download_failed: .*00002.safetensors arrived damaged.*SHA-256/);
  assert.ok(host.weightsSent() < 400_000, "the hash went on from its stored state");
  host.fault = (call) => (call.status = 503);
  assert.match((await load(page, host, "hub")).failure, /^download_failed/);
  host.fault = () => undefined;
  await assertRight(load(page, host, "hub"));
});

test("a damaged or evicted chunk is fetched again, and no more", async (t) => {
  const [page, host] = await start(t);
  await assertRight(load(page, host, "hub"));
  const keys = await page.evaluate(async () => {
    const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
    const database = await done(indexedDB.open("ocellus"));
    const store = database.transaction("values", "readwrite").objectStore("values");
    const [keys, values] = [await done(store.getAllKeys()), await done(store.getAll())];
    const [damaged, evicted] = [...values.keys()].filter((index) => values[index].length > 8000 && values[index].length < 10_000);
    values[damaged][100] ^= 1;
    await Promise.all([done(store.put(values[damaged], keys[damaged])), done(store.delete(keys[evicted]))]);
    database.close();
    return keys;
  });
  assert.ok(keys.every((key) => key.startsWith("v1/") || key.startsWith("adapters/")));
  host.weightsSent();
  await assertRight(load(page, host, "hub"));
  const sent = host.weightsSent();
  assert.ok(sent > 16_384 && sent <= 2 * 16_384, `${sent}`);
});

test("two tabs that load one model at once download it once, and inspect says how much is cached", async (t) => {
  const [page, host] = await start(t);
  const [other] = await Promise.all([page.waitForEvent("popup"), page.evaluate(() => void window.open("/"))]);
  await other.evaluate(async (question) => {
    globalThis.ocellus = await import("/package/index.js");
    globalThis.question = () => question;
  }, await page.evaluate(() => question("Hi", { logprobs: true, max_tokens: 2 })));
  const sizes = () => page.evaluate((hubUrl) => ocellus.inspect("owner/name", { hubUrl }), host.origin);
  assert.equal((await sizes()).cachedBytes, 0);
  host.weightsSent();
  await Promise.all([page, other].map((tab) => assertRight(load(tab, host, "hub"))));
  const sent = host.weightsSent();
  assert.ok(sent > 0.9 * total && sent < 1.05 * total, `${sent} bytes were sent, of ${total}`);
  const { cachedBytes, downloadBytes } = await sizes();
  assert.equal(cachedBytes, downloadBytes);
  await assertRight(load(other, host, "hub"));
  assert.equal(host.weightsSent(), 0);
});

test("a tab that waits for another's stalled download says so, can be stopped, and goes on when that tab is closed", async (t) => {
  const [page, host] = await start(t);
  const [other] = await Promise.all([page.waitForEvent("popup"), page.evaluate(() => void window.open("/"))]);
  const stalled = new Promise((resolve) => (host.fault = (call) => isData(call) && resolve((call.stall = true))));
  await other.evaluate(async (hubUrl) => void (await import("/package/index.js")).createEngine("owner/name", { hubUrl }), host.origin);
  await stalled;
  const stopped = await page.evaluate(async (hubUrl) => {
    const stop = new AbortController();
    const onWarning = (text) => text.includes("another tab") && stop.abort();
    return ocellus.createEngine("owner/name", { hubUrl, onWarning, signal: stop.signal }).catch(({ name }) => name);
  }, host.origin);
  assert.equal(stopped, "AbortError");
  const waiting = load(page, host, "hub");
  await other.close();
  host.fault = () => undefined;
  await assertRight(waiting);
});

test("with the quota full or IndexedDB denied, the load goes on with one warning", async (t) => {
  const [page, host] = await start(t);
  const session = await page.context().newCDPSession(page);
  await session.send("Storage.overrideQuotaForOrigin", { origin: site.origin, quotaSize: 200_000 });
  const full = await assertRight(load(page, host, "hub"));
  assert.equal(full.warnings.match(/will not be cached.*quota/gi).length, 1);

  const deny = `IDBFactory.prototype.open = () => { throw new DOMException("denied", "SecurityError"); };`;
  await prependToWorkers(page, deny);
  // A script that the test supplies may not call other loopback ports, so this host is the site itself.
  const denied = await assertRight(load(page, { origin: site.origin }, "site"));
  assert.equal(denied.warnings.match(/will not be cached/g).length, 1);
});

test("a token goes to the hub alone, and each refusal says what to do", async (t) => {
  const [page, host] = await start(t);
  const network = await startHost(t, files);
  host.fault = (call) => {
    const refusal = { undefined: 401, "Bearer stale": 401, "Bearer unapproved": 403 }[call.token];
    if (refusal) Object.assign(call, { status: refusal, body: Buffer.of() });
    else if (isWeights(call.file)) {
      Object.assign(call, { status: 302, headers: { location: `${network.origin}/plain/${call.file}` }, body: Buffer.of() });
    }
  };
  assert.match((await load(page, host, "hub")).failure, /^access_denied: .*401.*gated.*`token`/);
  assert.match((await load(page, host, "hub", { token: "stale" })).failure, /^access_denied: .*not accept.*401/);
  assert.match((await load(page, host, "hub", { token: "unapproved" })).failure, /^access_denied: .*403.*Accept its terms/);
  await assertRight(load(page, host, "hub", { token: "good" }));
  await assertRight(load(page, network, "plain", { token: "good", hubUrl: host.origin }));
  assert.ok(network.calls.length > 100 && network.calls.every((call) => call.token === undefined));
  host.fault = (call) => (call.status = 404);
  assert.match((await assertRight(load(page, host, "hub"))).warnings, /using the cached model/);
  await page.evaluate(() => ocellus.cache.remove("owner/name"));
  assert.match((await load(page, host, "hub")).failure, /^not_found: .*check its name, revision/);
});

test("with a token, weights come from their signed address with no preflight, past a hidden rate limit and an expiry", async (t) => {
  const [page, host] = await start(t);
  host.signature = "first";
  let limited = false;
  host.fault = (call) => {
    if (call.file === "config.json" && !limited) limited = Object.assign(call, { status: 429, body: Buffer.of() });
    if (call.file === SHARD && call.start > 300_000) host.signature = "second";
  };
  assert.match((await assertRight(load(page, host, "hub", { token: "good" }))).warnings, /429.*waiting/);
  const [resolved, stored] = ["resolve", "stored"].map((kind) => host.calls.filter((call) => call.kind === kind));
  assert.deepEqual(resolved.filter((call) => call.file === SHARD).map((call) => call.method), ["HEAD", "HEAD"]);
  assert.ok(stored.length > 30 && stored.every((call) => call.token === undefined));
  assert.ok(host.preflights <= host.calls.length - stored.length + 4, `${host.preflights} preflights`);
});

test("the cached revision loads while the next is cut short, and when the hub is silent", async (t) => {
  const [page, host] = await start(t);
  await assertRight(load(page, host, "hub"));
  host.publish(altered());
  host.fault = (call) => call.file === SHARD && call.start > 400_000 && (call.status = 403);
  assert.match((await assertRight(load(page, host, "hub"))).warnings, /using the cached model/);
  host.fault = () => undefined;
  const { answer } = await load(page, host, "hub");
  host.fault = (call) => (call.stall = true);
  const silent = await load(page, host, "hub");
  assert.ok(answer !== right && silent.answer === answer && /takes too long/.test(silent.warnings), JSON.stringify(silent));
});

test("new weights on a host without versions are noticed, and its query is not stored", async (t) => {
  const [page, host] = await start(t);
  host.hidesHeaders = true;
  assert.match((await assertRight(load(page, host, "signed"))).warnings, /cannot be verified/);
  host.publish(altered());
  const { answer } = await load(page, host, "signed");
  assert.ok(answer && answer !== right);
  assert.deepEqual((await page.evaluate(() => ocellus.cache.list())).map(({ model }) => model), [`${host.origin}/plain`]);
});

test("the list says whether a model is whole, and one that is removed while it loads leaves nothing", async (t) => {
  const [page, host] = await start(t);
  const listed = () => page.evaluate(async () => (await ocellus.cache.list()).map(({ whole }) => whole));
  await page.evaluate((hubUrl) => ocellus.inspect("owner/name", { hubUrl }), host.origin);
  assert.deepEqual(await listed(), [false]);
  await assertRight(load(page, host, "hub"));
  assert.deepEqual(await listed(), [true]);
  await page.evaluate(() => ocellus.cache.remove("owner/name"));

  await page.evaluate((hubUrl) => ocellus.inspect("owner/name", { hubUrl }), host.origin);
  let removal;
  await page.route(`**/${SHARD}`, async (route) => {
    if (route.request().method() === "GET") await (removal ??= page.evaluate(() => ocellus.cache.remove("owner/name")));
    await route.continue();
  });
  const { warnings } = await assertRight(load(page, host, "hub"));
  assert.deepEqual([await removal, await listed()], [true, []]);
  assert.match(warnings, /removed from the cache while it was loading/);
});
