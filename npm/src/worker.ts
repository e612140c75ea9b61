/** The worker: it owns the WebAssembly engine and runs the page's calls one after another. */

import { describe } from "./error.js";
import type { Call, Events, FromWorker, ToWorker } from "./protocol.js";
import start, { Cancellation, Engine, inspect, listCache, preview, removeFromCache } from "./wasm/ocellus.js";

const started = start();
const cancellations = new Map<number, Promise<Cancellation>>();
let queue: Promise<unknown> = started;
let engine: Engine | undefined;

function post(message: FromWorker): void {
  postMessage(message);
}

async function perform(call: Call, cancellation: Cancellation): Promise<unknown> {
  const listener = (type: keyof Events, value: unknown): void => post({ id: call.id, type, value });
  switch (call.method) {
    case "load":
      engine = await Engine.load(...call.args, listener);
      return engine.info();
    case "inspect":
      return inspect(...call.args, listener);
    case "chat":
      return engine?.chat({ json: call.args[0], pictures: [] }, cancellation, listener);
    case "preview":
      return preview(call.args[0], call.args[1], { json: call.args[2], pictures: [] }, call.args[3], listener);
    case "prompt":
      return engine?.prompt({ json: call.args[0], pictures: [] }, call.args[1]);
    case "listCache":
      return listCache();
    case "removeFromCache":
      return removeFromCache(...call.args);
    case "dispose":
      engine?.free();
      return (engine = undefined);
  }
}

async function answer(call: Call, cancellation: Cancellation): Promise<void> {
  try {
    post({ id: call.id, type: "result", value: await perform(call, cancellation) });
  } catch (error) {
    // The engine's own errors have a status. After any other, its memory cannot be trusted.
    if (!(error instanceof Error && "status" in error && "code" in error)) throw error;
    post({ id: call.id, type: "error", code: String(error.code), status: Number(error.status), message: error.message });
  } finally {
    cancellations.delete(call.id);
  }
}

onmessage = ({ data }: MessageEvent<ToWorker>): void => {
  if (data.method === "cancel") {
    void cancellations.get(data.id)?.then((cancellation) => cancellation.cancel());
    return;
  }
  const cancellation = started.then(() => new Cancellation());
  cancellations.set(data.id, cancellation);
  queue = queue.then(async () => answer(data, await cancellation));
};

addEventListener("unhandledrejection", (event) => post({ type: "crash", message: describe(event.reason) }));
