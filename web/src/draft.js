/** The question being written, and its pictures. */

/** @import { Picture } from "./pictures.js" */

import { announce, find, make, write } from "./dom.js";
import { explain } from "./errors.js";
import { counted } from "./format.js";
import { imageOf, readPicture, release } from "./pictures.js";

/** @typedef {{ text: string, pictures: Picture[], detail: "low" | "high" }} Draft */

const question = find("question", HTMLTextAreaElement);

/** @type {Picture[]} */
let pictures = [];
/** Files are read one after another, so that they keep their order and a question can wait for them. */
let reading = Promise.resolve();

question.addEventListener("input", fitQuestion);

/** @returns {void} */
function fitQuestion() {
  question.style.height = "auto";
  question.style.height = `${question.scrollHeight}px`;
}

/** @returns {void} */
function drawPictures() {
  const items = pictures.map((picture) => {
    const button = make("button", { type: "button", ariaLabel: `Remove ${picture.name}` }, "×");
    button.addEventListener("click", () => {
      pictures = pictures.filter((other) => other !== picture);
      release(picture);
      drawPictures();
      question.focus();
    });
    return make("li", {}, imageOf(picture), button);
  });
  find("attachments", HTMLElement).replaceChildren(...items);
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
    write("chat-problem", problems.join("\n"));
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
  /** @type {Draft} */
  const draft = {
    text: text || "Describe this picture.",
    pictures,
    detail: find("detail", HTMLInputElement).checked ? "high" : "low",
  };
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
