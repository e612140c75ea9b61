/** The page's end of a worker. A worker whose engine has panicked is replaced. */

import { aborted, describe, invalidRequest, OcellusError } from "./error.js";
import { buffersOf, type Call, type Events, type FromWorker, type Input, type Methods, type ToWorker } from "./protocol.js";
import { spawnWorker } from "./spawn.js";

export type Listeners = { [E in keyof Events]?: (value: Events[E]) => void };

interface Pending {
  listeners: Listeners;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

function workerFailed(reason: string): OcellusError {
  return new OcellusError("worker_failed", 500, `the Ocellus worker stopped (${reason}); create the engine again`);
}

export class Connection {
  readonly #pending = new Map<number, Pending>();
  /** Settles once there is a worker to send to, or there will be none. */
  #started = this.#start();
  #worker: Worker | undefined;
  /** What the worker was asked to load. */
  #load: Input<"load"> | undefined;
  /** Takes the calls that a broken worker had not begun. */
  #takeBack: ((calls: Call[]) => void) | undefined;
  #nextId = 0;
  #closed: OcellusError | undefined;

  /**
   * Calls a method of the worker with what `prepare` gives. An abort rejects at once, in either step, and the work
   * stops soon after: `prepare` is told by its `stop`.
   */
  call<M extends keyof Methods>(
    method: M,
    prepare: (stop: AbortSignal) => Input<M> | Promise<Input<M>>,
    listeners: Listeners = {},
    signal?: AbortSignal,
  ): Promise<ReturnType<Methods[M]>> {
    if (this.#closed) return Promise.reject(this.#closed);
    if (signal?.aborted) return Promise.reject(aborted());
    const id = this.#nextId++;
    const over = new AbortController();
    signal?.addEventListener("abort", () => this.#cancel(id, aborted()), { signal: over.signal });
    const send = async (): Promise<void> => {
      const input = prepare(over.signal);
      // A worker that cannot start is the first thing to report.
      await Promise.allSettled([input]);
      await this.#started;
      this.#send({ id, method, ...(await input) } as Call);
    };
    return new Promise<ReturnType<Methods[M]>>((resolve, reject) => {
      this.#pending.set(id, { listeners, resolve, reject });
      send().catch(reject);
    }).finally(() => {
      this.#pending.delete(id);
      over.abort();
    });
  }

  /** Cancels every call, lets the worker free what it holds, and ends it. */
  async shutDown(reason: OcellusError): Promise<void> {
    for (const id of this.#pending.keys()) this.#cancel(id, reason);
    const freed = this.call("dispose", () => ({}));
    this.#closed ??= reason;
    // A worker that has stopped already holds nothing.
    await freed.catch(() => undefined);
    this.close(reason);
  }

  /** Ends the worker now. Pending and later calls reject with `reason`. */
  close(reason = aborted()): void {
    this.#closed ??= reason;
    this.#worker?.terminate();
    for (const call of this.#pending.values()) call.reject(reason);
    this.#pending.clear();
  }

  async #start(): Promise<void> {
    try {
      this.#worker = await spawnWorker();
    } catch (error) {
      const remedy = "Ocellus runs in a browser, and its files must come from the page's own origin";
      this.close(new OcellusError("worker_failed", 500, `the worker cannot start (${describe(error)}). ${remedy}`));
      return;
    }
    const worker = this.#worker;
    if (this.#closed) worker.terminate();
    worker.onmessage = ({ data }: MessageEvent<FromWorker>) => this.#receive(worker, data);
    worker.onmessageerror = () => this.close(workerFailed("a message from it could not be read"));
    worker.onerror = (event) => {
      // Otherwise Deno would end the whole program.
      event.preventDefault();
      this.close(workerFailed(event.message || "its script did not load"));
    };
  }

  /** Starts another worker, which gets the model and the waiting calls of the broken one. */
  async #replace(broken: Worker): Promise<void> {
    const calls = await new Promise<Call[]>((resolve) => {
      this.#takeBack = resolve;
      broken.postMessage({ method: "handBack" } satisfies ToWorker);
    });
    this.#worker = undefined;
    broken.terminate();
    await this.#start();
    this.#post({ method: "takeOver", load: this.#load });
    for (const call of calls) this.#send(call);
  }

  #post(message: ToWorker): void {
    this.#worker?.postMessage(message, buffersOf(message));
  }

  #send(call: Call): void {
    if (!this.#pending.has(call.id)) return;
    if (call.method === "load") this.#load = call;
    try {
      this.#post(call);
    } catch (error) {
      throw invalidRequest(`the options cannot be sent to the worker: ${describe(error)}`);
    }
  }

  #cancel(id: number, reason: OcellusError): void {
    this.#post({ id, method: "cancel" });
    this.#pending.get(id)?.reject(reason);
    this.#pending.delete(id);
  }

  #receive(worker: Worker, message: FromWorker): void {
    if (message.type === "crash") {
      this.close(workerFailed(message.message));
    } else if (message.type === "broken") {
      this.#started = this.#replace(worker);
    } else if (message.type === "handedBack") {
      this.#takeBack?.(message.calls);
    } else if (message.type === "alive") {
      const ended = (): void => {
        if (worker === this.#worker) this.close(workerFailed("it was ended from outside"));
      };
      navigator.locks.request(message.lock, ended).catch(() => undefined);
    } else {
      const call = this.#pending.get(message.id);
      if (message.type === "error") call?.reject(new OcellusError(message.code, message.status, message.message));
      else if (message.type === "result") call?.resolve(message.value);
      else call?.listeners[message.type]?.(message.value as never);
    }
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
