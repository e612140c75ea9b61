/** The threads that help with the CPU's kernels: a browser's workers, unless Node's thread has named others. */

import type { Assignment } from "./kernels.js";

export interface Helper {
  /** It is fulfilled once the thread helps, or has failed to start. */
  started: Promise<unknown>;
  end(): void;
}

export interface Helpers {
  /** The threads that the processor runs at once. */
  cores(): number;
  /** Whether a thread can be started, and be given shared memory. */
  canStart(): boolean;
  start(assignment: Assignment): Helper;
}

const workers: Helpers = {
  cores: () => navigator.hardwareConcurrency || 1,
  canStart: () => typeof Worker !== "undefined" && (globalThis as { crossOriginIsolated?: boolean }).crossOriginIsolated !== false,
  start(assignment) {
    // Bundlers find the worker by this exact expression.
    const worker = new Worker(new URL("./thread.js", import.meta.url), { type: "module" });
    const started = new Promise((resolve) => {
      worker.onmessage = resolve;
      worker.onerror = (event): void => {
        event.preventDefault();
        resolve(false);
      };
      worker.postMessage(assignment);
    });
    return { started, end: () => worker.terminate() };
  },
};

let current = workers;

export function useHelpers(given: Helpers): void {
  current = given;
}

export function helpers(): Helpers {
  return current;
}
