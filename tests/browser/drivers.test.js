// Browsers and drivers that differ from this one: older, of another vendor, or computing wrongly.

/* global ocellus, about, failure, engine, spy */

import assert from "node:assert/strict";
import { test } from "node:test";

import { startSite } from "./support.js";
import { planted, watchWorkers } from "./worker-spy.js";

const site = await startSite({ device: "gpu" });

/** A page in whose workers each of `scripts` has run. */
async function pageWith(...scripts) {
  const page = await site.open();
  await watchWorkers(page, scripts.map((script) => `(${script})();`).join("\n"));
  return page;
}

/** Loads the model as the page's `engine`, and gives the warnings. */
const load = (page, options) =>
  page.evaluate(async (options) => {
    const warnings = [];
    await globalThis.engine?.dispose();
    globalThis.engine = await ocellus.createEngine("/models/smolvlm", { ...options, onWarning: (text) => warnings.push(text) });
    return warnings.join("\n");
  }, options);
const tuningOf = (page) => page.evaluate(() => engine.info.tuning);
const submits = (page) => page.workers().at(-1).evaluate(() => spy.submits);
const answer = (page) => page.evaluate(async () => (await engine.chat.completions.create(about("/images/sign.png"))).choices);
const usual = await answer(await site.openWith("/models/smolvlm"));

/** The source of a script that makes the adapter a real GPU of that vendor. */
const disguised = (vendor, architecture) => `() => {
  const claims = ${JSON.stringify({ vendor, architecture, description: "", isFallbackAdapter: false })};
  for (const [name, value] of Object.entries(claims)) Object.defineProperty(GPUAdapterInfo.prototype, name, { get: () => value });
}`;

test("a browser that refuses the names of limits that it lacks gives an answer", async () => {
  const page = await pageWith(() => {
    for (const stage of ["Vertex", "Fragment"]) {
      delete GPUSupportedLimits.prototype[`maxStorageBuffersIn${stage}Stage`];
      delete GPUSupportedLimits.prototype[`maxStorageTexturesIn${stage}Stage`];
    }
    // Such browsers have no subgroups either, and say nothing of them.
    for (const name of ["subgroupMinSize", "subgroupMaxSize", "isFallbackAdapter"]) delete GPUAdapterInfo.prototype[name];
    delete GPUDevice.prototype.adapterInfo;
    Object.defineProperty(GPUAdapter.prototype, "features", { get: () => new Set() });
    const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = async function (descriptor) {
      const unknown = Object.keys(descriptor.requiredLimits).find((name) => !(name in this.limits));
      if (unknown) throw new DOMException(`The limit "${unknown}" is not recognized.`, "OperationError");
      return requestDevice.call(this, descriptor);
    };
  });
  assert.equal(await load(page), "");
  assert.equal(await tuningOf(page), "hardware");
  assert.deepEqual(await answer(page), usual);
});

test("the vendor and the generation choose the kernels", async () => {
  const planned = async (...gpu) => {
    const page = await pageWith(disguised(...gpu));
    return page.evaluate(async () => (await ocellus.inspect("/models/smolvlm")).tuning);
  };
  assert.match(await planned("amd", "rdna-2"), /^hardware,subgroups=1,f16=1,int8=1,.*flash_thread_rows=4/);
  assert.match(await planned("amd", "gcn-5"), /^hardware,subgroups=1,f16=1,workgroup_kib=32/);
  assert.equal(await planned("apple", "metal-3"), "hardware,subgroups=1,f16=1");
  assert.equal(await planned("", ""), "hardware,subgroups=1");
});

test("a GPU is tested on the first load and tuned while idle, and neither happens again", { timeout: 600_000 }, async () => {
  const page = await pageWith(disguised("intel", "gen-12lp"));
  assert.equal(await load(page), "");
  const [tuning, afterFirstLoad] = [await tuningOf(page), await submits(page)];
  const trialsAreOver = async () => {
    const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
    const database = await result(indexedDB.open("ocellus"));
    const store = database.transaction("values").objectStore("values");
    const notes = await result(store.getAll(IDBKeyRange.bound("adapters/", "adapters0")));
    database.close();
    // On a real GPU the candidates may run out before the time does.
    return notes.map((note) => JSON.parse(new TextDecoder().decode(note))).some((note) => note.spent_ms >= 2000 || note.tried >= 14);
  };
  while (!(await page.evaluate(trialsAreOver))) await page.waitForTimeout(200);
  assert.ok((await submits(page)) > afterFirstLoad);
  assert.equal(await tuningOf(page), tuning);
  assert.equal((await answer(page)).length, 1);

  // The second load may test the kernels that the trials chose.
  await load(page);
  await load(page);
  const afterWarmLoad = await submits(page);
  assert.ok(afterWarmLoad < afterFirstLoad / 10, `${afterWarmLoad} submissions after ${afterFirstLoad}`);
  await page.waitForTimeout(1500);
  assert.equal(await submits(page), afterWarmLoad);
});

test("a variant that computes wrongly or does not compile is dropped, and the others are kept", async () => {
  for (const [variant, fault] of [
    ["subgroups", planted("sum += subgroupShuffleXor", "sum -= subgroupShuffleXor")],
    // To flash attention alone, lanes are in another order than threads.
    ["subgroups", planted("subgroupShuffleXor(scores[0], distance)", "subgroupShuffleXor(scores[0], distance ^ 4u)")],
    ["f16", planted("enable f16;", "")],
    ["int8", planted("dot4I8Packed(a.w, b.w)", "i32(dot4U8Packed(a.w, b.w))")],
  ]) {
    const page = await pageWith(fault);
    const variants = ["subgroups", "f16", "int8"];
    const warnings = await load(page, { tuning: ["hardware", ...variants.map((name) => `${name}=1`)].join() });
    assert.match(warnings, new RegExp(`fails a self-test .* with the variant ${variant}, so the baseline is used`));
    assert.equal(await tuningOf(page), ["hardware", ...variants.filter((name) => name !== variant).map((name) => `${name}=1`)].join());
  }
  const page = await pageWith(planted("sum += subgroupShuffleXor", "sum -= subgroupShuffleXor"));
  await load(page, { tuning: "hardware,subgroups=1" });
  assert.deepEqual(await answer(page), usual);
});

test("a driver that flushes subnormal halves passes, and would not if scales were read through it", async () => {
  const flushes = () => {
    const { createShaderModule } = GPUDevice.prototype;
    const flushing = "fn flushing(bits: u32) -> vec2f { let x = unpack2x16float(bits); return select(x, vec2f(), abs(x) < vec2f(0x1p-14f)); }";
    GPUDevice.prototype.createShaderModule = function (descriptor) {
      return createShaderModule.call(this, { ...descriptor, code: descriptor.code.replaceAll("unpack2x16float", "flushing") + flushing });
    };
  };
  const page = await pageWith(flushes);
  assert.doesNotMatch(await load(page), /self-test/);
  assert.deepEqual(await answer(page), usual);

  const naive = await pageWith(flushes, planted("magnitude < vec4u(0x400u)", "vec4(false)"));
  assert.match((await naive.evaluate(() => failure(ocellus.createEngine("/models/smolvlm")))).message, /wrong values in a self-test of linear/);
});

test("a baseline that computes wrongly is refused before any weight is fetched", async () => {
  for (const [kernel, fault] of [
    ["linear/", planted("fma(w[0], x.xxxx", "fma(w[0], x.yyyy")],
    ["attention/decode", planted("sum[0] / total;", "sum[1] / total;")],
  ]) {
    const page = await pageWith(fault);
    const { code, message, stages } = await page.evaluate(async () => {
      const stages = new Set();
      const error = await failure(ocellus.createEngine("/models/smolvlm", { onProgress: ({ stage }) => stages.add(stage) }));
      return { ...error, stages: [...stages] };
    });
    assert.deepEqual([code, stages], ["gpu_failure", ["config"]]);
    assert.ok(message.includes(`wrong values in a self-test of ${kernel}`), message);
  }
});

test("selfTest names each kernel that has a fault, and no other", async () => {
  const faults = {
    embed: planted("value += output[", "value -= output["),
    norm: planted("y += bias[four];", "y -= bias[four];"),
    "linear/matvec": planted("return x * gain[within_row(four)];", "return x;"),
    "attention/flash": planted("(*softmax).total * weights.fade", "(*softmax).total"),
    "attention/merge": planted("total += weight.y * fade;", "total += weight.y;"),
    "sampling/count": planted("atomicAdd(&counts[digits & 255u], 1u);", ""),
    "picture/patches": planted("value[plane / tile.frames]", "value[0]"),
  };
  const page = await pageWith(...Object.values(faults));
  const { checks } = await page.evaluate(() => ocellus.selfTest("/models/smolvlm"));
  const failed = checks.filter(({ fault }) => fault).map(({ kernel }) => kernel);
  for (const kernel of Object.keys(faults)) assert.ok(failed.some((name) => name.includes(kernel)), `${kernel} is not in ${failed}`);
  assert.deepEqual(failed.filter((name) => !Object.keys(faults).some((kernel) => name.includes(kernel))), []);
  assert.ok(failed.length < checks.length - 8);
});
