/** One answer on the page, with its speed. */

/** @import { ChatChunk, Timings, Usage } from "ocellus" */

import { make } from "./dom.js";
import { counted } from "./format.js";

/** Tokens come in bursts, so a shorter time says nothing about their speed. */
const LEAST_MS_TO_ESTIMATE = 1000;

export class AnswerView {
  #text = new Text();
  #thought = new Text();
  #thoughts = make(
    "details",
    { className: "thoughts", hidden: true, open: true },
    make("summary", {}, "Thoughts"),
    make("p", { dir: "auto" }, this.#thought),
  );
  #statistics = make("p", { className: "note statistics" });
  #model = make("p", { className: "note model" });
  #footer = make("footer", {}, this.#model, this.#statistics);
  element = make(
    "li",
    { className: "assistant", ariaBusy: "true" },
    make("h2", { className: "unseen" }, "Answer"),
    this.#thoughts,
    make("p", { className: "text", dir: "auto" }, this.#text),
    this.#footer,
  );

  #askedAt = 0;
  /** @type {number[]} When each piece of text came. Most are one token. */
  #arrivals = [];
  /** @type {(Usage & { prompt_tokens_details?: { cached_tokens?: number } | null }) | undefined} */
  #usage;
  /** @type {Timings | undefined} */
  #timings;
  #ending = "";

  constructor() {
    this.#statistics.textContent = "Waiting for the model…";
  }

  /** @returns {string} */
  get text() {
    return this.#text.data;
  }

  /**
   * Starts the clock.
   * @param {string} model the name of the one that answers
   * @param {boolean} withPictures
   * @returns {void}
   */
  begin(model, withPictures) {
    this.#model.textContent = model;
    this.#askedAt = performance.now();
    this.#statistics.textContent = withPictures ? "Looking…" : "Reading…";
  }

  /**
   * @param {ChatChunk} chunk
   * @returns {void}
   */
  add({ choices: [choice], usage, timings, warnings = [] }) {
    this.#footer.before(...warnings.map((text) => make("p", { className: "note" }, `Note: ${text}.`)));
    const piece = choice?.delta.content;
    const thought = choice?.delta.reasoning_content;
    if (piece ?? thought) this.#arrivals.push(performance.now());
    if (thought) {
      this.#thoughts.hidden = false;
      this.#thought.appendData(thought);
    }
    if (piece) {
      // The thoughts fold away once the answer starts.
      if (!this.text) this.#thoughts.open = false;
      this.#text.appendData(this.text ? piece : piece.trimStart());
    }
    if (choice?.finish_reason === "length") this.#ending = "The context is full";
    this.#usage = usage ?? this.#usage;
    this.#timings = timings ?? this.#timings;
    if (this.#arrivals.length > 0) this.#drawStatistics();
  }

  /**
   * @param {string} ending why the answer is cut short, or ""
   * @param {() => void} showSight
   * @returns {void}
   */
  finish(ending, showSight) {
    this.#ending ||= ending || (this.text ? "" : "The model wrote nothing");
    this.#drawStatistics();
    this.element.ariaBusy = "false";
    this.#footer.append(make("button", { className: "quiet", onclick: showSight }, "What the model sees"));
  }

  /**
   * @param {HTMLElement} figure
   * @returns {void}
   */
  illustrate(figure) {
    this.#footer.before(figure);
  }

  /** @returns {string} by the engine's count once that has come, and until then by the pieces of text */
  #speed() {
    const elapsed = this.#timings?.decode_ms ?? (this.#arrivals.at(-1) ?? 0) - (this.#arrivals[0] ?? 0);
    const [first = 0] = this.#arrivals;
    // The rest of the first burst was made before the clock started.
    const steps = this.#usage ? this.#usage.completion_tokens - 1 : this.#arrivals.filter((time) => time - first > 5).length;
    if (steps < 1 || elapsed <= (this.#usage ? 0 : LEAST_MS_TO_ESTIMATE)) return "";
    return `${this.#usage ? "" : "about "}${((1000 * steps) / elapsed).toFixed(1)} tokens/s`;
  }

  /** @returns {void} */
  #drawStatistics() {
    const [first] = this.#arrivals;
    const reused = this.#usage?.prompt_tokens_details?.cached_tokens;
    const parts = [
      this.#ending,
      first && `First token in ${((first - this.#askedAt) / 1000).toFixed(1)} s`,
      this.#speed(),
      this.#usage && counted(this.#usage.completion_tokens, "token"),
      reused && `${counted(reused, "prompt token")} reused`,
    ];
    this.#statistics.textContent = parts.filter(Boolean).join(" · ");
  }
}
