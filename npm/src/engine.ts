/** A loaded model, as the page sees it. */

import type { ChatChunk, ChatCompletion, ChatRequest } from "./chat-types.js";
import type { Connection } from "./connection.js";
import { aborted } from "./error.js";
import { serialize } from "./request.js";
import { streamOf } from "./stream.js";
import type { Inspection, PromptOptions, PromptReport } from "./types.js";

export interface RequestOptions {
  /** Stops the answer. */
  signal?: AbortSignal;
}

class Completions {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Answers a request. Requests wait their turn. A stream is ready with its first token, and leaving it stops the work. */
  create(request: ChatRequest & { stream: true }, options?: RequestOptions): Promise<AsyncIterable<ChatChunk>>;
  create(request: ChatRequest & { stream?: false | null }, options?: RequestOptions): Promise<ChatCompletion>;
  create(request: ChatRequest, options?: RequestOptions): Promise<ChatCompletion | AsyncIterable<ChatChunk>>;
  async create(request: ChatRequest, options?: RequestOptions): Promise<ChatCompletion | AsyncIterable<ChatChunk>> {
    const json = await serialize(request, options?.signal);
    if (request.stream !== true) return this.#connection.call("chat", [json], {}, options?.signal);
    return streamOf<ChatChunk>((chunk, stop) => this.#connection.call("chat", [json], { chunk }, stop), options?.signal);
  }
}

export class Engine {
  readonly chat: { readonly completions: Completions };
  /** The model's family, context and memory, and the adapter that it runs on. */
  readonly info: Inspection;
  readonly #connection: Connection;
  #disposal: Promise<void> | undefined;

  /** Use `createEngine`. */
  constructor(connection: Connection, info: Inspection) {
    this.#connection = connection;
    this.chat = { completions: new Completions(connection) };
    this.info = info;
  }

  /** Shows what the model is given for a request: the exact prompt, token counts and tiles. */
  async prompt(request: ChatRequest, { tiles = false, signal }: PromptOptions = {}): Promise<PromptReport> {
    return this.#connection.call("prompt", [await serialize(request, signal), tiles], {}, signal);
  }

  /** Stops all requests, frees the GPU memory and ends the worker. */
  dispose(): Promise<void> {
    return (this.#disposal ??= this.#connection.shutDown(aborted("the engine was disposed")));
  }
}
