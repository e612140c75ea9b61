/** The one message above the composer. It can be dismissed, and goes by itself when the question changes. */

import { find, write } from "./dom.js";

const offerButton = find("notice-offer", HTMLButtonElement);

/**
 * @param {string} text "" takes the message away
 * @param {{ label: string, take: () => void }} [offer] a way out, as a button
 * @returns {void}
 */
export function showNotice(text, offer) {
  const hadFocus = find("notice", HTMLElement).contains(document.activeElement);
  write("chat-problem", text);
  offerButton.hidden = !offer;
  offerButton.textContent = offer?.label ?? "";
  offerButton.onclick = offer?.take ?? null;
  if (hadFocus && !text) find("question", HTMLElement).focus();
}

find("notice-dismiss", HTMLButtonElement).addEventListener("click", () => showNotice(""));
find("composer", HTMLFormElement).addEventListener("input", () => showNotice(""));
