/** Starting the engine's thread. It has globals of its own, so the caller's are left alone. */

import { MessageChannel, Worker } from "node:worker_threads";

import { describe } from "../error.js";
import type { Link } from "../protocol.js";

export function startThread(): Link {
  const { port1: port, port2: farEnd } = new MessageChannel();
  // Some of the options that a thread would inherit, such as --input-type, keep it from starting.
  const thread = new Worker(new URL("./worker.js", import.meta.url), { workerData: farEnd, transferList: [farEnd], execArgv: [] });
  return {
    port: port as unknown as MessagePort,
    isForeign: false,
    end() {
      port.close();
      void thread.terminate();
    },
    onStop(listener) {
      thread.on("error", (error) => listener(describe(error)));
      thread.on("exit", () => listener("its thread has ended"));
    },
    keepProcess(isKept) {
      for (const handle of [port, thread]) handle[isKept ? "ref" : "unref"]();
    },
  };
}
