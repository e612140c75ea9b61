/** The fields that say which model to load, and how. */

/** @import { ModelOptions, Quant } from "ocellus" */
/** @import { Source } from "./types.js" */

import { catalog } from "./catalog.js";
import { find, make, write } from "./dom.js";
import { bytes, shortName } from "./format.js";

const list = find("model", HTMLSelectElement);
const address = find("address", HTMLInputElement);
const folder = find("folder", HTMLInputElement);
const quant = find("quant", HTMLSelectElement);

/** Where the last choice that loaded is kept. The token is not. */
const MEMORY = "ocellus-demo-choice";
const KEPT_FIELDS = ["processor", "quant", "context", "budget", "hub"];
/** A page of the hub, with or without its scheme: an id, and maybe a revision and a file. */
const HUB_PAGE = /^(?:https?:\/\/)?(?:www\.)?(?:huggingface|hf)\.co\/([^/?#]+\/[^/?#]+)(?:\/(?:tree|blob|resolve)\/([^/?#]+)(?:\/([^?#]+\.gguf))?)?/i;

/** @returns {{ model?: string, fields?: Record<string, string>, quants?: Record<string, string> }} */
function remembered() {
  try {
    return JSON.parse(localStorage.getItem(MEMORY) ?? "{}") ?? {};
  } catch {
    // The site may store nothing.
    return {};
  }
}

/**
 * Keeps the fields as they are for the next visit.
 * @param {string} model the name that the engine gives it, which has no secret of its URL
 * @returns {void}
 */
export function rememberChoice(model) {
  const values = KEPT_FIELDS.map((id) => [id, /** @type {HTMLInputElement} */ (find(id, HTMLElement)).value]);
  const fields = Object.fromEntries(values.filter(([, value = ""]) => !/[@?]/.test(value)));
  const before = remembered();
  const choice = list.value === "folder" ? before : { model, fields };
  try {
    localStorage.setItem(MEMORY, JSON.stringify({ ...choice, quants: { ...before.quants, [model]: quant.value } }));
  } catch {
    // Then the next visit starts from the default.
  }
}

/**
 * The cache holds a model's weights as they were last loaded.
 * @param {string} model
 * @returns {boolean} whether "Weights" is set as it was then
 */
export function hasLastWeights(model) {
  return (remembered().quants?.[model] ?? "auto") === quant.value;
}

/**
 * Sets the fields to a model that has been loaded before.
 * @param {string} model
 * @returns {void}
 */
export function choose(model) {
  const isListed = catalog.some(({ id }) => id === model);
  list.value = isListed ? model : "address";
  if (!isListed) address.value = model;
  quant.value = remembered().quants?.[model] ?? "auto";
  showFields();
}

/** @returns {void} */
export function offerModels() {
  /** @type {(checked: boolean) => HTMLOptionElement[]} */
  const offers = (checked) =>
    catalog.filter((offer) => offer.checked === checked).map(({ id }) => new Option(shortName(id), id));
  const own = [new Option("A Hugging Face id or URL…", "address"), new Option("A local folder…", "folder")];
  list.append(
    make("optgroup", { label: "Checked on real weights" }, ...offers(true)),
    make("optgroup", { label: "Supported, but not run on these weights" }, ...offers(false)),
    make("optgroup", { label: "Your own" }, ...own),
  );
  list.addEventListener("change", showFields);
  const { model, fields = {} } = remembered();
  for (const id of KEPT_FIELDS.filter((id) => fields[id])) Object.assign(find(id, HTMLElement), { value: fields[id] });
  if (model) choose(model);
  else showFields();
}

/** @returns {void} */
function showFields() {
  for (const field of [address, folder]) {
    // Disabled too, or the form would require it.
    find(`${field.id}-field`, HTMLElement).hidden = field.disabled = list.value !== field.id;
  }
  const offer = catalog.find(({ id }) => id === list.value);
  const trust = offer?.checked ? "Checked on real weights." : "Its family is checked, but these weights were not run.";
  const own = "A checkpoint of a supported family, as it was published.";
  write("model-note", offer ? `About ${bytes(offer.bytes)}, and ${bytes(offer.memory)} in memory. ${offer.note} ${trust}` : own);
}

/** @returns {Source} */
export function chosenSource() {
  if (list.value === "folder") return [...(folder.files ?? [])];
  if (list.value !== "address") return list.value;
  const [, id, revision = "main", file] = HUB_PAGE.exec(address.value.trim()) ?? [];
  if (!id) return address.value.trim();
  return `${id}${revision === "main" ? "" : `@${revision.replace(/%2F/gi, "/")}`}${file ? `:${file}` : ""}`;
}

/**
 * @param {(model: string) => boolean} isCached
 * @returns {string} the chosen model's short name, and its size if that is listed
 */
export function chosenName(isCached) {
  const source = chosenSource();
  const name = typeof source === "string" ? shortName(source) : source[0]?.webkitRelativePath.split("/")[0];
  const offer = catalog.find(({ id }) => id === source);
  if (typeof source === "string" && isCached(source)) return `${name} (cached)`;
  return offer ? `${name} (${bytes(offer.bytes)})` : name || "the model";
}

/** @returns {ModelOptions["device"]} */
export function chosenDevice() {
  return /** @type {ModelOptions["device"]} */ (find("processor", HTMLSelectElement).value || "auto");
}

/** @returns {number | undefined} iOS ends a page at about 1.5 GB, with no error to catch. An iPad calls itself a Mac. */
function usualBudget() {
  const { userAgent, maxTouchPoints } = navigator;
  return /iPhone|iPad/.test(userAgent) || (userAgent.includes("Macintosh") && maxTouchPoints > 1) ? 1e9 : undefined;
}

/** @returns {ModelOptions} */
export function chosenOptions() {
  /** @type {(id: string) => string | undefined} */
  const typed = (id) => find(id, HTMLInputElement).value.trim() || undefined;
  return {
    device: chosenDevice(),
    quant: /** @type {Quant} */ (quant.value),
    context: Number(typed("context")) || undefined,
    memoryBudget: Math.round(Number(typed("budget")) * 1e9) || usualBudget(),
    token: typed("token"),
    hubUrl: typed("hub"),
  };
}
