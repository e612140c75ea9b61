/** The messages between the page and the worker. */

import type { ChatChunk, ChatCompletion } from "./chat-types.js";
import type { CachedModel, Inspection, ModelOptions, Progress, PromptReport } from "./types.js";

export interface Methods {
  load(model: string, options: ModelOptions): Inspection;
  inspect(model: string, options: ModelOptions): Inspection;
  chat(json: string): ChatCompletion;
  preview(model: string, options: ModelOptions, json: string, withPngs: boolean): PromptReport;
  prompt(json: string, withPngs: boolean): PromptReport;
  listCache(): CachedModel[];
  removeFromCache(model: string): boolean;
  dispose(): undefined;
}

/** What a call reports while it runs. */
export interface Events {
  progress: Progress;
  warning: string;
  chunk: ChatChunk;
}

export type Call = { [M in keyof Methods]: { id: number; method: M; args: Parameters<Methods[M]> } }[keyof Methods];

export type ToWorker = Call | { id: number; method: "cancel" };

export type FromWorker =
  | { id: number; type: keyof Events | "result"; value: unknown }
  | { id: number; type: "error"; code: string; status: number; message: string }
  | { type: "crash"; message: string };
