/** The conversation: sending a question, streaming its answer, and stopping it. */

/** @import { ContentPart, Message } from "ocellus" */
/** @import { Draft } from "./draft.js" */
/** @import { Picture } from "./pictures.js" */
/** @import { Model, ModelProvider } from "./types.js" */

import { AnswerView } from "./answer.js";
import { drawBoxes } from "./boxes.js";
import { announce, find, ignoreSecondClick, make, write } from "./dom.js";
import { restoreDraft, takeDraft } from "./draft.js";
import { codeOf, explain } from "./errors.js";
import { imageOf, release } from "./pictures.js";
import { showSight } from "./sight.js";

const list = find("chat", HTMLElement);
const scroller = find("scroller", HTMLElement);
const question = find("question", HTMLTextAreaElement);
const sendButton = find("send", HTMLButtonElement);
const newButton = find("new-chat", HTMLButtonElement);

/** After these, a model answers no more. */
const FATAL = ["worker_failed", "invalid_api_key"];

/** @type {Message[]} */
let messages = [];
/** @type {Picture[]} */
let pictures = [];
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
 * @param {Draft} draft
 * @returns {Message}
 */
function messageOf({ text, pictures, detail }) {
  /** @type {ContentPart[]} */
  const parts = pictures.map(({ blob }) => ({ type: "image_url", image_url: { url: blob, detail } }));
  return { role: "user", content: [...parts, { type: "text", text }] };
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
  const request = { messages: [...messages, messageOf(draft)] };
  const [asked, answer] = [questionView(draft), new AnswerView()];
  write("chat-problem", "");
  list.append(asked, answer.element);
  draw();
  scroller.scrollTop = scroller.scrollHeight;

  /** @type {Model | undefined} */
  let model;
  let ending = "";
  try {
    model = await models.get(signal);
    answer.begin(draft.pictures.length > 0);
    for await (const chunk of await model.chat(request, signal)) answer.add(chunk);
  } catch (error) {
    const problem = signal.aborted ? "" : explain(error);
    ending = problem ? "Failed" : "Stopped";
    write("chat-problem", problem);
    if (FATAL.includes(codeOf(error))) models.discard();
  }

  if (!model || (ending && !answer.text)) {
    asked.remove();
    answer.element.remove();
    return restoreDraft(draft);
  }
  messages = [...request.messages, { role: "assistant", content: answer.text }];
  pictures.push(...draft.pictures);
  answer.finish(ending, () => void showSight((closed) => model.prompt(request, closed)));
  announce(ending ? `${ending}.` : answer.text);
  try {
    const figure = await drawBoxes(answer.text, model.info.family, pictures.at(-1));
    if (figure) answer.illustrate(figure);
  } catch (error) {
    write("chat-problem", explain(error));
  }
}

/** @returns {Promise<void>} */
async function startOver() {
  running?.stop.abort();
  await running?.done;
  pictures.forEach(release);
  [messages, pictures] = [[], []];
  list.replaceChildren();
  write("chat-problem", "");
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
  const form = find("composer", HTMLFormElement);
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
