/** The list of cached models. */

/** @import { CachedModel } from "ocellus" */

import { backend } from "./backend.js";
import { announce, find, make, write } from "./dom.js";
import { explain } from "./errors.js";
import { bytes } from "./format.js";

const PLACE = backend.native ? "on the server's disk" : "in this browser";

/** Counts listings, so that a slow one cannot overwrite a later one. */
let listings = 0;
/** @type {CachedModel[]} */
let models = [];
/** @typedef {{ load: (model: string) => void, changed: () => void }} Picker */
/** @type {Picker | undefined} */
let picker;

/**
 * Gives each row a button that loads its model.
 * @param {Picker} listeners
 * @returns {void}
 */
export function connectPicker(listeners) {
  picker = listeners;
}

/**
 * @param {string} name
 * @returns {boolean} whether the last listing has all of this model
 */
export function isWhole(name) {
  return models.some(({ model, whole }) => model === name && whole);
}

/** @returns {Promise<void>} */
export async function showStored() {
  const listing = ++listings;
  try {
    const listed = await backend.listCache();
    if (listing !== listings) return;
    models = listed;
    picker?.changed();
    find("stored", HTMLElement).replaceChildren(...models.map(row));
    write("stored-note", `${models.length > 0 ? "These" : "None yet. Models"} are kept ${PLACE}, for the next load.`);
  } catch (error) {
    write("stored-note", explain(error));
  }
  find("storage", HTMLElement).hidden = false;
}

/**
 * @param {CachedModel} entry
 * @returns {HTMLElement}
 */
function row({ model, bytes: size, whole }) {
  const button = make("button", { type: "button", className: "quiet delete", ariaLabel: `Delete ${model}` }, "Delete");
  button.addEventListener("click", async () => {
    if (!confirm(`Delete ${model} (${bytes(size)}) from the cache?`)) return;
    find("stored-title", HTMLElement).focus();
    button.disabled = true;
    try {
      await backend.removeFromCache(model);
      announce(`Deleted ${model}.`);
      await showStored();
    } catch (error) {
      button.disabled = false;
      write("stored-note", explain(error));
      announce(explain(error));
    }
  });
  const note = make("p", { className: "note" }, `${bytes(size)}${whole ? "" : ", only a part"}`);
  const load = make("button", { type: "button", className: "quiet", ariaLabel: `Load ${model}` }, "Load");
  load.addEventListener("click", () => picker?.load(model));
  // A folder has to be picked again.
  const canLoad = picker && !/^(?:local|unnamed):/.test(model);
  return make("li", {}, make("div", {}, make("p", {}, model), note), ...(canLoad ? [load] : []), button);
}
