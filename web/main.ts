/** The demo page. Everything that a user or a model wrote is shown as text, never as HTML. */

import { createEngine, OcellusError } from "ocellus";
import type { ChatChunk, ContentPart, Engine, Message, Progress } from "ocellus";

function element<T extends HTMLElement>(id: string, kind: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page lacks #${id}`);
  return found;
}

const model = element("model", HTMLInputElement);
const loadButton = element("load", HTMLButtonElement);
const bar = element("progress", HTMLProgressElement);
const status = element("status", HTMLElement);
const problem = element("problem", HTMLElement);
const chat = element("chat", HTMLElement);
const controls = element("controls", HTMLFieldSetElement);
const pictures = element("pictures", HTMLInputElement);
const detail = element("detail", HTMLInputElement);
const question = element("question", HTMLInputElement);
const stopButton = element("stop", HTMLButtonElement);

let engine: Engine | undefined;
let messages: Message[] = [];

function megabytes(bytes: number): string {
  return `${(bytes / 1e6).toFixed(0)} MB`;
}

function showProgress({ stage, loaded, total }: Progress): void {
  bar.value = loaded / Math.max(total, 1);
  const weights = `Loading weights: ${megabytes(loaded)} of ${megabytes(total)}`;
  status.textContent = { config: "Reading configs", weights, kernels: "Compiling kernels", ready: "" }[stage];
}

async function load(): Promise<void> {
  await engine?.dispose();
  engine = undefined;
  messages = [];
  chat.replaceChildren();
  const warnings: string[] = [];
  bar.hidden = false;
  try {
    engine = await createEngine(model.value.trim(), { onProgress: showProgress, onWarning: (text) => warnings.push(text) });
  } finally {
    bar.hidden = true;
    status.textContent = "";
  }
  pictures.disabled = detail.disabled = !engine.info.vision;
  status.textContent = [`Ready, in ${megabytes(engine.info.memory.total)} of GPU memory`, ...warnings].join("; ");
}

function addTurn(role: string, ...content: (Node | string)[]): HTMLElement {
  const turn = Object.assign(document.createElement("li"), { className: role });
  turn.append(...content);
  chat.append(turn);
  return turn;
}

function statistics({ usage, timings }: ChatChunk): HTMLElement | string {
  if (!usage || !timings) return "";
  const wait = (timings.picture_ms + timings.prefill_ms) / 1000;
  const speed = (1000 * (usage.completion_tokens - 1)) / Math.max(timings.decode_ms, 1);
  const textContent = `First token after ${wait.toFixed(1)} s, then ${speed.toFixed(1)} tokens/s`;
  return Object.assign(document.createElement("small"), { textContent });
}

async function ask(): Promise<void> {
  if (!engine) return;
  const urls = [...(pictures.files ?? [])].map((file) => URL.createObjectURL(file));
  const content: ContentPart[] = urls.map((url) => ({
    type: "image_url",
    image_url: { url, detail: detail.checked ? "high" : "low" },
  }));
  content.push({ type: "text", text: question.value });
  const asked: Message[] = [...messages, { role: "user", content }];
  addTurn("user", ...urls.map((src) => Object.assign(new Image(), { src, alt: "Your picture" })), question.value);
  pictures.value = question.value = "";

  const [answer, stop] = [new Text(), new AbortController()];
  const turn = addTurn("assistant", answer);
  stopButton.onclick = () => stop.abort();
  stopButton.hidden = false;
  try {
    const request = { messages: asked, stream: true, stream_options: { include_usage: true } } as const;
    for await (const chunk of await engine.chat.completions.create(request, { signal: stop.signal })) {
      answer.data = (answer.data + (chunk.choices[0]?.delta.content ?? "")).trimStart();
      turn.append(statistics(chunk));
    }
  } finally {
    stopButton.hidden = true;
    if (answer.data) messages = [...asked, { role: "assistant", content: answer.data }];
    else turn.remove();
  }
}

/** Runs a form's job with the controls locked, and shows its failure. */
function onSubmit(id: string, job: () => Promise<void>): void {
  element(id, HTMLFormElement).onsubmit = async (event) => {
    event.preventDefault();
    problem.textContent = "";
    controls.disabled = loadButton.disabled = true;
    try {
      await job();
    } catch (error) {
      if (!(error instanceof OcellusError)) throw error;
      if (error.code !== "aborted") problem.textContent = error.message;
    } finally {
      loadButton.disabled = false;
      controls.disabled = !engine;
      question.focus();
    }
  };
}

onSubmit("loader", load);
onSubmit("asker", ask);
