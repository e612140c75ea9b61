/** The panel under `ocellus serve`, whose model is loaded already. It asks for the API key if there is one. */

/** @import { Model, ModelProvider } from "./types.js" */

import { backend } from "./backend.js";
import { find, write } from "./dom.js";
import { aborted, codeOf } from "./errors.js";
import { shortName } from "./format.js";
import { clearPanel, showFacts, showProblem, showState, unfoldPanel } from "./panel.js";
import { showStored } from "./stored.js";

const form = find("key-form", HTMLFormElement);
const key = find("key", HTMLInputElement);

/** @type {Promise<Model | undefined> | undefined} */
let connection;

/** @returns {Promise<Model | undefined>} */
async function connect() {
  clearPanel();
  showState("loading", "Connecting");
  try {
    const model = await backend.load("", { token: key.value.trim() });
    showState("ready", shortName(model.info.model));
    showFacts(model.info, { Name: model.info.model });
    if (!form.hidden) find("question", HTMLElement).focus();
    form.hidden = true;
    unfoldPanel(false);
    void showStored();
    return model;
  } catch (error) {
    connection = undefined;
    showState("empty", "Not connected");
    if (codeOf(error) === "invalid_api_key") askForKey();
    else showProblem(error);
    return undefined;
  }
}

/** @returns {void} */
function askForKey() {
  form.hidden = false;
  unfoldPanel(true);
  if (key.value) showProblem("the server refused that key");
  key.focus();
  key.select();
}

/** @returns {ModelProvider} */
export function startServerPanel() {
  write("promise", "The model runs on the GPU of the machine that serves this page. Your pictures go nowhere else.");
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    connection = connect();
  });
  connection = connect();
  return {
    async get() {
      const model = await (connection ??= connect());
      if (!model) throw aborted();
      return model;
    },
    discard() {
      connection = connect();
    },
  };
}
