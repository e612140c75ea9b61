/** What the header and the panel say about a model, on either backend. */

/** @import { Inspection } from "ocellus" */

import { find, make, write } from "./dom.js";
import { bytes, counted, parameters } from "./format.js";
import { aboutModel } from "./wording.js";

const toggle = find("toggle-panel", HTMLButtonElement);
const warnings = find("warnings", HTMLElement);
const WEIGHTS = { auto: "automatic", none: "as published", q8: "8-bit", q4: "4-bit" };

toggle.addEventListener("click", () => unfoldPanel(toggle.getAttribute("aria-expanded") === "false"));

/**
 * On a wide screen the panel shows either way.
 * @param {boolean} open
 * @returns {void}
 */
export function unfoldPanel(open) {
  const hadFocus = find("panel", HTMLElement).contains(document.activeElement);
  toggle.setAttribute("aria-expanded", String(open));
  if (!open && hadFocus) toggle.focus();
}

/**
 * @param {"empty" | "loading" | "ready"} state
 * @param {string} text for the header
 * @param {string} [hint] for the composer
 * @returns {void}
 */
export function showState(state, text, hint = "Drop or paste pictures anywhere. Small models make mistakes.") {
  find("state", HTMLElement).dataset.state = state;
  write("state", text);
  write("hint", hint);
}

/**
 * @param {Inspection} info
 * @returns {string}
 */
function adapterName({ adapter }) {
  if (!adapter) return "None found";
  if (adapter.threads) return `The CPU, with ${counted(adapter.threads, "thread")}`;
  return adapter.software ? "A GPU in software" : adapter.name;
}

/**
 * @param {Inspection} [info]
 * @param {Record<string, string>} [first] rows to put before those that every model has
 * @returns {void}
 */
export function showFacts(info, first = {}) {
  const rows = info && {
    ...first,
    [info.device === "cpu" ? "Memory" : "GPU memory"]: bytes(info.memory.total),
    Family: `${info.family}${info.vision ? "" : ", text only"}`,
    Weights: `${parameters(info.parameters)}, ${WEIGHTS[info.quant]}`,
    Context: counted(info.context, "token"),
    Adapter: adapterName(info),
  };
  find("facts", HTMLElement).replaceChildren(
    ...Object.entries(rows ?? {}).map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))),
  );
}

/**
 * @param {unknown} error or a message
 * @returns {void}
 */
export function showProblem(error) {
  const text = aboutModel(error);
  write("model-problem", text);
  if (!text) return;
  unfoldPanel(true);
  if (text.includes("under Options")) find("options", HTMLDetailsElement).open = true;
  find("model-problem", HTMLElement).scrollIntoView({ block: "nearest" });
}

/**
 * @param {string} message
 * @returns {void}
 */
export function showWarning(message) {
  warnings.append(make("li", {}, aboutModel(message)));
}

/** @returns {void} */
export function clearPanel() {
  showFacts();
  write("model-problem", "");
  warnings.replaceChildren();
}
