/** The page's end of a worker. */

import { aborted, describe, OcellusError } from "./error.js";
import type { Events, FromWorker, Methods } from "./protocol.js";

export type Listeners = { [E in keyof Events]?: (value: Events[E]) => void };

interface Pending {
  listeners: Listeners;
  resolve(value: unknown): void;
  reject(error: OcellusError): void;
}

function workerFailed(reason: string): OcellusError {
  return new OcellusError("worker_failed", 500, `the Ocellus worker stopped (${reason}); create the engine again`);
}

export class Connection {
  readonly #worker: Worker;
  readonly #pending = new Map<number, Pending>();
  #nextId = 0;
  #closed: OcellusError | undefined;

  constructor() {
    try {
      // Bundlers find the worker by this exact expression.
      this.#worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
    } catch (error) {
      const remedy = "Ocellus runs in a browser, and its files must come from the page's own origin";
      throw new OcellusError("worker_failed", 500, `the worker cannot start (${describe(error)}). ${remedy}`);
    }
    this.#worker.onmessage = ({ data }: MessageEvent<FromWorker>) => this.#receive(data);
    this.#worker.onerror = (event) => this.close(workerFailed(event.message || "its script did not load"));
  }

  /** Calls a method of the worker. An abort rejects at once, and the worker stops the work soon after. */
  call<M extends keyof Methods>(
    method: M,
    args: Parameters<Methods[M]>,
    listeners: Listeners = {},
    signal?: AbortSignal,
  ): Promise<ReturnType<Methods[M]>> {
    if (this.#closed) return Promise.reject(this.#closed);
    if (signal?.aborted) return Promise.reject(aborted());
    const id = this.#nextId++;
    const abort = (): void => this.#cancel(id, aborted());
    signal?.addEventListener("abort", abort);
    const settled = new Promise<ReturnType<Methods[M]>>((resolve, reject) => {
      this.#pending.set(id, { listeners, resolve, reject });
      this.#worker.postMessage({ id, method, args });
    });
    return settled.finally(() => {
      this.#pending.delete(id);
      signal?.removeEventListener("abort", abort);
    });
  }

  /** Cancels every call, lets the worker free what it holds, and ends it. */
  async shutDown(reason: OcellusError): Promise<void> {
    for (const id of this.#pending.keys()) this.#cancel(id, reason);
    const freed = this.call("dispose", []);
    this.#closed ??= reason;
    // A worker that has stopped already holds nothing.
    await freed.catch(() => undefined);
    this.close(reason);
  }

  /** Ends the worker now. Pending and later calls reject with `reason`. */
  close(reason = aborted()): void {
    this.#closed ??= reason;
    this.#worker.terminate();
    for (const call of this.#pending.values()) call.reject(reason);
  }

  #cancel(id: number, reason: OcellusError): void {
    this.#worker.postMessage({ id, method: "cancel" });
    this.#pending.get(id)?.reject(reason);
  }

  #receive(message: FromWorker): void {
    if (message.type === "crash") {
      this.close(workerFailed(message.message));
      return;
    }
    const call = this.#pending.get(message.id);
    if (message.type === "error") call?.reject(new OcellusError(message.code, message.status, message.message));
    else if (message.type === "result") call?.resolve(message.value);
    else call?.listeners[message.type]?.(message.value as never);
  }
}

/** Does one job in a worker that lasts only as long. */
export async function withConnection<T>(job: (connection: Connection) => Promise<T>): Promise<T> {
  const connection = new Connection();
  try {
    return await job(connection);
  } finally {
    connection.close();
  }
}
