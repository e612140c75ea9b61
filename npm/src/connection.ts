/** The page's end of a connection to the engine's host. A host whose engine has panicked is replaced. */

import { aborted, describe, invalidRequest, OcellusError } from "./error.js";
import { buffersOf, type Call, type Events, type FromWorker, type Input, type Link, type Methods, type ToWorker } from "./protocol.js";
import { link } from "./spawn.js";
import type { WorkerOptions } from "./types.js";

export type Listeners = { [E in keyof Events]?: (value: Events[E]) => void };

interface Pending {
  listeners: Listeners;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/** How long a caller's worker may take to load the package's script. */
const CONNECTING_MS = 30_000;
const NOT_LOADED = "the worker's script did not load; check that it is served, and that a policy's worker-src allows it";
const NOT_OURS = 'the given worker does not answer; its script must have `import "ocellus/worker"`, and it must be running';

function workerFailed(message: string): OcellusError {
  return new OcellusError("worker_failed", 500, message);
}

function workerStopped(reason: string): OcellusError {
  return workerFailed(`the Ocellus worker stopped (${reason}); create the engine again`);
}

export class Connection {
  readonly #pending = new Map<number, Pending>();
  readonly #choice: WorkerOptions["worker"];
  /** Settles once there is a host to send to, or there will be none. */
  #started: Promise<void>;
  #link: Link | undefined;
  /** Aborted when that link ends. */
  #linked = new AbortController();
  #connecting: ReturnType<typeof setTimeout> | undefined;
  /** What the worker was asked to load. */
  #load: Input<"load"> | undefined;
  /** Takes the calls that a broken worker had not begun. */
  #takeBack: ((calls: Call[]) => void) | undefined;
  #nextId = 0;
  #closed: OcellusError | undefined;

  constructor({ worker }: WorkerOptions) {
    this.#choice = worker;
    this.#started = this.#start();
  }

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
      this.#keepProcessWhileBusy();
      send().catch(reject);
    }).finally(() => {
      this.#pending.delete(id);
      this.#keepProcessWhileBusy();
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
    this.#unlink();
    for (const call of this.#pending.values()) call.reject(reason);
    this.#pending.clear();
  }

  /** An engine that nobody waits for lets a program end, disposed or not. */
  #keepProcessWhileBusy(): void {
    this.#link?.keepProcess?.(this.#pending.size > 0);
  }

  #unlink(): void {
    clearTimeout(this.#connecting);
    this.#linked.abort();
    this.#link?.end();
    this.#link = undefined;
  }

  async #start(): Promise<void> {
    try {
      this.#link = await link(this.#choice);
    } catch (error) {
      this.close(workerFailed(`the worker cannot start: ${describe(error)}`));
      return;
    }
    const { port, worker, isForeign } = this.#link;
    const { signal } = (this.#linked = new AbortController());
    port.onmessage = ({ data }: MessageEvent<FromWorker>) => this.#receive(data);
    port.onmessageerror = () => this.close(workerStopped("a message from it could not be read"));
    const onError = (event: ErrorEvent): void => {
      // What is thrown in a caller's worker may be the caller's own.
      if (isForeign && event.message) return;
      // Otherwise Deno would end the whole program.
      event.preventDefault();
      this.close(event.message ? workerStopped(event.message) : workerFailed(NOT_LOADED));
    };
    worker?.addEventListener("error", onError, { signal });
    this.#link.onStop?.((reason) => {
      if (!signal.aborted) this.close(workerStopped(reason));
    });
    this.#keepProcessWhileBusy();
    if (isForeign) this.#connecting = setTimeout(() => this.close(workerFailed(NOT_OURS)), CONNECTING_MS);
    if (this.#closed) this.#unlink();
  }

  /** Starts another host, which gets the model and the waiting calls of the broken one. */
  async #replace(): Promise<void> {
    const calls = await new Promise<Call[]>((resolve) => {
      this.#takeBack = resolve;
      this.#post({ method: "handBack" });
    });
    this.#unlink();
    await this.#start();
    this.#post({ method: "takeOver", load: this.#load });
    for (const call of calls) this.#send(call);
  }

  #post(message: ToWorker): void {
    this.#link?.port.postMessage(message, buffersOf(message));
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

  #receive(message: FromWorker): void {
    if (message.type === "crash") {
      this.close(workerFailed(message.message));
    } else if (message.type === "broken") {
      this.#started = this.#replace();
    } else if (message.type === "handedBack") {
      this.#takeBack?.(message.calls);
    } else if (message.type === "connected") {
      clearTimeout(this.#connecting);
    } else if (message.type === "alive") {
      const { signal } = this.#linked;
      const ended = (): void => {
        if (!signal.aborted) this.close(workerStopped("it was ended from outside"));
      };
      navigator.locks.request(message.lock, { signal }, ended).catch(() => undefined);
    } else {
      const call = this.#pending.get(message.id);
      if (message.type === "error") call?.reject(new OcellusError(message.code, message.status, message.message));
      else if (message.type === "result") call?.resolve(message.value);
      else call?.listeners[message.type]?.(message.value as never);
    }
  }
}

/** Does one job with a host that lasts only as long. */
export async function withConnection<T>(options: WorkerOptions, job: (connection: Connection) => Promise<T>): Promise<T> {
  const connection = new Connection(options);
  try {
    return await job(connection);
  } finally {
    connection.close();
  }
}
