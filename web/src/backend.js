/** The engine in this tab. No other module imports the package, so that `ocellus serve` can swap this one. */

import { bench, cache, createEngine, inspect, parseBoxes, prompt, selfTest } from "ocellus";

const STREAM = /** @type {const} */ ({ stream: true, stream_options: { include_usage: true } });

/** @type {import("./types.js").Backend} */
export const backend = {
  native: false,

  async gpuNote() {
    const { gpu } = /** @type {{ gpu?: { requestAdapter(): Promise<unknown> } }} */ (navigator);
    if (await gpu?.requestAdapter()) return "";
    let cause = gpu ? "This browser found no GPU that it can use for WebGPU" : "This browser has no WebGPU";
    if (!isSecureContext) cause = "WebGPU needs a page on HTTPS or localhost";
    return `${cause}, so models run on the CPU, which is slower.`;
  },

  inspect,
  diagnostics: { selfTest, bench },

  async load(source, options) {
    let { onWarning } = options;
    const engine = await createEngine(source, { ...options, onWarning: (text) => onWarning?.(text) });
    // An answer shows its own warnings.
    onWarning = undefined;
    let [answers, isDisposed] = [0, false];
    return {
      info: engine.info,
      async *chat(request, signal) {
        answers++;
        try {
          yield* await engine.chat.completions.create({ ...request, ...STREAM }, { signal });
        } finally {
          answers--;
        }
      },
      prompt(request, signal) {
        if (answers === 0 && !isDisposed) return engine.prompt(request, { tiles: true, signal });
        // This takes longer, but needs no weights and waits for no answer.
        const same = { ...options, context: engine.info.context, onProgress: undefined, onWarning: () => undefined };
        return prompt(source, request, { ...same, tiles: true, signal });
      },
      dispose() {
        isDisposed = true;
        return engine.dispose();
      },
    };
  },

  embeddingModels: async () => ["google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"],

  async loadEmbedder(name, options) {
    const engine = await createEngine(name, options);
    return {
      name: engine.info.model,
      async embed(inputs, signal) {
        const input = inputs.map((item) => (typeof item === "string" ? item : { image: item }));
        return (await engine.embeddings.create({ input }, { signal })).data.map(({ embedding }) => embedding);
      },
      dispose: () => engine.dispose(),
    };
  },

  parseBoxes: async (answer, width, height, scale) => parseBoxes(answer, width, height, scale),
  listCache: () => cache.list(),
  removeFromCache: (model) => cache.remove(model),
};
