/** The engine's messages are written for programmers. These say the same in terms of what is on the page. */

/** @import { Picture } from "./pictures.js" */

import { backend } from "./backend.js";
import { codeOf, explain } from "./errors.js";

const TOKEN = '"Access token" under Options';
const MEMORY = '"GPU memory" under Options';
const RETRY = "then load the model again. What has arrived is kept";

/** @type {[RegExp, string][]} Applied in this order. */
const PHRASES = [
  [/ at quant (?:q(\d)|none)/g, ""],
  [/set quant to q4|quantize to q4/g, 'set "Weights" to 4-bit'],
  [/Set quant to q4/g, 'Set "Weights" to 4-bit'],
  [/With `device: "auto"` and no tuning, the CPU is used/g, 'Or set "Run on" under Options to the CPU'],
  [/the memory budget is/g, `${MEMORY} allows`],
  [/([Rr]aise|Set) the (?:memory )?budget/g, `$1 ${MEMORY}`],
  [/the memory budget/g, MEMORY],
  [/A context of/g, 'A "Context" under Options of'],
  [/^context must be/g, '"Context" under Options must be'],
  [/the `token` option/g, TOKEN],
  [/give a valid `token`/g, `check ${TOKEN}`],
  [/^the access token has a character that no token has/g, `${TOKEN} has a character that no token has; paste it again`],
  [/^the hub's address/g, '"Hub mirror" under Options'],
  [/; create the engine again/g, "; send the question again, which loads the model anew"],
  [/(could not be fetched): .*\(429\).*/gs, `$1, since its host has had too many requests. Wait five minutes, ${RETRY}`],
  [/(could not be fetched): .*(?:unreachable|was cut|sent nothing).*/gs, `$1. Check the connection and the address, ${RETRY}`],
];

/**
 * @param {unknown} error or a message, about a model or its load
 * @returns {string}
 */
export function aboutModel(error) {
  if (codeOf(error) === "aborted") return "";
  const message = error instanceof Error ? error.message : String(error);
  // The options of a server are its command line's.
  return explain(backend.native ? message : PHRASES.reduce((text, [from, to]) => text.replace(from, to), message));
}

/**
 * @param {string} message about a picture, by its number in the whole conversation
 * @param {Picture[]} pictures
 * @returns {string}
 */
function aboutPicture(message, pictures) {
  const named = message.replace(/^picture (\d+)/, (whole, number) => {
    const picture = pictures[Number(number) - 1];
    return picture && !pictures.some(({ isVideo }) => isVideo) ? `"${picture.name}"` : whole;
  });
  return named.replace(/ is (?:a )?truncated.*/s, " is cut off or damaged. Remove it, and add a whole copy");
}

/**
 * @param {unknown} error of a question
 * @param {Picture[]} pictures all that were sent with it
 * @returns {string}
 */
export function aboutAnswer(error, pictures) {
  const code = codeOf(error);
  if (code === "busy") return "The server is busy with other questions. Wait a moment, and send yours again.";
  if (code === "invalid_api_key") return "The server needs its API key. Enter it under Model, and send your question again.";
  if (code === "context_length_exceeded") {
    const room = backend.native ? "start the server with a larger --context" : 'load the model with a larger "Context" under Options';
    const less = pictures.length > 0 ? 'Shorten it, send fewer pictures or untick "Full detail"' : "Shorten it";
    return `This question is too long for the model's context. ${less}, or ${room}.`;
  }
  const isOfPicture = error instanceof Error && /^picture \d/.test(error.message);
  return isOfPicture ? explain(aboutPicture(error.message, pictures)) : aboutModel(error);
}
