/** Runs in the page: each runtime embeds the same picture files with SigLIP on the CPU, timed from files to vectors. */

import { library, transformers } from "./page.js";

/** @typedef {(files: Blob[]) => Promise<number[][]>} Embed */

const MODEL = "siglip-base-patch16-224";
const PICTURES = 8;

/**
 * @param {number} threads
 * @returns {Promise<Embed>}
 */
async function loadOcellus(threads) {
  const { createEngine } = await library("/ocellus/index.js");
  const engine = await createEngine(`/hf/${MODEL}`, { device: "cpu", threads });
  return async (files) => {
    const { data } = await engine.embeddings.create({ input: files.map((image) => ({ image })) });
    return data.map((/** @type {{ embedding: number[] }} */ { embedding }) => embedding);
  };
}

/**
 * @param {number} threads
 * @param {string} dtype
 * @returns {Promise<Embed>}
 */
async function loadPeer(threads, dtype) {
  const peer = await transformers(threads);
  const processor = await peer.AutoImageProcessor.from_pretrained(MODEL);
  const model = await peer.SiglipVisionModel.from_pretrained(MODEL, { device: "wasm", dtype });
  return async (files) => {
    const pictures = await Promise.all(files.map((file) => peer.RawImage.fromBlob(file)));
    return (await model(await processor(pictures))).pooler_output.normalize().tolist();
  };
}

/**
 * @param {{ threads: number, runs: number, precision?: string }} what With a precision it runs Transformers.js.
 * @returns {Promise<{ speeds: number[], vector: number[] }>} each run's pictures a second, after a warm-up
 */
export async function measure({ threads, runs, precision }) {
  const embed = await (precision ? loadPeer(threads, precision) : loadOcellus(threads));
  const file = await (await fetch("/images/sign.png")).blob();
  const [vector = []] = await embed([file]);
  const speeds = [];
  while (speeds.length < runs) {
    const start = performance.now();
    await embed(Array.from({ length: PICTURES }, () => file));
    speeds.push((1e3 * PICTURES) / (performance.now() - start));
  }
  return { speeds, vector };
}
