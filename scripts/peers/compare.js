/** Runs each runtime in turn and prints the ratios: compare.js PEERS_FOLDER PART... See scripts/bench-peers. */

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { availableParallelism, tmpdir } from "node:os";
import path from "node:path";

import { chromium } from "playwright-core";

import { argumentsWithoutWebGpu, chromiumArguments } from "../../tests/browser/chromium.js";
import { isolate, listen, sendFile } from "../static-server.js";

/** @typedef {Record<string, number>} Figures by runtime */
/** @typedef {import("./page.js").Setting} Setting */

const [peers = "", ...parts] = process.argv.slice(2);
const RUNS = Number(process.env.RUNS ?? 3);
const THREADS = Number(process.env.THREADS ?? availableParallelism());
const TILE_TOKENS = 64;
const folders = {
  "/ocellus/": "npm/dist",
  "/images/": "tests/fixtures/images",
  "/harness/": import.meta.dirname,
  "/modules/": path.join(peers, "node_modules"),
  "/": peers,
};
const { server, origin } = await listen((request, response) => {
  isolate(response);
  if (request.url === "/") response.writeHead(200, { "content-type": "text/html" }).end("<!doctype html>");
  else sendFile(folders, request, response);
}, 0);

/** @type {(values: number[]) => number} */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;

/**
 * Runs `work` with a browser of a fresh profile. Its `visit` calls `measure` of a script here, in a new page.
 * @template T
 * @param {number} threads with 0, the browser has WebGPU
 * @param {(visit: (script: string, what: object) => Promise<any>) => Promise<T>} work
 * @returns {Promise<T>}
 */
async function withBrowser(threads, work) {
  const profile = mkdtempSync(path.join(tmpdir(), "ocellus-peers-"));
  const browser = await chromium.launchPersistentContext(profile, {
    executablePath: process.env.FAST_CHROMIUM ?? "",
    args: threads ? argumentsWithoutWebGpu : chromiumArguments,
  });
  try {
    return await work(async (script, what) => {
      const page = await browser.newPage();
      await page.goto(origin);
      return page.evaluate(`import("/harness/${script}").then((page) => page.measure(${JSON.stringify(what)}))`).finally(() => page.close());
    });
  } finally {
    await browser.close();
    rmSync(profile, { recursive: true, force: true, maxRetries: 3 });
  }
}

/**
 * One browser profile: a cold load with a warm-up and the timed runs, and then warm loads in new pages.
 * @param {string} name
 * @param {Setting} setting
 * @returns {Promise<{ decode: number, prefill: number, wait: number, load: number }>}
 */
const inChromium = (name, setting) =>
  withBrowser(setting.threads, async (visit) => {
    /** @type {(runs: number) => ReturnType<typeof import("./page.js").measure>} */
    const measure = (runs) => visit("page.js", { name, runs, ...setting });
    const runs = (await measure(RUNS + 1)).runs.slice(1);
    const loads = [];
    while (!setting.sees && !setting.threads && loads.length < RUNS) loads.push((await measure(0)).loadMs);
    console.error(`${name}: ${runs[0]?.promptTokens} prompt tokens, ${JSON.stringify(runs[0]?.text)}`);
    return {
      decode: median(runs.map((run) => run.decode)),
      prefill: median(runs.map((run) => (1e3 * run.promptTokens) / run.firstTokenMs)),
      // wllama makes at least two tiles of a picture, which then share its time.
      wait: median(runs.map((run) => run.firstTokenMs / Math.floor(run.promptTokens / TILE_TOKENS))) / 1e3,
      load: median(loads) / 1e3,
    };
  });

/**
 * The pictures a second of Ocellus, and of Transformers.js at each precision. It logs how near their vectors are to ours.
 * @param {number} threads
 * @returns {Promise<Figures>}
 */
async function embeddingSpeeds(threads) {
  /** @type {(precision?: string) => ReturnType<typeof import("./embedding-page.js").measure>} */
  const measure = (precision) => withBrowser(threads, (visit) => visit("embedding-page.js", { threads, runs: RUNS, precision }));
  const ours = await measure();
  /** @type {Figures} */
  const figures = { Ocellus: median(ours.speeds) };
  for (const precision of ["fp32", "q8", "q4"]) {
    const { speeds, vector } = await measure(precision);
    const cosine = vector.reduce((sum, value, at) => sum + value * (ours.vector[at] ?? NaN), 0);
    console.error(`Transformers.js ${precision}: a cosine of ${cosine.toFixed(4)} with Ocellus's vector`);
    figures[`Transformers.js ${precision}`] = median(speeds);
  }
  return figures;
}

/** @type {(program: string, words: string[], env?: NodeJS.ProcessEnv) => any} */
const report = (program, words, env = {}) =>
  JSON.parse(execFileSync(program, words, { encoding: "utf8", env: { ...process.env, ...env }, stdio: "pipe" }));

/**
 * Prints a line of the table, with how many times better Ocellus is than the best peer.
 * @param {string} what
 * @param {Figures} figures
 * @param {"more" | "less"} better
 * @returns {void}
 */
function row(what, { Ocellus = NaN, ...others }, better) {
  const ratio = Math.min(...Object.values(others).map((other) => (better === "more" ? Ocellus / other : other / Ocellus)));
  const listed = Object.entries(others).map(([name, value]) => `${name} ${value.toPrecision(3)}`);
  console.log(`| ${what} | ${Ocellus.toPrecision(3)} | ${listed.join(", ")} | ${ratio.toFixed(1)}x |`);
}

/**
 * @param {string[]} names
 * @param {Setting} setting
 * @returns {Promise<(key: "decode" | "prefill" | "wait" | "load") => Figures>}
 */
async function sideBySide(names, setting) {
  /** @type {[string, Awaited<ReturnType<typeof inChromium>>][]} */
  const results = [];
  for (const name of names) results.push([name, await inChromium(name, setting)]);
  return (key) => Object.fromEntries(results.map(([name, result]) => [name, result[key]]));
}

/** @type {(models: "small" | "2b" | "recurrent", ...flags: string[]) => void} */
function nativeOnCpu(models, ...flags) {
  const words = [peers, models, "--threads", String(THREADS), "--runs", String(RUNS), ...flags];
  execFileSync("python3", [path.join(import.meta.dirname, "beside_llama_on_cpu.py"), ...words], { stdio: "inherit" });
}

/** @type {(threads: number) => string} */
const chromiumWith = (threads) => `Chromium, ${threads} ${threads === 1 ? "thread" : "threads"}`;
const RUNTIMES = (process.env.RUNTIMES ?? "Ocellus,Transformers.js,wllama").split(",");

/** @type {Record<string, () => Promise<void> | void>} */
const benchmarks = {
  async "cpu-text"() {
    for (const threads of new Set([THREADS, 1])) {
      const figures = await sideBySide(RUNTIMES, { sees: false, threads });
      row(`${chromiumWith(threads)}: decode, tokens/s`, figures("decode"), "more");
      row(`${chromiumWith(threads)}: prefill, tokens/s`, figures("prefill"), "more");
    }
  },

  async "cpu-picture"() {
    for (const threads of new Set([THREADS, 1])) {
      const figures = await sideBySide(RUNTIMES, { sees: true, threads });
      row(`${chromiumWith(threads)}: first token for a tile, s`, figures("wait"), "less");
    }
  },

  async "cpu-embedding"() {
    for (const threads of new Set([THREADS, 1])) row(`${chromiumWith(threads)}: pictures embedded/s`, await embeddingSpeeds(threads), "more");
  },

  "cpu-native": () => nativeOnCpu("small"),
  "cpu-native-2b": () => nativeOnCpu("2b"),
  "cpu-native-recurrent": () => nativeOnCpu("recurrent"),
  "cpu-native-batch": () => nativeOnCpu("small", "--batch"),
  "cpu-native-batch-2b": () => nativeOnCpu("2b", "--batch"),

  async text() {
    const figures = await sideBySide(RUNTIMES, { sees: false, threads: 0 });
    row("Chromium decode, tokens/s", figures("decode"), "more");
    row("Chromium prefill, tokens/s", figures("prefill"), "more");
    row("Chromium warm load, s", figures("load"), "less");
  },

  async picture() {
    // On a software adapter wllama gives up on a tile, at its limit of 30 s for a submission.
    const figures = await sideBySide(["Ocellus", "Transformers.js"], { sees: true, threads: 0 });
    row("Chromium first token for one tile, s", figures("wait"), "less");
  },

  native() {
    const sizes = `--device gpu --quant q4 --context 1024 --prompt-tokens 128 --decode-tokens 16 --runs ${RUNS} --json`.split(" ");
    const ours = report("target/release/ocellus", ["bench", path.join(peers, "hf/SmolLM2-135M-Instruct"), ...sizes]);
    const words = ["-m", path.join(peers, "gguf/smollm2-q4_0.gguf"), ...`-p 128 -n 16 -ngl 99 -r ${RUNS} -o json`.split(" ")];
    // Its matrix kernels are slower on some adapters, so it gets the better of both modes.
    const modes = [{}, { GGML_VK_DISABLE_COOPMAT: "1", GGML_VK_DISABLE_COOPMAT2: "1" }].map((mode) =>
      report(path.join(peers, "llama.cpp/bin/llama-bench"), words, { GGML_VK_VISIBLE_DEVICES: "0", ...mode }),
    );
    console.error(`Ocellus on ${ours.model.adapter.name}; llama.cpp on ${modes[0][0].gpu_info}`);
    const best = (/** @type {number} */ test) => Math.max(...modes.map((tests) => median(tests[test].samples_ts)));
    row("Native decode, tokens/s", { Ocellus: ours.text[0].decodeTokensPerSecond, "llama.cpp": best(1) }, "more");
    row("Native prefill, tokens/s", { Ocellus: ours.text[0].prefillTokensPerSecond, "llama.cpp": best(0) }, "more");
    console.log(`| Peak GPU memory at context 1,024, MB | ${(ours.peakGpuBytes / 1e6).toFixed(1)} | | |`);
  },
};

console.log("| Measure | Ocellus | Peers | Against the best |\n|---|---|---|---|");
try {
  for (const part of parts) {
    if (!Object.hasOwn(benchmarks, part)) throw new Error(`no such part: ${part}`);
    await benchmarks[part]?.();
  }
} finally {
  server.close();
}
