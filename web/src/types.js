/** What the page asks of an engine. `backend.js` gives it in the tab, and `backend-native.js` over HTTP. */

/** @import { BoundingBox, CachedModel, ChatChunk, ChatRequest } from "ocellus" */
/** @import { EngineOptions, Inspection, PromptReport } from "ocellus" */

/**
 * A hub id, a URL, or the files of a picked folder.
 * @typedef {string | File[]} Source
 */

/**
 * A loaded model.
 * @typedef {object} Model
 * @property {Inspection} info
 * @property {(request: ChatRequest, signal: AbortSignal) => AsyncIterable<ChatChunk>} chat Streams an answer.
 * @property {(request: ChatRequest, signal: AbortSignal) => Promise<PromptReport>} prompt With each tile's `png`.
 * @property {() => Promise<void>} dispose
 */

/**
 * A loaded embedding model.
 * @typedef {object} Embedder
 * @property {string} name
 * @property {(inputs: (string | Blob)[], signal: AbortSignal) => Promise<number[][]>} embed A vector for each text or picture.
 * @property {() => Promise<void>} dispose
 */

/**
 * What the Benchmark view runs.
 * @typedef {Pick<typeof import("ocellus"), "selfTest" | "bench">} Diagnostics
 */

/**
 * Every failure is an `Error` with a `code` of docs/errors.md, where one applies.
 * @typedef {object} Backend
 * @property {boolean} native Whether the model is a server's. Then sources are ignored, and `token` is its API key.
 * @property {() => Promise<string>} gpuNote Why there is no GPU here, or "".
 * @property {(source: Source, options: EngineOptions) => Promise<Inspection>} inspect
 * @property {(source: Source, options: EngineOptions) => Promise<Model>} load
 * @property {() => Promise<string[]>} embeddingModels Names to offer for the Search view, the likeliest first.
 * @property {(name: string, options: EngineOptions) => Promise<Embedder>} loadEmbedder
 * @property {Diagnostics} [diagnostics] Present where the device is this tab's.
 * @property {(answer: string, width: number, height: number, scale: [number, number]) => Promise<BoundingBox[]>} parseBoxes
 * @property {() => Promise<CachedModel[]>} listCache
 * @property {(model: string) => Promise<unknown>} removeFromCache
 */

/**
 * Where the chat gets its model.
 * @typedef {object} ModelProvider
 * @property {(signal: AbortSignal) => Promise<Model>} get Loads one if need be. After a failure that it has shown, it aborts.
 * @property {() => void} discard Forgets a model that can answer no more.
 */

export {};
