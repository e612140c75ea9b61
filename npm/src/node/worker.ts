/** The script of the engine's thread. */

import { readFile } from "node:fs/promises";
import { workerData } from "node:worker_threads";

import { useHelpers } from "../cpu/helpers.js";
import { useDisk } from "../disk.js";
import { hostAt } from "../host.js";
import { spoil } from "../runtime.js";
import { offerWebGpu } from "./dawn.js";
import { openFolder } from "./folder.js";
import { nodeHelpers } from "./helpers.js";
import { DiskStore, usersCache } from "./store.js";

useDisk({
  store: new DiskStore(usersCache()),
  openFolder,
  readWasm: (name) => readFile(new URL(`../wasm/${name}.wasm`, import.meta.url)),
});
useHelpers(nodeHelpers);
await offerWebGpu();

const host = hostAt(workerData as MessagePort);

process.on("uncaughtException", (error) => {
  // The engine has panicked, or its stack or its memory has run out. The caller's side then starts another thread.
  if (error instanceof RangeError || error instanceof WebAssembly.RuntimeError) spoil(error);
  if (!host.isBroken) throw error;
});
