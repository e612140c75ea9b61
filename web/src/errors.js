/** Reading a failure of either backend. */

/**
 * @param {unknown} error
 * @returns {string} its code in docs/errors.md, or ""
 */
export function codeOf(error) {
  if (!(error instanceof Error)) return "";
  if (error.name === "AbortError") return "aborted";
  return "code" in error && typeof error.code === "string" ? error.code : "";
}

/**
 * @param {unknown} error or a message
 * @returns {string} a sentence; "" for an abort, which is no failure
 */
export function explain(error) {
  if (codeOf(error) === "aborted") return "";
  const message = error instanceof Error ? error.message : String(error);
  // A message may start with the name of a model, a file or a field, which keeps its case.
  return message.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()).replace(/(?<![.?!])$/, ".");
}

/** @returns {Error} */
export function aborted() {
  return new DOMException("stopped", "AbortError");
}
