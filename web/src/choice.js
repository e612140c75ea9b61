/** The fields that say which model to load, and how. */

/** @import { ModelOptions, Quant } from "ocellus" */
/** @import { Source } from "./types.js" */

import { catalog } from "./catalog.js";
import { find, make, write } from "./dom.js";
import { bytes, shortName } from "./format.js";

const list = find("model", HTMLSelectElement);
const address = find("address", HTMLInputElement);
const folder = find("folder", HTMLInputElement);

/** @returns {void} */
export function offerModels() {
  /** @type {(checked: boolean) => HTMLOptionElement[]} */
  const offers = (checked) =>
    catalog.filter((offer) => Boolean(offer.checked) === checked).map(({ id }) => new Option(shortName(id), id));
  const own = [new Option("A Hugging Face id or URL…", "address"), new Option("A local folder…", "folder")];
  list.append(
    make("optgroup", { label: "Checked on real weights" }, ...offers(true)),
    make("optgroup", { label: "Supported, but not run on these weights" }, ...offers(false)),
    make("optgroup", { label: "Your own" }, ...own),
  );
  list.addEventListener("change", showFields);
  showFields();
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
  write("model-note", offer ? `About ${bytes(offer.bytes)}. ${offer.note} ${trust}` : own);
}

/** @returns {Source} */
export function chosenSource() {
  if (list.value === "folder") return [...(folder.files ?? [])];
  if (list.value !== "address") return list.value;
  // The address of a model's page on the hub stands for its id.
  return address.value.trim().replace(/^https:\/\/huggingface\.co\/([^/]+\/[^/?#]+)(?:\/tree\/main)?\/?$/, "$1");
}

/** @returns {string} the chosen model's short name, and its size if that is listed */
export function chosenName() {
  const source = chosenSource();
  const name = typeof source === "string" ? shortName(source) : source[0]?.webkitRelativePath.split("/")[0];
  const offer = catalog.find(({ id }) => id === source);
  return offer ? `${name} (${bytes(offer.bytes)})` : name || "the model";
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
    quant: /** @type {Quant} */ (find("quant", HTMLSelectElement).value),
    context: Number(typed("context")) || undefined,
    memoryBudget: Math.round(Number(typed("budget")) * 1e9) || usualBudget(),
    token: typed("token"),
    hubUrl: typed("hub"),
  };
}
