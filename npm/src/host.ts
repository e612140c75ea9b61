/** The engine's end of a connection, in a worker or in place. It runs the calls one after another. */

import { describe } from "./error.js";
import { buffersOf, type Call, type Events, type FromWorker, type Input, type ToWorker } from "./protocol.js";
import { spoil, useRuntime } from "./runtime.js";
import {
  bench,
  Cancellation,
  Engine,
  inspect,
  listCache,
  Order,
  preview,
  removeFromCache,
  selfTest,
} from "./wasm/ocellus.js";

type Post = (message: FromWorker, transfer?: ArrayBuffer[]) => void;

interface EngineError extends Error {
  code: string;
  status: number;
}

function isEngineError(error: unknown): error is EngineError {
  return error instanceof Error && "status" in error && "code" in error;
}

export class Host {
  readonly #post: Post;
  readonly #closed = new AbortController();
  /** The calls that wait their turn. One that is cancelled leaves, and its pictures with it. */
  readonly #waiting = new Map<number, Call>();
  #running: { id: number; cancellation: Cancellation } | undefined;
  /** Stops what the engine does while no call waits. */
  #idle: Cancellation | undefined;
  #queue: Promise<unknown>;
  #engine: Engine | undefined;
  /** The model of the host that this one replaces. */
  #inherited: Input<"load"> | undefined;
  #isBroken = false;
  #isClosing = false;

  constructor(post: Post) {
    this.#post = post;
    this.#queue = useRuntime((error) => this.#breakDown(error), this.#closed.signal).catch((error: unknown) => {
      this.#isBroken = true;
      post({ type: "crash", message: describe(error) });
    });
  }

  get isBroken(): boolean {
    return this.#isBroken;
  }

  receive(message: ToWorker): void {
    if (message.method === "takeOver") {
      this.#inherited = message.load;
    } else if (message.method === "handBack") {
      const calls = [...this.#waiting.values()];
      this.#post({ type: "handedBack", calls }, calls.flatMap(buffersOf));
    } else if (message.method === "close") {
      this.#close();
    } else if (message.method !== "cancel") {
      this.#waiting.set(message.id, message);
      if (this.#isBroken) return;
      this.#idle?.cancel();
      this.#queue = this.#queue.then(() => this.#answerNext()).then(() => this.#tuneIfIdle());
    } else if (this.#running?.id === message.id && !this.#isBroken) {
      this.#running.cancellation.cancel();
    } else {
      this.#waiting.delete(message.id);
    }
  }

  /** Stops the work and frees the model, where there is no worker to end. */
  #close(): void {
    this.#waiting.clear();
    this.#isClosing = true;
    if (this.#isBroken) return;
    this.#running?.cancellation.cancel();
    this.#idle?.cancel();
    this.#queue = this.#queue.then(() => {
      if (!this.#isBroken) this.#engine?.free();
      this.#closed.abort();
    });
  }

  #fail(id: number, { code, status, message }: Pick<EngineError, "code" | "status" | "message">): void {
    this.#post({ id, type: "error", code, status, message });
  }

  /** Fails the running call, and asks the page for a new host. */
  #breakDown(error: Error): void {
    this.#isBroken = true;
    const message = `the engine stopped on this request (${error.message}); it may have run out of memory`;
    // First, so that what the caller sends once it has its error goes to the new host.
    this.#post({ type: "broken" });
    if (!this.#running) return;
    this.#fail(this.#running.id, isEngineError(error) ? error : { code: "internal_error", status: 500, message });
  }

  async #perform(call: Call, cancellation: Cancellation): Promise<unknown> {
    const listener = (type: keyof Events, value: unknown): void => this.#post({ id: call.id, type, value });
    const order = ({ model, options }: Input<"load">): Promise<Order> => Order.place(model, options, cancellation, listener);
    const loaded = async (): Promise<Engine | undefined> => {
      if (this.#engine || !this.#inherited) return this.#engine;
      const { model, options } = this.#inherited;
      return (this.#engine = await Engine.load(await Order.place(model, options, cancellation, () => undefined)));
    };
    switch (call.method) {
      case "load":
        this.#engine = await Engine.load(await order(call));
        return this.#engine.info();
      case "inspect":
        return inspect(await order(call));
      case "chat":
        return (await loaded())?.chat(call.request, cancellation, listener);
      case "respond":
        return (await loaded())?.respond(call.request, cancellation, listener);
      case "preview":
        return preview(await order(call), call.request, call.tiles);
      case "prompt":
        return (await loaded())?.prompt(call.request, call.tiles);
      case "bench":
        return bench(await order(call), call.what);
      case "selfTest":
        return selfTest(await order(call), call.synthetic);
      case "listCache":
        return listCache();
      case "removeFromCache":
        return removeFromCache(call.model);
      case "dispose":
        this.#engine?.free();
        return (this.#engine = undefined);
    }
  }

  async #answerNext(): Promise<void> {
    const [call] = this.#waiting.values();
    if (!call || this.#isBroken) return;
    const { id } = call;
    this.#waiting.delete(id);
    this.#running = { id, cancellation: new Cancellation() };
    try {
      this.#post({ id, type: "result", value: await this.#perform(call, this.#running.cancellation) });
    } catch (error) {
      if (isEngineError(error)) this.#fail(id, error);
      // After any error but the engine's own, its memory cannot be trusted.
      else if (!this.isBroken) spoil(error instanceof Error ? error : new Error(String(error)));
    }
    this.#running = undefined;
  }

  async #tuneIfIdle(): Promise<void> {
    if (!this.#engine || this.#waiting.size > 0 || this.#isBroken || this.#isClosing) return;
    const cancellation = (this.#idle = new Cancellation());
    await this.#engine.tune(cancellation);
    this.#idle = undefined;
    cancellation.free();
  }
}

/** Answers the calls that come through one end of a channel. */
export function hostAt(port: MessagePort): Host {
  const host = new Host((message, transfer = []) => port.postMessage(message, transfer));
  port.onmessage = ({ data }: MessageEvent<ToWorker>) => host.receive(data);
  port.postMessage({ type: "connected" } satisfies FromWorker);
  return host;
}
