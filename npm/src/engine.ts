/** A loaded model, as the page sees it. */

import type { Connection, Listeners } from "./connection.js";
import { aborted } from "./error.js";
import { type Fetch, fetchFor } from "./fetch.js";
import type { Input } from "./protocol.js";
import type { Packer } from "./request.js";
import { streamOf } from "./stream.js";
import type {
  Base64Embeddings,
  ChatChunk,
  ChatCompletion,
  ChatRequest,
  EmbeddingRequest,
  Embeddings,
  Inspection,
  PromptOptions,
  PromptReport,
  RequestOptions,
} from "./types.js";
import { isRecord } from "./values.js";

class Completions {
  readonly #connection: Connection;
  readonly #packer: Packer;
  readonly #listeners: Listeners;

  constructor(connection: Connection, packer: Packer, listeners: Listeners) {
    this.#connection = connection;
    this.#packer = packer;
    this.#listeners = listeners;
  }

  /** Answers a request in its turn. A stream is ready with its first token, and leaving it stops the work. */
  create(request: ChatRequest & { stream: true }, options?: RequestOptions): Promise<AsyncIterable<ChatChunk>>;
  create(request: ChatRequest & { stream?: false | null }, options?: RequestOptions): Promise<ChatCompletion>;
  create(request: ChatRequest, options?: RequestOptions): Promise<ChatCompletion | AsyncIterable<ChatChunk>>;
  create(request: ChatRequest, options?: RequestOptions): Promise<ChatCompletion | AsyncIterable<ChatChunk>> {
    const prepare = async (stop: AbortSignal): Promise<Input<"chat">> => ({
      request: await this.#packer.pack(request, stop),
    });
    const answer = (chunk?: (chunk: ChatChunk) => void, signal?: AbortSignal): Promise<ChatCompletion> =>
      this.#connection.call("chat", prepare, { ...this.#listeners, chunk: chunk as Listeners["chunk"] }, signal);
    const streamed = isRecord(request) && request.stream === true;
    return streamed ? streamOf(answer, options?.signal) : answer(undefined, options?.signal);
  }
}

interface EmbeddingsApi {
  /** Gives a vector of length 1 for each text and each picture. It needs an embedding model. */
  create(request: EmbeddingRequest & { encoding_format: "base64" }, options?: RequestOptions): Promise<Base64Embeddings>;
  create(request: EmbeddingRequest & { encoding_format?: "float" }, options?: RequestOptions): Promise<Embeddings>;
  create(request: EmbeddingRequest, options?: RequestOptions): Promise<Embeddings | Base64Embeddings>;
}

export class Engine {
  readonly chat: { readonly completions: Completions };
  readonly embeddings: EmbeddingsApi = {
    create: async (request: EmbeddingRequest, options?: RequestOptions) => JSON.parse(await this.#embed(request, options?.signal)) as never,
  };
  /** The model's family, context and memory, and the adapter that it runs on. */
  readonly info: Inspection;
  /** A `fetch` that answers OpenAI's routes from this engine, for clients that take one. It sends nothing anywhere. */
  readonly fetch: Fetch = fetchFor({
    model: () => this.info.model,
    chat: (request, signal) => this.chat.completions.create(request, { signal }),
    respond: (request, signal) => this.#respond(request, signal),
    embed: (request, signal) => this.#embed(request, signal),
  });
  readonly #connection: Connection;
  readonly #packer: Packer;
  readonly #listeners: Listeners;
  #disposal: Promise<void> | undefined;

  /** Use `createEngine`. */
  constructor(connection: Connection, packer: Packer, info: Inspection, listeners: Listeners) {
    this.#connection = connection;
    this.#packer = packer;
    this.#listeners = listeners;
    this.chat = { completions: new Completions(connection, packer, listeners) };
    this.info = info;
  }

  /** Answers a request of the Responses API: with the response, or with its events, as JSON. */
  #respond(request: unknown, signal: AbortSignal | undefined): Promise<string | AsyncIterable<string>> {
    const prepare = async (stop: AbortSignal): Promise<Input<"respond">> => ({
      request: await this.#packer.pack(request, stop),
    });
    const answer = (chunk?: (event: string) => void, stop?: AbortSignal): Promise<string> =>
      this.#connection.call("respond", prepare, { ...this.#listeners, chunk: chunk as Listeners["chunk"] }, stop);
    return isRecord(request) && request.stream === true ? streamOf(answer, signal) : answer(undefined, signal);
  }

  #embed(request: unknown, signal: AbortSignal | undefined): Promise<string> {
    const prepare = async (stop: AbortSignal): Promise<Input<"embed">> => ({ request: await this.#packer.packInputs(request, stop) });
    return this.#connection.call("embed", prepare, this.#listeners, signal);
  }

  /** Shows what the model is given for a request: the exact prompt, token counts and tiles. */
  prompt(request: ChatRequest, { tiles = false, signal }: PromptOptions = {}): Promise<PromptReport> {
    return this.#connection.call(
      "prompt",
      async (stop) => ({ request: await this.#packer.pack(request, stop), tiles }),
      {},
      signal,
    );
  }

  /** Stops all requests, frees the GPU memory and ends the worker. */
  dispose(): Promise<void> {
    return (this.#disposal ??= this.#connection.shutDown(aborted("the engine was disposed")));
  }
}
