/** Sizing up, loading and unloading a model in this tab. */

/** @import { Inspection } from "ocellus" */
/** @import { Model, ModelProvider } from "./types.js" */

import { backend } from "./backend.js";
import { choose, chosenName, chosenOptions, chosenSource, hasLastWeights, offerModels, rememberChoice } from "./choice.js";
import { announce, find, ignoreSecondClick } from "./dom.js";
import { aborted } from "./errors.js";
import { bytes, shortName } from "./format.js";
import { showNotice } from "./notice.js";
import { clearPanel, showFacts, showProblem, showState, showWarning, unfoldPanel } from "./panel.js";
import { ProgressView } from "./progress.js";
import { connectPicker, isWhole, showStored } from "./stored.js";

const form = find("picker", HTMLFormElement);
const loadButton = find("load", HTMLButtonElement);
const checkButton = find("check", HTMLButtonElement);

/** @type {Model | undefined} */
let model;
/** Whether the fields still describe `model`. */
let unchanged = false;
/** @type {{ stop: AbortController, done: Promise<void> } | undefined} */
let loading;
/** @type {AbortController | undefined} */
let checking;

/** @type {(name: string) => boolean} */
const isCached = (name) => isWhole(name) && hasLastWeights(name);
/** @type {(info: Inspection) => string} */
const download = ({ model, downloadBytes, cachedBytes }) => {
  if (isCached(model) || cachedBytes === downloadBytes) return "None, it is cached";
  return cachedBytes > 0 ? `${bytes(downloadBytes - cachedBytes)} more of ${bytes(downloadBytes)}` : bytes(downloadBytes);
};

/** @returns {void} */
function draw() {
  const chosen = chosenName(isCached);
  loadButton.textContent = loading ? "Cancel" : model && unchanged ? "Unload" : "Load model";
  loadButton.classList.toggle("primary", !loading && !(model && unchanged));
  checkButton.textContent = checking ? "Checking…" : "Check size";
  checkButton.hidden = Boolean(loading ?? (model && unchanged));
  find("choices", HTMLFieldSetElement).disabled = Boolean(loading);
  if (loading) showState("loading", `Loading ${chosen}`, "A question that you send now waits for the model.");
  else if (model && unchanged) showState("ready", shortName(model.info.model));
  else if (model) showState("ready", shortName(model.info.model), `${shortName(model.info.model)} answers until you load another.`);
  else showState("empty", "No model loaded", `Sending a question first loads ${chosen}.`);
}

/**
 * @param {Inspection} info
 * @param {boolean} budgeted whether the user has said how much memory there is, which WebGPU does not tell
 * @returns {string}
 */
function verdict({ adapter, device, fits, memory, memoryBudget }, budgeted) {
  if (!adapter) return "No GPU was found";
  if (!fits) return "No";
  if (budgeted) return `Yes, within ${bytes(memoryBudget)}`;
  return `Yes, if ${device === "cpu" ? "this machine" : "the GPU"} has ${bytes(memory.total)} free`;
}

/** @returns {void} */
function stopChecking() {
  checking?.abort();
  checking = undefined;
  clearPanel();
}

/** @returns {Promise<void>} */
async function check() {
  stopChecking();
  const { signal } = (checking = new AbortController());
  const options = chosenOptions();
  draw();
  try {
    const info = await backend.inspect(chosenSource(), { ...options, signal, onWarning: showWarning });
    await showStored();
    signal.throwIfAborted();
    const facts = { Download: download(info), Fits: verdict(info, options.memoryBudget !== undefined) };
    showFacts(info, facts);
    announce(`Download: ${facts.Download}. Fits: ${facts.Fits}.`);
    if (info.problem) showProblem(info.problem);
  } catch (error) {
    if (!signal.aborted) showProblem(error);
  }
  if (signal.aborted) return;
  checking = undefined;
  draw();
}

/** @returns {Promise<void>} */
async function unload() {
  const old = model;
  model = undefined;
  await old?.dispose();
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
async function load(signal) {
  const progress = new ProgressView();
  try {
    const options = { ...chosenOptions(), signal, onWarning: showWarning };
    // A model that works is not given up for one that will not.
    const plan = model && (await backend.inspect(chosenSource(), { ...options, onWarning: () => undefined }));
    if (plan?.problem) throw new Error(plan.problem);
    await unload();
    model = await backend.load(chosenSource(), { ...options, onProgress: (news) => progress.update(news) });
    unchanged = true;
    rememberChoice(model.info.model);
    await showStored();
    showFacts(model.info, { Download: download(model.info) });
    showNotice("");
    announce(`${shortName(model.info.model)} is ready.`);
    unfoldPanel(false);
  } catch (error) {
    if (signal.aborted) showWarning("The load was cancelled. The next one goes on from what is cached.");
    else showProblem(error);
    void showStored();
  }
  progress.close();
  loading = undefined;
  draw();
}

/** @returns {boolean} whether the fields are valid; if not, the browser points at the first that is not */
function validate() {
  if (form.checkValidity()) return true;
  unfoldPanel(true);
  const options = find("options", HTMLDetailsElement);
  if (options.querySelector(":invalid")) options.open = true;
  if (find("budget", HTMLInputElement).validity.rangeOverflow) showProblem('"GPU memory" under Options is in GB, such as 8');
  return form.reportValidity();
}

/**
 * @param {AbortSignal} [signal] cancels the load, as its button does
 * @returns {void}
 */
function startLoading(signal) {
  if (!validate()) return;
  stopChecking();
  unfoldPanel(true);
  // The fields are about to be disabled, which would drop the focus.
  if (form.contains(document.activeElement)) loadButton.focus();
  const stop = new AbortController();
  signal?.addEventListener("abort", () => loading?.stop === stop && stop.abort());
  loading = { stop, done: load(stop.signal) };
  draw();
}

/** @returns {void} */
function discard() {
  void unload();
  clearPanel();
  draw();
}

/** @returns {ModelProvider} */
export function startPicker() {
  offerModels();
  form.hidden = false;
  ignoreSecondClick(loadButton);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (loading) loading.stop.abort();
    else if (!model || !unchanged) startLoading();
    // Enter in a field submits too, and must not unload.
    else if (!(document.activeElement instanceof HTMLInputElement)) discard();
  });
  form.addEventListener("input", () => {
    unchanged = false;
    stopChecking();
    draw();
  });
  // A list or a folder is chosen in one step. A field that is typed in waits for a button.
  form.addEventListener("change", ({ target }) => {
    const chosen = target instanceof HTMLSelectElement || target === find("folder", HTMLInputElement);
    if (chosen && form.checkValidity()) void check();
  });
  connectPicker({
    changed: draw,
    load(name) {
      if (loading) return;
      choose(name);
      unchanged = false;
      startLoading();
    },
  });
  checkButton.addEventListener("click", () => validate() && void check());
  draw();
  void showStored();

  return {
    async get(signal) {
      if (!model && !loading) startLoading(signal);
      const stopped = new Promise((resolve) => signal.addEventListener("abort", resolve));
      await Promise.race([loading?.done, stopped]);
      if (!model || signal.aborted) throw aborted();
      return model;
    },
    discard,
  };
}
