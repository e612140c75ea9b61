/** The engine's end of a connection, in a worker or in place. It starts the calls in their order. */

import { waitForOtherTabs } from "./download-lock.js";
import { describe } from "./error.js";
import { buffersOf, type Call, type Events, type FromWorker, type Input, type ToWorker } from "./protocol.js";
import { spoil, useRuntime } from "./runtime.js";
import type { Inspection } from "./types.js";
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

interface Running {
  cancellation: Cancellation;
  /** Aborted when the call is cancelled, or the engine has broken down. */
  over: AbortController;
}

/** So many of these run at once as the engine answers. Every other call runs alone. */
const REQUESTS: readonly Call["method"][] = ["chat", "respond", "embed", "prompt"];

export class Host {
  readonly #post: Post;
  readonly #closed = new AbortController();
  /** The calls that wait their turn. One that is cancelled leaves, and its pictures with it. */
  readonly #waiting = new Map<number, Call>();
  readonly #running = new Map<number, Running>();
  /** Stops what the engine does while no call waits. */
  #idle: Cancellation | undefined;
  /** Whether no call may start, since the runtime is loading, the engine is tuning, or a call runs alone. */
  #isOccupied = true;
  #parallel = 1;
  #engine: Engine | undefined;
  /** The model of the host that this one replaces. */
  #inherited: Input<"load"> | undefined;
  #isBroken = false;
  #isClosing = false;

  constructor(post: Post) {
    this.#post = post;
    const crash = (error: unknown): void => {
      this.#isBroken = true;
      post({ type: "crash", message: describe(error) });
    };
    void useRuntime((error) => this.#breakDown(error), this.#closed.signal).catch(crash).then(() => this.#goOn());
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
      if (!this.#isBroken) this.#idle?.cancel();
      this.#startCalls();
    } else {
      this.#waiting.delete(message.id);
      this.#stop(this.#running.get(message.id));
    }
  }

  #stop(call: Running | undefined): void {
    if (!this.#isBroken) call?.cancellation.cancel();
    call?.over.abort();
  }

  /** Stops the work and frees the model, where there is no worker to end. */
  #close(): void {
    this.#waiting.clear();
    this.#isClosing = true;
    for (const call of this.#running.values()) this.#stop(call);
    if (!this.#isBroken) this.#idle?.cancel();
    this.#startCalls();
  }

  #fail(id: number, { code, status, message }: Pick<EngineError, "code" | "status" | "message">): void {
    this.#post({ id, type: "error", code, status, message });
  }

  /** Fails the running calls, and asks the page for a new host. */
  #breakDown(error: Error): void {
    this.#isBroken = true;
    const isAlone = this.#running.size === 1;
    const request = isAlone ? "this request" : "one of the requests that it was answering together";
    const message = `the engine stopped on ${request} (${error.message}); it may have run out of memory`;
    // First, so that what the caller sends once it has its error goes to the new host.
    this.#post({ type: "broken" });
    for (const [id, call] of this.#running) {
      this.#stop(call);
      this.#fail(id, isAlone && isEngineError(error) ? error : { code: "internal_error", status: 500, message });
    }
  }

  async #load(order: Order, over: AbortSignal, warn: (text: string) => void): Promise<Engine> {
    const loaded = new AbortController();
    over.addEventListener("abort", () => loaded.abort());
    try {
      const { download } = order;
      if (download !== undefined && !over.aborted) await waitForOtherTabs(download, loaded.signal, warn);
      this.#engine = await Engine.load(order);
    } finally {
      loaded.abort();
    }
    this.#parallel = (this.#engine.info() as Inspection).parallel;
    return this.#engine;
  }

  async #perform(call: Call, { cancellation, over }: Running): Promise<unknown> {
    const listener = (type: keyof Events, value: unknown): void => this.#post({ id: call.id, type, value });
    const order = ({ model, options }: Input<"load">): Promise<Order> => Order.place(model, options, cancellation, listener);
    const loaded = async (): Promise<Engine | undefined> => {
      if (this.#engine || !this.#inherited) return this.#engine;
      const { model, options } = this.#inherited;
      const quiet = (): void => undefined;
      return this.#load(await Order.place(model, options, cancellation, quiet), over.signal, quiet);
    };
    switch (call.method) {
      case "load":
        return (await this.#load(await order(call), over.signal, (text) => listener("warning", text))).info();
      case "inspect":
        return inspect(await order(call));
      case "chat":
        return (await loaded())?.chat(call.request, cancellation, listener);
      case "respond":
        return (await loaded())?.respond(call.request, cancellation, listener);
      case "embed":
        return (await loaded())?.embed(call.request, cancellation, listener);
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

  /** Ends what has kept all calls from starting. */
  #goOn(): void {
    this.#isOccupied = false;
    this.#startCalls();
  }

  #startCalls(): void {
    for (const call of this.#waiting.values()) {
      const isRequest = REQUESTS.includes(call.method);
      if (this.#isBroken || this.#isOccupied || this.#running.size >= (isRequest ? this.#parallel : 1)) return;
      this.#waiting.delete(call.id);
      this.#isOccupied = !isRequest;
      void this.#answer(call);
    }
    if (this.#isClosing && !this.#isOccupied && this.#running.size === 0 && !this.#closed.signal.aborted) {
      if (!this.#isBroken) this.#engine?.free();
      this.#closed.abort();
    }
  }

  async #answer(call: Call): Promise<void> {
    const { id } = call;
    const running = { cancellation: new Cancellation(), over: new AbortController() };
    this.#running.set(id, running);
    try {
      this.#post({ id, type: "result", value: await this.#perform(call, running) });
    } catch (error) {
      if (isEngineError(error)) this.#fail(id, error);
      // After any error but the engine's own, its memory cannot be trusted.
      else if (!this.isBroken) spoil(error instanceof Error ? error : new Error(String(error)));
    }
    this.#running.delete(id);
    const isIdle = this.#waiting.size + this.#running.size === 0;
    if (this.#engine && isIdle && !this.#isBroken && !this.#isClosing) await this.#tune(this.#engine);
    this.#goOn();
  }

  async #tune(engine: Engine): Promise<void> {
    this.#isOccupied = true;
    const cancellation = (this.#idle = new Cancellation());
    await engine.tune(cancellation);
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
