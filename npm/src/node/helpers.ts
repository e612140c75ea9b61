/** Node's threads as helpers with the CPU's kernels. They end with the engine's thread, which starts them. */

import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";

import type { Helpers } from "../cpu/helpers.js";

export const nodeHelpers: Helpers = {
  cores: availableParallelism,
  canStart: () => true,
  start(assignment) {
    const thread = new Worker(new URL("./helper.js", import.meta.url), { workerData: assignment, execArgv: [] });
    // Bun counts a thread's own threads when it decides whether to exit.
    thread.unref();
    const started = new Promise((resolve) => thread.on("message", resolve).on("error", resolve));
    return { started, end: () => void thread.terminate() };
  },
};
