/** The Search view: the photos of a picked folder, found by a text. */

/** @import { Embedder } from "./types.js" */

import { Album } from "./album.js";
import { backend } from "./backend.js";
import { chosenOptions } from "./choice.js";
import { find, make, write } from "./dom.js";
import { explain } from "./errors.js";
import { bytes, duration } from "./format.js";
import { forgetVectors } from "./vectors.js";

const SHOWN = 24;

const dialog = find("search", HTMLDialogElement);
const modelField = find("search-model", HTMLInputElement);
const folder = find("search-folder", HTMLInputElement);
const text = find("search-text", HTMLInputElement);
const bar = find("search-progress", HTMLProgressElement);
const results = find("search-results", HTMLOListElement);

let album = new Album([]);
/** @type {{ stop: AbortController, model: Promise<Embedder> } | undefined} */
let session;
/** Stops the reading of a folder. */
let reading = new AbortController();
/** Stops a search. */
let searching = new AbortController();

/**
 * @param {string} status
 * @param {number} [share] of the work that is done, if some is going on
 * @returns {void}
 */
function showStatus(status, share) {
  write("search-status", status);
  bar.hidden = share === undefined;
  bar.value = share ?? 0;
}

/** @returns {Promise<Embedder>} the model, which is loaded on first use */
function embedder() {
  if (session) return session.model;
  const stop = new AbortController();
  showStatus("Loading the model", 0);
  const model = backend.loadEmbedder(modelField.value.trim(), {
    ...chosenOptions(),
    signal: stop.signal,
    onProgress: ({ loaded, total }) => total > 0 && showStatus(`Loading the model: ${bytes(loaded)} of ${bytes(total)}`, loaded / total),
  });
  session = { stop, model };
  model.catch(() => session?.model === model && (session = undefined));
  return model;
}

/** @returns {void} */
function unload() {
  for (const work of [reading, searching, session?.stop]) work?.abort();
  // A model that has not loaded holds nothing.
  session?.model.then((model) => model.dispose()).catch(() => undefined);
  session = undefined;
}

/** @returns {string} */
function summary() {
  const { photos, vectors, skipped, recalled, isKept } = album;
  const notes = [`${vectors.size} of ${photos.length} photos can be searched.`];
  if (recalled > 0) notes.push(`${recalled} were known already.`);
  if (skipped.length > 0) notes.push(`${skipped.length} cannot be read, such as "${skipped[0]?.name}".`);
  if (!isKept) notes.push("This browser keeps no vectors, so the next visit reads the photos again.");
  return notes.join(" ");
}

/** @returns {Promise<void>} */
async function readFolder() {
  reading.abort();
  const { signal } = (reading = new AbortController());
  write("search-problem", "");
  if (album.photos.length === 0) return showStatus(folder.files?.length ? "That folder has no photos." : "");
  try {
    const model = await embedder();
    /** @type {{ time: number, done: number } | undefined} */
    let start;
    await album.fill(model, signal, () => {
      const [done, all] = [album.vectors.size + album.skipped.length, album.photos.length];
      start ??= { time: performance.now(), done };
      const pace = (performance.now() - start.time) / 1000 / (done - start.done);
      showStatus(`Reading photo ${done} of ${all}${done > start.done ? `, ${duration(pace * (all - done))} left` : ""}`, done / all);
    });
    showStatus(summary());
    await search();
  } catch (error) {
    if (signal.aborted) return;
    showStatus(summary());
    write("search-problem", explain(error));
  }
}

/**
 * @param {{ photo: File, score: number }[]} found
 * @returns {void}
 */
function showResults(found) {
  for (const image of results.querySelectorAll("img")) URL.revokeObjectURL(image.src);
  const items = found.map(({ photo, score }) => {
    const name = photo.webkitRelativePath.replace(/^[^/]*\//, "") || photo.name;
    const image = make("img", { src: URL.createObjectURL(photo), alt: "", loading: "lazy", onerror: () => image.removeAttribute("src") });
    return make("li", {}, image, make("span", { title: name }, name), make("small", {}, score.toFixed(3)));
  });
  results.replaceChildren(...items);
}

/** @returns {Promise<void>} */
async function search() {
  searching.abort();
  const { signal } = (searching = new AbortController());
  if (!text.value.trim()) return showResults([]);
  if (album.photos.length === 0) return write("search-problem", "Choose a folder with photos first.");
  try {
    const [query = []] = await (await embedder()).embed([text.value], signal);
    if (!signal.aborted) showResults(album.rank(query).slice(0, SHOWN));
  } catch (error) {
    if (!signal.aborted) write("search-problem", explain(error));
  }
}

/** @returns {void} */
function startAgain() {
  album = new Album([...(folder.files ?? [])]);
  showResults([]);
  void readFolder();
}

/** @returns {Promise<void>} */
async function open() {
  dialog.showModal();
  const names = await backend.embeddingModels().catch(() => []);
  find("search-models", HTMLDataListElement).replaceChildren(...names.map((name) => new Option(name)));
  modelField.value ||= names[0] ?? "";
  void readFolder();
}

/** @returns {void} */
export function startSearch() {
  find("open-search", HTMLButtonElement).addEventListener("click", () => void open());
  dialog.addEventListener("close", unload);
  folder.addEventListener("change", startAgain);
  modelField.addEventListener("change", () => {
    unload();
    startAgain();
  });
  find("search-form", HTMLFormElement).addEventListener("submit", (event) => {
    event.preventDefault();
    void search();
  });
  find("search-forget", HTMLButtonElement).addEventListener("click", async () => {
    reading.abort();
    folder.value = "";
    await forgetVectors();
    startAgain();
    showStatus("All vectors are forgotten.");
  });
}
