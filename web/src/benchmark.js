/** The Benchmark view: checks this device's kernels, times them, and copies the report. */

/** @import { Diagnostics } from "./types.js" */

import { chosenDevice } from "./choice.js";
import { find, ignoreSecondClick, write } from "./dom.js";
import { codeOf, explain } from "./errors.js";
import { checkLines, deviceLines, speedLines } from "./report.js";

const dialog = find("benchmark", HTMLDialogElement);
const runButton = find("run-benchmark", HTMLButtonElement);
const copyButton = find("copy-report", HTMLButtonElement);
const report = find("report", HTMLElement);

/** @type {AbortController | undefined} */
let running;

/**
 * The shapes of SmolVLM-256M. As a picked file, they need no hub and leave nothing in the cache.
 * @param {AbortSignal} signal
 * @returns {Promise<File[]>}
 */
async function shapes(signal) {
  const response = await fetch("benchmark/config.json", { signal });
  if (!response.ok) throw new Error("the benchmark's config.json could not be fetched; check the connection");
  return [new File([await response.blob()], "config.json")];
}

/**
 * Adds to the report as each step ends, so that it is of use even if a later one fails.
 * @param {Diagnostics} diagnostics
 * @param {AbortSignal} signal
 * @returns {Promise<string>} the outcome in a sentence
 */
async function measure(diagnostics, signal) {
  /** @type {(lines: string[]) => void} */
  const add = (lines) => report.append(lines.map((line) => `${line}\n`).join(""));
  /** @type {Set<string>} */
  const warnings = new Set();
  const options = {
    device: chosenDevice(),
    synthetic: true,
    quant: /** @type {const} */ ("q4"),
    context: 1024,
    tuning: find("benchmark-tuning", HTMLInputElement).value,
    signal,
    onWarning: (/** @type {string} */ text) => warnings.add(text),
  };
  try {
    add(await deviceLines());
    const model = await shapes(signal);
    write("benchmark-status", "Checking the kernels…");
    const { adapter, tuning, checks } = await diagnostics.selfTest(model, options);
    add(checkLines({ adapter, tuning, checks }));

    write("benchmark-status", "Timing a picture, a prompt and an answer…");
    const sizes = adapter.software || adapter.threads ? { promptTokens: [128], runs: 1 } : { promptTokens: [128, 512], runs: 3 };
    add(speedLines(await diagnostics.bench(model, { ...options, ...sizes, profile: adapter.timestamps })));
    const failed = checks.filter(({ fault }) => fault).length;
    return failed ? `${failed} of ${checks.length} kernel checks failed. Please report that.` : "Every kernel check passed.";
  } catch (error) {
    if (signal.aborted) return "Stopped.";
    add(["", `error (${codeOf(error) || "other"}): ${explain(error)}`]);
    return "The benchmark failed. The report says why.";
  } finally {
    if (warnings.size > 0) add(["", ...[...warnings].map((text) => `warning: ${text}`)]);
  }
}

/**
 * @param {Diagnostics} diagnostics
 * @returns {Promise<void>}
 */
async function run(diagnostics) {
  running = new AbortController();
  report.replaceChildren();
  runButton.textContent = "Stop";
  copyButton.disabled = true;
  write("benchmark-status", await measure(diagnostics, running.signal));
  running = undefined;
  runButton.textContent = "Run again";
  copyButton.disabled = false;
}

/** @returns {Promise<void>} */
async function copy() {
  try {
    // The fence keeps the columns, and keeps a tracker from reading a driver's message as markup.
    await navigator.clipboard.writeText(`\`\`\`\`text\n${report.textContent}\`\`\`\`\n`);
    write("benchmark-status", "The report is on the clipboard.");
  } catch {
    getSelection()?.selectAllChildren(report);
    write("benchmark-status", "This browser keeps pages from the clipboard. The report is selected, so copy it yourself.");
  }
}

/**
 * @param {Diagnostics} diagnostics
 * @returns {void}
 */
export function startBenchmark(diagnostics) {
  find("device", HTMLElement).hidden = false;
  find("open-benchmark", HTMLButtonElement).addEventListener("click", () => dialog.showModal());
  dialog.addEventListener("close", () => running?.abort());
  ignoreSecondClick(runButton);
  runButton.addEventListener("click", ({ defaultPrevented }) => {
    if (defaultPrevented) return;
    if (running) running.abort();
    else void run(diagnostics);
  });
  copyButton.addEventListener("click", () => void copy());
}
