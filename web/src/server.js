/** The panel under `ocellus serve`, whose model is loaded already. It asks for the API key if there is one. */

/** @import { Model, ModelProvider } from "./types.js" */

import { backend } from "./backend.js";
import { find, write } from "./dom.js";
import { codeOf } from "./errors.js";
import { shortName } from "./format.js";
import { showNotice } from "./notice.js";
import { clearPanel, showFacts, showProblem, showState, unfoldPanel } from "./panel.js";
import { showStored } from "./stored.js";

const form = find("key-form", HTMLFormElement);
const key = find("key", HTMLInputElement);

/**
 * Asks the server what it runs, which may be another model each time. While that loads, it waits.
 * @param {AbortSignal} [signal]
 * @returns {Promise<Model>}
 */
async function connect(signal) {
  if (find("state", HTMLElement).dataset.state !== "ready") showState("loading", "Waiting for the server's model");
  try {
    const model = await backend.load("", { token: key.value.trim(), signal });
    clearPanel();
    showState("ready", shortName(model.info.model));
    showFacts(model.info, { Name: model.info.model });
    if (!form.hidden) {
      showNotice("");
      unfoldPanel(false);
      find("question", HTMLElement).focus();
    }
    form.hidden = true;
    void showStored();
    return model;
  } catch (error) {
    if (signal?.aborted) throw error;
    clearPanel();
    showState("empty", "Not connected");
    if (codeOf(error) === "invalid_api_key") askForKey();
    // The chat shows why its own question failed.
    else if (!signal) showProblem(error);
    throw error;
  }
}

/** @returns {void} */
function askForKey() {
  form.hidden = false;
  unfoldPanel(true);
  if (key.value) showProblem("the server refused that key; check it, and connect again");
  key.focus();
  key.select();
}

/** @returns {ModelProvider} */
export function startServerPanel() {
  write("promise", "The model runs on the machine that serves this page. Your pictures go nowhere else.");
  // The panel has shown a failure by then.
  const tryToConnect = () => void connect().catch(() => undefined);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    tryToConnect();
  });
  tryToConnect();
  return { get: connect, discard: () => undefined };
}
