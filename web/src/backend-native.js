/** The engine of `ocellus serve`, which answers a request for backend.js with this file. */

/** @import { ChatChunk, ChatRequest, Embeddings, Inspection, PromptReport } from "ocellus" */

// The server answers this with the package's file.
import { takeFrames } from "./frames.js";

let apiKey = "";

/**
 * @param {{ message: string, code?: string }} error
 * @returns {Error}
 */
function failure({ message, code }) {
  return Object.assign(new Error(message), { code });
}

/**
 * @param {string} method
 * @param {string} route relative, so that the page also works under a proxy's prefix
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Response>}
 */
async function send(method, route, body, signal) {
  const headers = new Headers(body === undefined ? {} : { "content-type": "application/json" });
  if (apiKey) headers.set("authorization", `Bearer ${apiKey}`);
  const response = await fetch(route, { method, headers, body: JSON.stringify(body), signal }).catch(() => {
    signal?.throwIfAborted();
    throw failure({ message: "the server cannot be reached; check that `ocellus serve` is still running" });
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => undefined);
  throw failure(answer?.error ?? { message: `the server answered ${response.status}` });
}

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/**
 * A copy in which each picture is a data URL, the only kind that the server takes, and each video is its frames.
 * @param {ChatRequest} request
 * @param {Inspection} info
 * @param {AbortSignal} signal
 * @returns {Promise<ChatRequest>}
 */
async function inlined(request, { video: sampling }, signal) {
  const copy = structuredClone(request);
  const parts = copy.messages.flatMap(({ content }) => (Array.isArray(content) ? content : []));
  const videos = parts.filter((part) => part.type === "video");
  for (const part of parts) {
    const picture = part.type === "image_url" && part.image_url;
    if (typeof picture === "object" && "url" in picture && picture.url instanceof Blob) {
      picture.url = await dataUrl(picture.url);
    }
  }
  for (const part of videos) {
    if (!sampling) throw failure({ message: "this model reads only text", code: "invalid_request" });
    const share = { ...sampling, maxFrames: Math.floor(sampling.maxFrames / videos.length) };
    const { frames, fps } = await takeFrames(/** @type {Blob} */ (part.video), share, signal);
    const files = frames.map((frame) => frame.convertToBlob({ type: "image/jpeg", quality: 0.95 }).then(dataUrl));
    Object.assign(part, { video: await Promise.all(files), fps });
  }
  return copy;
}

/**
 * Reads server-sent events, each of which the server writes as one line.
 * @param {Response} response
 * @returns {AsyncGenerator<ChatChunk>}
 */
async function* chunksOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const piece = await reader?.read().catch(() => undefined);
    if (!piece || piece.done) throw failure({ message: "the connection to the server ended before the answer did" });
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw failure(chunk.error);
      yield chunk;
    }
  }
}

/** @type {import("./types.js").Backend} */
export const backend = {
  native: true,
  gpuNote: async () => "",
  inspect: async (_, { signal }) => (await send("GET", "api/info", undefined, signal)).json(),

  async load(source, options) {
    if (/[^ -~]/.test(options.token ?? "")) {
      throw failure({ message: "that key has a character that no key has, such as a curly quote; type it again" });
    }
    apiKey = options.token ?? "";
    const info = await backend.inspect(source, options);
    return {
      info,
      async *chat(request, signal) {
        const body = { ...(await inlined(request, info, signal)), stream: true, stream_options: { include_usage: true } };
        yield* chunksOf(await send("POST", "v1/chat/completions", body, signal));
      },
      async prompt(request, signal) {
        const now = await backend.inspect(source, { signal });
        if (now.model !== info.model || now.parameters !== info.parameters) {
          throw failure({ message: `this answer is from ${info.model}, and the server now runs ${now.model}` });
        }
        const response = await send("POST", "api/prompt", await inlined(request, info, signal), signal);
        /** @type {PromptReport} */
        const report = JSON.parse(await response.text(), (key, value) =>
          key === "png" ? Uint8Array.from(atob(value), (byte) => byte.charCodeAt(0)) : value,
        );
        return report;
      },
      dispose: async () => undefined,
    };
  },

  async embeddingModels() {
    /** @type {{ data: { id: string }[] }} */
    const { data } = await (await send("GET", "v1/models")).json();
    const names = data.map(({ id }) => id);
    // The server does not know what a model does before it loads it.
    return [...new Set([...names.filter((name) => /siglip|embed/i.test(name)), ...names.reverse()])];
  },

  async loadEmbedder(name, { signal: loading }) {
    /** @type {{ id: string }} */
    const { id } = await (await send("GET", `v1/models/${encodeURIComponent(name || "any")}`, undefined, loading)).json();
    return {
      name: id,
      async embed(inputs, signal) {
        const unreadable = () => Promise.reject(failure({ message: "a photo cannot be read", code: "invalid_image" }));
        const items = inputs.map(async (item) => (typeof item === "string" ? item : { image: await dataUrl(item).catch(unreadable) }));
        /** @type {Embeddings} */
        const { data } = await (await send("POST", "v1/embeddings", { model: id, input: await Promise.all(items) }, signal)).json();
        return data.map(({ embedding }) => embedding);
      },
      dispose: async () => undefined,
    };
  },

  parseBoxes: async (answer, width, height, scale) => (await send("POST", "api/boxes", { answer, width, height, scale })).json(),
  listCache: async () => (await send("GET", "api/cache")).json(),
  removeFromCache: (model) => send("DELETE", `api/cache?${new URLSearchParams({ model })}`),
};
