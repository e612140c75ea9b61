/** The conversation: sending a question, streaming its answer, and stopping it. */

/** @import { ContentPart, Message } from "ocellus" */
/** @import { Draft } from "./draft.js" */
/** @import { Model, ModelProvider } from "./types.js" */

import { AnswerView } from "./answer.js";
import { drawBoxes } from "./boxes.js";
import { announce, find, ignoreSecondClick, make } from "./dom.js";
import { restoreDraft, takeDraft } from "./draft.js";
import { codeOf } from "./errors.js";
import { shortName } from "./format.js";
import { showNotice } from "./notice.js";
import { imageOf, release } from "./pictures.js";
import { showSight } from "./sight.js";
import { aboutAnswer } from "./wording.js";

const form = find("composer", HTMLFormElement);
const list = find("chat", HTMLElement);
const scroller = find("scroller", HTMLElement);
const question = find("question", HTMLTextAreaElement);
const sendButton = find("send", HTMLButtonElement);
const newButton = find("new-chat", HTMLButtonElement);

/** After these, a model answers no more. */
const FATAL = ["worker_failed", "invalid_api_key"];

/** @type {{ asked: Draft, answer: string }[]} */
let turns = [];
/** @type {{ stop: AbortController, done: Promise<void> } | undefined} */
let running;

/** @returns {void} */
function draw() {
  const started = list.childElementCount > 0;
  find("welcome", HTMLElement).hidden = started;
  newButton.hidden = !started;
  sendButton.textContent = running ? "Stop" : "Send";
}

/**
 * Full detail holds for every picture of the chat, so that ticking it lets the model look again.
 * @param {Draft} draft
 * @returns {Message}
 */
function messageOf({ text, pictures }) {
  const detail = find("detail", HTMLInputElement).checked ? "high" : "low";
  /** @type {ContentPart[]} */
  const parts = pictures.map(({ blob, isVideo }) =>
    isVideo ? { type: "video", video: blob, detail } : { type: "image_url", image_url: { url: blob, detail } },
  );
  return { role: "user", content: [...parts, { type: "text", text }] };
}

/**
 * Says why a question got no answer. Where the chat before it is to blame, it offers to leave that behind.
 * @param {unknown} error
 * @param {Draft} draft
 * @param {Model | undefined} model
 * @returns {void}
 */
function showFailure(error, draft, model) {
  const earlier = turns.flatMap(({ asked }) => asked.pictures);
  const offer = { label: "Ask in a new chat", take: () => void startOver().then(() => form.requestSubmit()) };
  const code = codeOf(error);
  const isBlind = model && !model.info.vision && code === "invalid_request";
  if (isBlind && draft.pictures.length > 0) {
    showNotice(`${shortName(model.info.model)} reads only text. Remove the pictures, or use a model that sees them.`);
  } else if (isBlind && earlier.length > 0) {
    showNotice(`${shortName(model.info.model)} reads only text, and this chat has pictures.`, offer);
  } else if (turns.length > 0 && code === "context_length_exceeded") {
    showNotice("This chat is too long for the model's context.", offer);
  } else {
    const isOverfull = code === "too_large" && earlier.length > 0 && !/^picture /.test(/** @type {Error} */ (error).message);
    showNotice(aboutAnswer(error, [...earlier, ...draft.pictures]), isOverfull ? offer : undefined);
  }
}

/**
 * @param {Draft} draft
 * @returns {HTMLElement}
 */
function questionView({ text, pictures }) {
  return make(
    "li",
    { className: "user" },
    make("h2", { className: "unseen" }, "You"),
    make("div", { className: "pictures", hidden: pictures.length === 0 }, ...pictures.map(imageOf)),
    make("p", { className: "text", dir: "auto" }, text),
  );
}

/**
 * @param {ModelProvider} models
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
async function ask(models, signal) {
  const draft = await takeDraft();
  if (!draft) return question.focus();
  /** @type {Message[]} */
  const history = turns.flatMap(({ asked, answer }) => [messageOf(asked), { role: "assistant", content: answer }]);
  const request = { messages: [...history, messageOf(draft)] };
  const [asked, answer] = [questionView(draft), new AnswerView()];
  showNotice("");
  list.append(asked, answer.element);
  draw();
  scroller.scrollTop = scroller.scrollHeight;

  /** @type {Model | undefined} */
  let model;
  let ending = "";
  try {
    model = await models.get(signal);
    answer.begin(shortName(model.info.model), draft.pictures.length > 0);
    for await (const chunk of model.chat(request, signal)) answer.add(chunk);
  } catch (error) {
    ending = signal.aborted || codeOf(error) === "aborted" ? "Stopped" : "Failed";
    if (ending === "Failed") showFailure(error, draft, model);
    if (FATAL.includes(codeOf(error))) models.discard();
  }

  if (!model || (ending && !answer.text)) {
    asked.remove();
    answer.element.remove();
    return restoreDraft(draft);
  }
  turns.push({ asked: draft, answer: answer.text });
  const pictures = turns.flatMap(({ asked }) => asked.pictures);
  answer.finish(ending, () => void showSight((closed) => model.prompt(request, closed), pictures));
  announce(ending ? `${ending}.` : answer.text);
  try {
    const figure = await drawBoxes(answer.text, model.info.family, pictures.at(-1), () => model.prompt(request, new AbortController().signal));
    if (figure) answer.illustrate(figure);
  } catch (error) {
    showNotice(aboutAnswer(error, pictures));
  }
}

/** @returns {Promise<void>} */
async function startOver() {
  running?.stop.abort();
  await running?.done;
  turns.flatMap(({ asked }) => asked.pictures).forEach(release);
  turns = [];
  list.replaceChildren();
  showNotice("");
  draw();
  question.focus();
}

/**
 * Keeps the end of the conversation in view as it grows, unless the reader has scrolled away from it.
 * @returns {void}
 */
function followTheEnd() {
  let end = 0;
  const observer = new ResizeObserver(() => {
    const wasAtEnd = scroller.scrollTop >= end - 48;
    end = scroller.scrollHeight - scroller.clientHeight;
    if (wasAtEnd && list.childElementCount > 0) scroller.scrollTop = end;
  });
  observer.observe(list);
  observer.observe(scroller);
}

/**
 * @param {ModelProvider} models
 * @returns {void}
 */
export function startChat(models) {
  ignoreSecondClick(sendButton);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (running) return running.stop.abort();
    const stop = new AbortController();
    const done = ask(models, stop.signal).finally(() => {
      running = undefined;
      draw();
    });
    running = { stop, done };
  });
  question.addEventListener("keydown", (event) => {
    // Safari ends a composition before it reports the Enter that did so; only the key code tells.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    if (!running) form.requestSubmit();
  });
  document.addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Escape" && !isComposing && !document.querySelector("dialog[open]")) running?.stop.abort();
  });
  newButton.addEventListener("click", startOver);
  followTheEnd();
}
