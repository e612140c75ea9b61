/** Starting a host for the engine: in the package's worker, in the caller's, in place, or in a thread of Node's. */

import { describe } from "./error.js";
import { hostAt } from "./host.js";
import { ADOPT, CONNECT, type Link, type ToWorker } from "./protocol.js";
import { forNode, isNode } from "./server-side.js";
import type { WorkerOptions } from "./types.js";

/** This module once Vite's dev server has pre-bundled it, with that server's base URL as the first group. */
const PREBUNDLED = /^(https?:.*?\/)(?:@fs|node_modules)\/.*\/deps\/[^/]+$/;

/** Before version 8, Vite's dev server moves a dependency and leaves its worker behind. It can still find it by name. */
async function spawnThroughVite(): Promise<Worker | undefined> {
  const base = PREBUNDLED.exec(import.meta.url)?.[1];
  if (!base) return undefined;
  try {
    const name = `${base}@id/ocellus/worker?worker`;
    const wrapper = (await import(/* @vite-ignore */ /* webpackIgnore: true */ name)) as { default: new () => Worker };
    return new wrapper.default();
  } catch {
    return undefined;
  }
}

async function spawnOwn(): Promise<Worker> {
  if (typeof Worker === "undefined") {
    throw new Error("there are no workers here. Ocellus runs in a browser, Node.js, Bun or Deno; in a service worker, set `worker: false`");
  }
  try {
    // Bundlers find the worker by this exact expression.
    return (await spawnThroughVite()) ?? new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  } catch (error) {
    const remedy = describe(error).includes("Trusted")
      ? "With Trusted Types, start the worker yourself and give it as the `worker` option"
      : "The package's files must come from the page's own origin";
    throw new Error(`${describe(error)}. ${remedy}`, { cause: error });
  }
}

export async function link(choice: WorkerOptions["worker"]): Promise<Link> {
  if (isNode()) return (await forNode()).startThread();
  if (choice === undefined || choice === true) {
    const worker = await spawnOwn();
    worker.postMessage(ADOPT);
    return { port: worker, worker, isForeign: false, end: () => worker.terminate() };
  }
  const worker = typeof choice === "function" ? await choice() : choice;
  const { port1: port, port2: farEnd } = new MessageChannel();
  const close = (): void => {
    port.postMessage({ method: "close" } satisfies ToWorker);
    port.close();
  };
  if (worker === false) {
    hostAt(farEnd);
    return { port, isForeign: false, end: close };
  }
  if (typeof (worker as Partial<Worker> | null)?.terminate !== "function") {
    throw new Error("the `worker` option must be a Worker, a function that makes one, or false");
  }
  worker.postMessage(CONNECT, [farEnd]);
  return { port, worker, isForeign: true, end: worker === choice ? close : () => worker.terminate() };
}
