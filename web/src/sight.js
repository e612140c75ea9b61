/** "What the model sees": each picture's tiles, and the exact prompt. */

/** @import { PromptReport } from "ocellus" */
/** @import { Picture } from "./pictures.js" */

import { find, make } from "./dom.js";
import { counted } from "./format.js";
import { aboutAnswer } from "./wording.js";

const dialog = find("sight", HTMLDialogElement);
const body = find("sight-body", HTMLElement);

/**
 * @param {(signal: AbortSignal) => Promise<PromptReport>} getReport
 * @param {Picture[]} sent the pictures of its request
 * @returns {Promise<void>}
 */
export async function showSight(getReport, sent) {
  const closed = new AbortController();
  dialog.addEventListener("close", () => closed.abort(), { once: true });
  body.replaceChildren(make("p", { className: "note", role: "status" }, "Preparing…"));
  dialog.showModal();
  try {
    const { pictures, text, ids } = await getReport(closed.signal);
    const prompt = section("Prompt", counted(ids.length, "token"), make("pre", { className: "text" }, ...folded(text)));
    // A video becomes several pictures, so then the files' names do not line up with them.
    const names = sent.some(({ isVideo }) => isVideo) ? [] : sent.map(({ name }) => name);
    body.replaceChildren(...pictures.map((picture, index) => pictureSection(picture, names[index] ?? `Picture ${index + 1}`)), prompt);
  } catch (error) {
    if (closed.signal.aborted) return;
    const reason = aboutAnswer(error, sent) || "The model was unloaded meanwhile. Close this, and open it again.";
    body.replaceChildren(make("p", { className: "problem", role: "alert" }, reason));
  }
}

/**
 * @param {string} title
 * @param {string} note
 * @param {HTMLElement} content
 * @returns {HTMLElement}
 */
function section(title, note, content) {
  return make("section", {}, make("div", {}, make("h3", {}, title), make("p", { className: "note" }, note)), content);
}

/**
 * @param {PromptReport["pictures"][number]} picture
 * @param {string} name
 * @returns {HTMLElement}
 */
function pictureSection({ width, height, tokens, tiles }, name) {
  const items = tiles.map((tile, at) => {
    const src = URL.createObjectURL(new Blob(tile.png ? [tile.png] : [], { type: "image/png" }));
    const image = make("img", { src, alt: `Tile ${at + 1}`, onload: () => URL.revokeObjectURL(src) });
    return make("li", {}, image, make("span", { className: "note" }, `${tile.width} × ${tile.height}`));
  });
  const note = `${width} × ${height} pixels became ${counted(tiles.length, "tile")} and ${counted(tokens, "token")}`;
  return section(name, note, make("ol", { className: "tiles" }, ...items));
}

/**
 * A prompt in which each run of one tag, as a picture's slots are, shows as the tag and a count.
 * @param {string} text
 * @returns {(Node | string)[]}
 */
function folded(text) {
  const pieces = [];
  let end = 0;
  for (const { 0: run, 1: tag = "", index } of text.matchAll(/(<[^<>\s]{1,40}>)\1{3,}/g)) {
    pieces.push(text.slice(end, index), make("mark", {}, `${tag} × ${run.length / tag.length}`));
    end = index + run.length;
  }
  return [...pieces, text.slice(end)];
}
