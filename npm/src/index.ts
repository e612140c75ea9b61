/** Runs vision-language and text models on the user's GPU or CPU, behind OpenAI's chat API. */

import { Connection, type Listeners, withConnection } from "./connection.js";
import { Engine } from "./engine.js";
import { modelFrom, resolve } from "./model.js";
import { engineOptions, FOR_BENCH } from "./options.js";
import { askToPersist } from "./persist.js";
import type { Input } from "./protocol.js";
import { Packer } from "./request.js";
import type {
  BenchOptions,
  BenchReport,
  CachedModel,
  ChatRequest,
  EngineOptions,
  Inspection,
  ModelSource,
  Progress,
  PromptOptions,
  PromptReport,
  SelfTestReport,
  WorkerOptions,
} from "./types.js";
import { needsGpu, obstacle, requireWebGpu } from "./webgpu.js";

export { parseBoxes } from "./boxes.js";
export type { Engine } from "./engine.js";
export { OcellusError } from "./error.js";
export type * from "./types.js";

/** Loads a model, by default into a worker of its own. */
export async function createEngine(model: ModelSource, options: EngineOptions = {}): Promise<Engine> {
  const prepare = (stop: AbortSignal): Promise<Input<"load">> => forDevice(model, options, stop);
  const downloads = typeof model === "string" || model instanceof URL;
  const progress = (news: Progress): void => {
    if (downloads && news.loaded > news.cached && options.persist !== false) askToPersist();
    options.onProgress?.(news);
  };
  const connection = new Connection(options);
  try {
    const info = await connection.call("load", prepare, { ...listen(options), progress }, options.signal);
    return new Engine(connection, new Packer(options.limits, () => Promise.resolve(info.video)), info, listen(options));
  } catch (error) {
    connection.close();
    throw error;
  }
}

/** Works out a model's download size and memory plan, and whether it fits, without fetching its weights. */
export function inspect(model: ModelSource, options: EngineOptions = {}): Promise<Inspection> {
  return withConnection(options, (connection) =>
    connection.call("inspect", (stop) => forWorker(model, options, stop), listen(options), options.signal),
  );
}

/** Shows what a model is given for a request, as `engine.prompt` does, without fetching its weights. */
export function prompt(
  model: ModelSource,
  request: ChatRequest,
  { tiles = false, ...options }: EngineOptions & PromptOptions = {},
): Promise<PromptReport> {
  const prepare = async (stop: AbortSignal): Promise<Input<"preview">> => {
    const packing = new Packer(options.limits, async () => (await inspect(model, options)).video).pack(request, stop);
    const [load, packed] = await Promise.all([forWorker(model, options, stop), packing]);
    return { ...load, request: packed, tiles };
  };
  return withConnection(options, (connection) => connection.call("preview", prepare, listen(options), options.signal));
}

/** Loads a model and times it, as `ocellus bench` does. */
export function bench(model: ModelSource, options: EngineOptions & Partial<BenchOptions> = {}): Promise<BenchReport> {
  const prepare = async (stop: AbortSignal): Promise<Input<"bench">> => {
    const load = await forDevice(model, options, stop, FOR_BENCH);
    // Each side reads its own keys.
    return { ...load, what: load.options as Partial<BenchOptions> };
  };
  return withConnection(options, (connection) => connection.call("bench", prepare, listen(options), options.signal));
}

/**
 * Tests each kernel that a model would use on its device, without fetching its weights, as `ocellus self-test` does.
 * With `synthetic`, only its config.json is read.
 */
export function selfTest(
  model: ModelSource,
  { synthetic = false, ...options }: EngineOptions & { synthetic?: boolean } = {},
): Promise<SelfTestReport> {
  const prepare = async (stop: AbortSignal): Promise<Input<"selfTest">> => {
    return { ...(await forDevice(model, options, stop)), synthetic };
  };
  return withConnection(options, (connection) => connection.call("selfTest", prepare, listen(options), options.signal));
}

/** The models that this site keeps in IndexedDB. */
export const cache = {
  list: (options: WorkerOptions = {}): Promise<CachedModel[]> =>
    withConnection(options, (connection) => connection.call("listCache", () => ({}))),
  /** Takes a name from `list`, or the id or URL that was loaded. Resolves to whether the model was there. */
  remove: (model: string | URL, options: WorkerOptions = {}): Promise<boolean> =>
    withConnection(options, (connection) => connection.call("removeFromCache", () => ({ model: resolve(String(model)) }))),
};

async function forWorker(source: ModelSource, given: EngineOptions, stop: AbortSignal, more?: object): Promise<Input<"load">> {
  const options = engineOptions(given, more);
  // The engine cannot tell that a browser's WebGPU is too old for it.
  if ((given.device ?? "auto") === "auto" && !needsGpu(given) && (await obstacle())) options.device = "cpu";
  return { model: await modelFrom(source, stop), options };
}

/** The same for a call that needs the device, and fails at once if that is a GPU which the browser lacks. */
async function forDevice(source: ModelSource, given: EngineOptions, stop: AbortSignal, more?: object): Promise<Input<"load">> {
  return (await Promise.all([forWorker(source, given, stop, more), needsGpu(given) && requireWebGpu()]))[0];
}

function listen({ onProgress, onWarning }: EngineOptions): Listeners {
  return { progress: onProgress, warning: onWarning ?? ((text) => console.warn(`ocellus: ${text}`)) };
}
