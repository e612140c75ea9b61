/** The engine in this tab. No other module imports the package, so that `ocellus serve` can swap this one. */

import { bench, cache, createEngine, inspect, parseBoxes, selfTest } from "ocellus";

const STREAM = /** @type {const} */ ({ stream: true, stream_options: { include_usage: true } });

/** @type {import("./types.js").Backend} */
export const backend = {
  native: false,

  async obstacle() {
    if (!isSecureContext) return "WebGPU needs a secure page. Open this one over HTTPS, or from localhost.";
    const { gpu } = /** @type {{ gpu?: { requestAdapter(): Promise<unknown> } }} */ (navigator);
    if (await gpu?.requestAdapter()) return "";
    const cause = gpu ? "This browser found no GPU that it can use for WebGPU." : "This browser has no WebGPU.";
    return `${cause} Try a current Chrome, Edge, Firefox or Safari, with hardware acceleration on.`;
  },

  inspect,
  diagnostics: { selfTest, bench },

  async load(source, options) {
    let { onWarning } = options;
    const engine = await createEngine(source, { ...options, onWarning: (text) => onWarning?.(text) });
    // An answer shows its own warnings.
    onWarning = undefined;
    return {
      info: engine.info,
      chat: (request, signal) => engine.chat.completions.create({ ...request, ...STREAM }, { signal }),
      prompt: (request, signal) => engine.prompt(request, { tiles: true, signal }),
      dispose: () => engine.dispose(),
    };
  },

  parseBoxes: async (answer, width, height) => parseBoxes(answer, width, height),
  listCache: () => cache.list(),
  removeFromCache: (model) => cache.remove(model),
};
