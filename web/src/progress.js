/** A load's progress: bytes, speed and time left. */

/** @import { Progress } from "ocellus" */

import { announce, find, write } from "./dom.js";
import { bytes, duration } from "./format.js";

const STAGES = { config: "Reading configs", weights: "Loading weights", kernels: "Compiling kernels", ready: "Ready" };
/** Speed is the mean of this long, because ranges arrive in bursts. */
const WINDOW_MS = 10_000;

export class ProgressView {
  #element = find("progress", HTMLElement);
  /** @type {Progress} */
  #latest = { stage: "config", loaded: 0, cached: 0, total: 0 };
  /** @type {{ time: number, fetched: number }[]} */
  #samples = [];
  /** Drawing goes on without news, so that a stall shows. */
  #timer = setInterval(() => this.#draw(), 500);

  constructor() {
    this.#element.hidden = false;
    this.#draw();
    this.#element.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {Progress} progress
   * @returns {void}
   */
  update(progress) {
    if (progress.stage !== this.#latest.stage) announce(STAGES[progress.stage]);
    this.#latest = progress;
    this.#draw();
  }

  /** @returns {void} */
  close() {
    clearInterval(this.#timer);
    this.#element.hidden = true;
  }

  /** @returns {number | undefined} bytes fetched in a second, once that can be told */
  #speed() {
    const now = { time: performance.now(), fetched: this.#latest.loaded - this.#latest.cached };
    this.#samples = [...this.#samples.filter(({ time }) => now.time - time < WINDOW_MS), now];
    const [oldest = now] = this.#samples;
    const seconds = (now.time - oldest.time) / 1000;
    return now.fetched > 0 && seconds >= 1 ? (now.fetched - oldest.fetched) / seconds : undefined;
  }

  /** @returns {void} */
  #draw() {
    const { stage, loaded, cached, total } = this.#latest;
    const counting = stage === "weights" && total > 0;
    const bar = find("progress-bar", HTMLProgressElement);
    if (counting) bar.value = loaded / total;
    else bar.removeAttribute("value");

    const speed = counting ? this.#speed() : undefined;
    const source = speed === 0 ? "Waiting for data" : counting && cached > 0 ? "From the cache" : "";
    write("progress-stage", STAGES[stage]);
    write("progress-bytes", counting ? `${bytes(loaded)} of ${bytes(total)}` : "");
    write("progress-speed", speed ? `${bytes(speed)}/s` : source);
    write("progress-left", speed ? `${duration((total - loaded) / speed)} left` : "");
  }
}
