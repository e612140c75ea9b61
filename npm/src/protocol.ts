/** The messages between the page and the worker. */

import type {
  BenchOptions,
  BenchReport,
  CachedModel,
  ChatChunk,
  ChatCompletion,
  Inspection,
  ModelOptions,
  Progress,
  PromptReport,
  SelfTestReport,
} from "./types.js";

/** A picture's file, or with a width and a height, its RGBA pixels. The buffer is ours to give away. */
export interface Attachment {
  bytes: Uint8Array<ArrayBuffer>;
  width?: number;
  height?: number;
}

/** A request's JSON, and the pictures that it names as `ocellus-picture:INDEX`. */
export interface PackedRequest {
  json: string;
  pictures: Attachment[];
}

/** A hub id or a URL, or picked files by their paths in the model's folder. */
export type Model = string | { name: string; files: Map<string, File> };

export interface Methods {
  load(input: { model: Model; options: ModelOptions }): Inspection;
  inspect(input: { model: Model; options: ModelOptions }): Inspection;
  chat(input: { request: PackedRequest }): ChatCompletion;
  /** The Responses API. Its result and its chunks are JSON. */
  respond(input: { request: PackedRequest }): string;
  /** Its result is JSON. */
  embed(input: { request: PackedRequest }): string;
  preview(input: { model: Model; options: ModelOptions; request: PackedRequest; tiles: boolean }): PromptReport;
  prompt(input: { request: PackedRequest; tiles: boolean }): PromptReport;
  bench(input: { model: Model; options: ModelOptions; what: Partial<BenchOptions> }): BenchReport;
  selfTest(input: { model: Model; options: ModelOptions; synthetic: boolean }): SelfTestReport;
  listCache(input: object): CachedModel[];
  removeFromCache(input: { model: string }): boolean;
  dispose(input: object): undefined;
}

export type Input<M extends keyof Methods> = Parameters<Methods[M]>[0];

/** What a call reports while it runs. */
export interface Events {
  progress: Progress;
  warning: string;
  chunk: ChatChunk | string;
}

export type Call = { [M in keyof Methods]: { id: number; method: M } & Input<M> }[keyof Methods];

/** The first message to a worker that the package has started. All later ones are `ToWorker`. */
export const ADOPT = "ocellus:adopt";
/** Comes with a port, for a worker of the caller's own, whose other messages are none of the package's business. */
export const CONNECT = "ocellus:connect";

export type ToWorker =
  | Call
  | { id: number; method: "cancel" }
  /** For a worker that replaces another: the model to load when it is next needed. */
  | { method: "takeOver"; load: Input<"load"> | undefined }
  /** For a worker that is to be replaced. Nothing is sent to it after this. */
  | { method: "handBack" }
  /** For a host whose worker goes on, or that has none. */
  | { method: "close" };

export type FromWorker =
  | { id: number; type: keyof Events | "result"; value: unknown }
  | { id: number; type: "error"; code: string; status: number; message: string }
  /** The engine has panicked, and its memory cannot be trusted. The calls that were running have had their errors. */
  | { type: "broken" }
  | { type: "handedBack"; calls: Call[] }
  | { type: "connected" }
  | { type: "alive"; lock: string }
  | { type: "crash"; message: string };

/** The way to a host. */
export interface Link {
  port: Worker | MessagePort;
  worker?: Worker;
  /** Whether `port` is a channel to a worker that may not run the package's script at all. */
  isForeign: boolean;
  /** Stops the host, and frees what it holds. */
  end(): void;
  /** For a thread of Node's: has `listener` told why it has stopped. */
  onStop?(listener: (reason: string) => void): void;
  /** Likewise: whether it keeps the process from exiting. */
  keepProcess?(isKept: boolean): void;
}

/** The buffers that move with a call, rather than being copied. */
export function buffersOf(call: object): ArrayBuffer[] {
  const pictures = (call as { request?: PackedRequest }).request?.pictures ?? [];
  return pictures.map((picture) => picture.bytes.buffer);
}
