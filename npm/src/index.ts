/** Runs vision-language and text models on the user's GPU, behind OpenAI's chat API. */

import type { ChatRequest } from "./chat-types.js";
import { Connection, withConnection } from "./connection.js";
import { Engine } from "./engine.js";
import { serialize } from "./request.js";
import type { CachedModel, EngineOptions, Inspection, ModelOptions, PromptOptions, PromptReport } from "./types.js";

export { type BoundingBox, parseBoxes } from "./boxes.js";
export type { Engine, RequestOptions } from "./engine.js";
export { OcellusError } from "./error.js";
export type * from "./types.js";
export type * from "./chat-types.js";

/**
 * Loads a model into a worker of its own. `model` is a Hugging Face id (`owner/name[@revision]`) or the
 * URL of a folder; one that starts with `/` or `.` is relative to the page.
 */
export async function createEngine(model: string, options: EngineOptions = {}): Promise<Engine> {
  const connection = new Connection();
  try {
    const info = await connection.call("load", [resolve(model), forWorker(options)], listen(options), options.signal);
    return new Engine(connection, info);
  } catch (error) {
    connection.close();
    throw error;
  }
}

/** Works out a model's download size and memory plan, and whether it fits, without fetching its weights. */
export function inspect(model: string, options: EngineOptions = {}): Promise<Inspection> {
  return withConnection((connection) =>
    connection.call("inspect", [resolve(model), forWorker(options)], listen(options), options.signal),
  );
}

/** Shows what a model is given for a request, as `engine.prompt` does, without fetching its weights. */
export async function prompt(
  model: string,
  request: ChatRequest,
  options: EngineOptions & PromptOptions = {},
): Promise<PromptReport> {
  const { tiles = false, signal } = options;
  const json = await serialize(request, signal);
  return withConnection((connection) =>
    connection.call("preview", [resolve(model), forWorker(options), json, tiles], listen(options), signal),
  );
}

/** The models that this site keeps in IndexedDB. */
export const cache = {
  list: (): Promise<CachedModel[]> => withConnection((connection) => connection.call("listCache", [])),
  /** Resolves to whether the model was there. */
  remove: (model: string): Promise<boolean> =>
    withConnection((connection) => connection.call("removeFromCache", [resolve(model)])),
};

function resolve(address: string): string {
  return /^[./]/.test(address) ? new URL(address, location.href).href : address;
}

function forWorker({ quant, context, memoryBudget, limits, hubUrl, token }: EngineOptions): ModelOptions {
  return { quant, context, memoryBudget, limits, hubUrl: hubUrl && resolve(hubUrl), token };
}

function listen({ onProgress, onWarning }: EngineOptions): Parameters<Connection["call"]>[2] {
  return { progress: onProgress, warning: onWarning ?? ((text) => console.warn(`ocellus: ${text}`)) };
}
