/** The worker: it owns the WebAssembly engine and runs the page's calls one after another. */

import { describe } from "./error.js";
import { dropUnknownLimits } from "./limits.js";
import type { Call, Events, FromWorker, ToWorker } from "./protocol.js";
import start, {
  bench,
  Cancellation,
  Engine,
  inspect,
  listCache,
  preview,
  removeFromCache,
  selfTest,
} from "./wasm/ocellus.js";

dropUnknownLimits();

const started = start();
/** The calls that wait their turn. One that is cancelled leaves, and its pictures with it. */
const waiting = new Map<number, Call>();
let running: { id: number; cancellation: Cancellation } | undefined;
/** Stops what the engine does while no call waits. */
let idle: Cancellation | undefined;
let queue: Promise<unknown> = started;
let engine: Engine | undefined;

function post(message: FromWorker): void {
  postMessage(message);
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
      return engine?.chat(call.request, cancellation, listener);
    case "preview":
      return preview(call.model, call.options, call.request, call.tiles, listener);
    case "prompt":
      return engine?.prompt(call.request, call.tiles);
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
  if (!call) return;
  const { id } = call;
  waiting.delete(id);
  running = { id, cancellation: new Cancellation() };
  try {
    post({ id, type: "result", value: await perform(call, running.cancellation) });
  } catch (error) {
    // The engine's own errors have a status. After any other, its memory cannot be trusted.
    if (!(error instanceof Error && "status" in error && "code" in error)) throw error;
    post({ id, type: "error", code: String(error.code), status: Number(error.status), message: error.message });
  }
  running = undefined;
}

async function tuneIfIdle(): Promise<void> {
  if (!engine || waiting.size > 0) return;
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
  if (data.method !== "cancel") {
    waiting.set(data.id, data);
    idle?.cancel();
    queue = queue.then(answerNext).then(tuneIfIdle);
  } else if (running?.id === data.id) {
    running.cancellation.cancel();
  } else {
    waiting.delete(data.id);
  }
});

addEventListener("messageerror", () => post({ type: "crash", message: "a message to it could not be read" }));
addEventListener("unhandledrejection", (event) => post({ type: "crash", message: describe(event.reason) }));

// There are no locks on an insecure page, or where the site may store nothing.
holdLockForLife().catch(() => undefined);
