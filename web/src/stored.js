/** The list of cached models. */

import { backend } from "./backend.js";
import { announce, find, make, write } from "./dom.js";
import { explain } from "./errors.js";
import { bytes } from "./format.js";

const PLACE = backend.native ? "on the server's disk" : "in this browser";

/** Counts listings, so that a slow one cannot overwrite a later one. */
let listings = 0;

/** @returns {Promise<void>} */
export async function showStored() {
  const listing = ++listings;
  try {
    const models = await backend.listCache();
    if (listing !== listings) return;
    find("stored", HTMLElement).replaceChildren(...models.map(row));
    write("stored-note", `${models.length > 0 ? "These" : "None yet. Models"} are kept ${PLACE}, for the next load.`);
  } catch (error) {
    write("stored-note", explain(error));
  }
  find("storage", HTMLElement).hidden = false;
}

/**
 * @param {import("ocellus").CachedModel} entry
 * @returns {HTMLElement}
 */
function row({ model, bytes: size }) {
  const button = make("button", { type: "button", className: "quiet", ariaLabel: `Delete ${model}` }, "Delete");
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
  return make("li", {}, make("div", {}, make("p", {}, model), make("p", { className: "note" }, bytes(size))), button);
}
