/** Pictures to try, each with a question. samples/CREDITS says whose they are. */

import { find, make } from "./dom.js";
import { attach, suggest } from "./draft.js";

const SAMPLES = [
  { file: "cat.jpg", name: "A cat", question: "What animal is this?" },
  { file: "astronaut.jpg", name: "An astronaut", question: "Describe this photo in one sentence." },
  { file: "sign.png", name: "A sign", question: "What does the sign say?" },
  { file: "receipt.png", name: "A receipt", question: "What is the total on this receipt?" },
];

/**
 * @param {string} url
 * @param {string} name
 * @returns {Promise<File>}
 */
async function download(url, name) {
  const response = await fetch(url).catch(() => undefined);
  if (!response?.ok) throw new Error("the sample could not be fetched; check the connection");
  return new File([await response.blob()], name);
}

/** @returns {void} */
export function showSamples() {
  for (const { file, name, question } of SAMPLES) {
    const src = `samples/${file}`;
    const button = make("button", {}, make("img", { src, alt: `${name}:` }), make("span", {}, question));
    button.addEventListener("click", ({ detail: clicks }) => {
      if (clicks > 1) return;
      attach([download(src, name)]);
      suggest(question);
    });
    find("samples", HTMLElement).append(make("li", {}, button));
  }
}
