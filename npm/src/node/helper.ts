/** The script of a thread that helps with the CPU's kernels. It posts once it has started. */

import { parentPort, workerData } from "node:worker_threads";

import { type Assignment, help } from "../cpu/kernels.js";

await help(workerData as Assignment, () => parentPort?.postMessage(true));
