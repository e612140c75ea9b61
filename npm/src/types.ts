/** The public types: those of the Rust engine, and what JavaScript adds. */

import type { EmbeddingInput } from "./content.js";
import type { ChatRequest as EngineRequest, Embedding, Embeddings } from "./generated/chat.js";
import type { ModelOptions, Progress } from "./generated/engine.js";

export type * from "./content.js";
export type * from "./generated/chat.js";
export type * from "./generated/engine.js";

/** OpenAI's chat completion request. */
export type ChatRequest = EngineRequest & {
  /** Any value is accepted. */
  model?: string;
};

/** OpenAI's request for embeddings, in which an input may also be a picture. */
export interface EmbeddingRequest {
  /** Any value is accepted. */
  model?: string;
  input: EmbeddingInput | readonly EmbeddingInput[];
  encoding_format?: "float" | "base64";
  /** If it is given, it must be the model's `info.dimensions`. */
  dimensions?: number;
}

/** Each vector is little-endian 32-bit floats, in base64. */
export type Base64Embeddings = Omit<Embeddings, "data"> & { data: (Omit<Embedding, "embedding"> & { embedding: string })[] };

/**
 * A Hugging Face id (`owner/name[@revision]`), any URL of a folder that `fetch` takes, or a folder or files that the user picked.
 * A string that starts with `/` or `.` is relative to the page. In Node.js and Bun, it may be a path or a `file:` URL.
 */
export type ModelSource = string | URL | readonly File[] | FileList | FileSystemDirectoryHandle;

export interface WorkerOptions {
  /**
   * Where the engine runs, if not in a worker that the package starts. A `Worker` of yours, whose script imports
   * `ocellus/worker`, is left running. One that a function makes is ended with the engine. `false` runs in place.
   * Node.js and Bun ignore it, and give each engine a thread.
   */
  worker?: Worker | (() => Worker | Promise<Worker>) | boolean;
}

export interface EngineOptions extends ModelOptions, WorkerOptions {
  /** Stops the load. What was fetched so far stays cached. */
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
  /** Hears of what the user should know about a load or an answer. By default, `console.warn`. */
  onWarning?: (message: string) => void;
  /** Whether a download asks the browser not to evict the cache, which in Firefox shows a prompt. True by default. */
  persist?: boolean;
}

export interface RequestOptions {
  /** Stops the work. */
  signal?: AbortSignal;
}

export interface PromptOptions extends RequestOptions {
  /** Whether each tile comes with its `png`. */
  tiles?: boolean;
}
