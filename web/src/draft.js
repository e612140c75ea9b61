/** The question being written, and its pictures. */

/** @import { Picture } from "./pictures.js" */

import { announce, find, make } from "./dom.js";
import { explain } from "./errors.js";
import { counted } from "./format.js";
import { showNotice } from "./notice.js";
import { imageOf, readPicture, release } from "./pictures.js";

/** @typedef {{ text: string, pictures: Picture[] }} Draft */

const question = find("question", HTMLTextAreaElement);

/** @type {Picture[]} */
let pictures = [];
/** Files are read one after another, so that they keep their order and a question can wait for them. */
let reading = Promise.resolve();
/** @type {Map<Picture, HTMLElement>} The pictures that are drawn. */
const thumbnails = new Map();

question.addEventListener("input", fitQuestion);

/** @returns {void} */
function fitQuestion() {
  question.style.height = "auto";
  question.style.height = `${question.scrollHeight}px`;
}

/**
 * @param {Picture} picture
 * @returns {HTMLElement}
 */
function thumbnail(picture) {
  const button = make("button", { type: "button", ariaLabel: `Remove ${picture.name}` }, "×");
  button.addEventListener("click", () => {
    pictures = pictures.filter((other) => other !== picture);
    release(picture);
    drawPictures();
    showNotice("");
    question.focus();
  });
  return make("li", {}, imageOf(picture), button);
}

/**
 * Leaves alone the thumbnails that stay, since one of their buttons may have the focus.
 * @returns {void}
 */
function drawPictures() {
  const list = find("attachments", HTMLElement);
  for (const [picture, item] of thumbnails) {
    if (!pictures.includes(picture) && thumbnails.delete(picture)) item.remove();
  }
  for (const [index, picture] of pictures.entries()) {
    if (!thumbnails.has(picture)) thumbnails.set(picture, list.insertBefore(thumbnail(picture), list.children[index] ?? null));
  }
}

/**
 * Adds those files that are pictures, and names the others.
 * @param {(File | Promise<File>)[]} files
 * @returns {void}
 */
export function attach(files) {
  const outcomes = Promise.allSettled(files.map(async (file) => readPicture(await file)));
  reading = reading.then(async () => {
    const problems = [];
    for (const outcome of await outcomes) {
      if (outcome.status === "fulfilled") pictures.push(outcome.value);
      else problems.push(explain(outcome.reason));
    }
    const others = problems.length > 1 ? ` ${counted(problems.length - 1, "more file")} could not be added.` : "";
    showNotice((problems[0] ?? "") + others);
    announce(`${counted(pictures.length, "picture")} to send.`);
    drawPictures();
  });
}

/**
 * Fills in a question, unless the user has written one.
 * @param {string} text
 * @returns {void}
 */
export function suggest(text) {
  if (!question.value.trim() || question.value === question.dataset.suggestion) {
    question.value = question.dataset.suggestion = text;
  }
  fitQuestion();
  question.focus();
}

/** @returns {Promise<Draft | undefined>} the draft, which it clears; nothing if that is empty */
export async function takeDraft() {
  await reading;
  const text = question.value.trim();
  if (!text && pictures.length === 0) return undefined;
  const draft = { text: text || `Describe this ${pictures.at(-1)?.isVideo ? "video" : "picture"}.`, pictures };
  pictures = [];
  question.value = "";
  drawPictures();
  fitQuestion();
  return draft;
}

/**
 * Puts back a question that got no answer, before whatever has been written since.
 * @param {Draft} draft
 * @returns {void}
 */
export function restoreDraft(draft) {
  pictures = [...draft.pictures, ...pictures];
  question.value = [draft.text, question.value].filter(Boolean).join("\n");
  drawPictures();
  fitQuestion();
}
