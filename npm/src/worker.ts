/** The worker: it owns the WebAssembly engine and runs the page's calls one after another. */

import { describe } from "./error.js";
import { dropUnknownLimits } from "./limits.js";
import { buffersOf, type Call, type Events, type FromWorker, type Input, type ToWorker } from "./protocol.js";
import start, {
  bench,
  Cancellation,
  Engine,
  inspect,
  listCache,
  onPanic,
  preview,
  removeFromCache,
  selfTest,
} from "./wasm/ocellus.js";

dropUnknownLimits();

const started = start().then(() => onPanic(breakDown));
/** The calls that wait their turn. One that is cancelled leaves, and its pictures with it. */
const waiting = new Map<number, Call>();
let running: { id: number; cancellation: Cancellation } | undefined;
/** Stops what the engine does while no call waits. */
let idle: Cancellation | undefined;
let queue: Promise<unknown> = started;
let engine: Engine | undefined;
/** The model of the worker that this one replaces. */
let inherited: Input<"load"> | undefined;
let isBroken = false;

interface EngineError extends Error {
  code: string;
  status: number;
}

function post(message: FromWorker): void {
  postMessage(message);
}

function isEngineError(error: unknown): error is EngineError {
  return error instanceof Error && "status" in error && "code" in error;
}

/** Whether the engine has stopped without a panic, as it does when its memory or its stack runs out. */
function isTrap(error: unknown): error is Error {
  return error instanceof WebAssembly.RuntimeError || error instanceof RangeError;
}

function fail(id: number, { code, status, message }: Pick<EngineError, "code" | "status" | "message">): void {
  post({ id, type: "error", code, status, message });
}

/** Fails the running call, and asks the page for a new worker. */
function breakDown(error: Error): void {
  if (isBroken) return;
  isBroken = true;
  const message = `the engine stopped on this request (${error.message}); it may have run out of memory`;
  // First, so that what the caller sends once it has its error goes to the new worker.
  post({ type: "broken" });
  if (running) fail(running.id, isEngineError(error) ? error : { code: "internal_error", status: 500, message });
}

async function loaded(): Promise<Engine | undefined> {
  if (inherited) engine ??= await Engine.load(inherited.model, inherited.options, () => undefined);
  return engine;
}

async function perform(call: Call, cancellation: Cancellation): Promise<unknown> {
  const listener = (type: keyof Events, value: unknown): void => post({ id: call.id, type, value });
  switch (call.method) {
    case "load":
      engine = await Engine.load(call.model, call.options, listener);
      return engine.info();
    case "inspect":
      return inspect(call.model, call.options, listener);
    case "chat":
      return (await loaded())?.chat(call.request, cancellation, listener);
    case "preview":
      return preview(call.model, call.options, call.request, call.tiles, listener);
    case "prompt":
      return (await loaded())?.prompt(call.request, call.tiles);
    case "bench":
      return bench(call.model, call.options, call.what, listener);
    case "selfTest":
      return selfTest(call.model, call.options, call.synthetic, listener);
    case "listCache":
      return listCache();
    case "removeFromCache":
      return removeFromCache(call.model);
    case "dispose":
      engine?.free();
      return (engine = undefined);
  }
}

async function answerNext(): Promise<void> {
  const [call] = waiting.values();
  if (!call || isBroken) return;
  const { id } = call;
  waiting.delete(id);
  running = { id, cancellation: new Cancellation() };
  try {
    post({ id, type: "result", value: await perform(call, running.cancellation) });
  } catch (error) {
    // After any error but the engine's own, its memory cannot be trusted.
    if (!isEngineError(error)) throw error;
    fail(id, error);
  }
  running = undefined;
}

async function tuneIfIdle(): Promise<void> {
  if (!engine || waiting.size > 0 || isBroken) return;
  const cancellation = (idle = new Cancellation());
  await engine.tune(cancellation);
  idle = undefined;
  cancellation.free();
}

/** No event tells a page that its worker was killed, but the worker's locks are released. */
async function holdLockForLife(): Promise<void> {
  const lock = `ocellus-worker-${crypto.randomUUID()}`;
  await navigator.locks.request(lock, () => new Promise(() => post({ type: "alive", lock })));
}

addEventListener("message", ({ data }: MessageEvent<ToWorker>) => {
  if (data.method === "takeOver") {
    inherited = data.load;
  } else if (data.method === "handBack") {
    const calls = [...waiting.values()];
    postMessage({ type: "handedBack", calls } satisfies FromWorker, { transfer: calls.flatMap(buffersOf) });
  } else if (data.method !== "cancel") {
    waiting.set(data.id, data);
    if (isBroken) return;
    idle?.cancel();
    queue = queue.then(answerNext).then(tuneIfIdle);
  } else if (running?.id === data.id && !isBroken) {
    running.cancellation.cancel();
  } else {
    waiting.delete(data.id);
  }
});

addEventListener("messageerror", () => post({ type: "crash", message: "a message to it could not be read" }));
addEventListener("unhandledrejection", (event) => {
  if (isBroken) event.preventDefault();
  else post({ type: "crash", message: describe(event.reason) });
});
addEventListener("error", (event) => {
  if (isTrap(event.error) && running) breakDown(event.error);
  if (isBroken) event.preventDefault();
});

// There are no locks on an insecure page, or where the site may store nothing.
holdLockForLife().catch(() => undefined);
