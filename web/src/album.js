/** A folder's photos with their vectors, and ranking them by a text's. */

/** @import { Embedder } from "./types.js" */

import { codeOf } from "./errors.js";
import { keepVector, recallVector } from "./vectors.js";

/** The photos in one request. A search waits for no more than that. */
const GROUP = 4;
/** Drawings are left out: opened from the results in a tab of its own, an SVG file would run its scripts in this origin. */
const ENDINGS = /\.(?:jpe?g|jpe|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf])$/i;
/** The errors that are a file's own. */
const FAULTS = ["invalid_image", "too_large"];

export class Album {
  /** @type {Map<File, Float32Array>} */
  vectors = new Map();
  /** @type {File[]} those that cannot be read */
  skipped = [];
  /** How many vectors the store had. */
  recalled = 0;
  /** Whether the store has taken every new one. */
  isKept = true;

  /** @param {File[]} files all in the folder */
  constructor(files) {
    // macOS leaves a file that starts with "._" beside each that it copies to a foreign disk.
    this.photos = files.filter(({ name }) => ENDINGS.test(name) && !name.startsWith("._"));
  }

  /**
   * Gets a vector for each photo that has none yet.
   * @param {Embedder} model
   * @param {AbortSignal} signal
   * @param {() => void} onProgress
   * @returns {Promise<void>}
   */
  async fill(model, signal, onProgress) {
    const missing = [];
    for (const photo of this.photos.filter((photo) => !this.vectors.has(photo) && !this.skipped.includes(photo))) {
      const vector = await recallVector(model.name, photo);
      signal.throwIfAborted();
      if (vector) this.vectors.set(photo, vector);
      else missing.push(photo);
      this.recalled += Number(Boolean(vector));
    }
    onProgress();
    for (let first = 0; first < missing.length; first += GROUP) {
      await this.#embed(model, missing.slice(first, first + GROUP), signal);
      onProgress();
    }
  }

  /**
   * If some photos fail together, each is tried alone.
   * @param {Embedder} model
   * @param {File[]} photos
   * @param {AbortSignal} signal
   * @returns {Promise<void>}
   */
  async #embed(model, photos, signal) {
    try {
      const vectors = await model.embed(photos, signal);
      for (const [index, photo] of photos.entries()) {
        const vector = Float32Array.from(vectors[index] ?? []);
        this.vectors.set(photo, vector);
        if (!(await keepVector(model.name, photo, vector))) this.isKept = false;
      }
    } catch (error) {
      if (!FAULTS.includes(codeOf(error))) throw error;
      if (photos.length === 1) this.skipped.push(...photos);
      else for (const photo of photos) await this.#embed(model, [photo], signal);
    }
  }

  /**
   * @param {number[]} query the vector of a text
   * @returns {{ photo: File, score: number }[]} the best first
   */
  rank(query) {
    /** @type {(vector: Float32Array) => number} */
    const dot = (vector) => vector.reduce((sum, value, at) => sum + value * (query[at] ?? 0), 0);
    return [...this.vectors].map(([photo, vector]) => ({ photo, score: dot(vector) })).sort((a, b) => b.score - a.score);
  }
}
