/** The memory and the threads that the CPU back end runs in. `crates/web/src/driver.rs` calls all this. */

import { disk } from "../disk.js";
import { describe } from "../error.js";
import { type Helper, helpers } from "./helpers.js";
import { type Assignment, endOfStacks, instantiate, type Kernels } from "./kernels.js";

export { cores, hasThreads, instructionSets } from "./processor.js";

const PAGE_BYTES = 1 << 16;

export function now(): number {
  return performance.now();
}

/** Lets waiting messages in. A timer would take 4 ms, and far longer in a hidden tab. */
export function pause(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = (): void => {
      port1.close();
      resolve();
    };
    port2.postMessage(null);
  });
}

async function fetchKernels(isRelaxed: boolean): Promise<ArrayBuffer> {
  // Bundlers find the files by these exact expressions.
  const response = await fetch(
    isRelaxed ? new URL("../wasm/cpu-relaxed.wasm", import.meta.url) : new URL("../wasm/cpu.wasm", import.meta.url),
  );
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.arrayBuffer();
}

async function compile(isRelaxed: boolean): Promise<WebAssembly.Module> {
  try {
    return await WebAssembly.compile(await (disk()?.readWasm(isRelaxed ? "cpu-relaxed" : "cpu") ?? fetchKernels(isRelaxed)));
  } catch (error) {
    const remedy = "check that it is served beside the package's other WebAssembly files";
    throw new Error(`the file with the CPU's kernels cannot be loaded (${describe(error)}); ${remedy}`, { cause: error });
  }
}

/** Adds a helper to `team`, and waits until it helps or has failed to. The other threads do the work of one that has. */
async function recruit(assignment: Assignment, team: Helper[]): Promise<void> {
  const helper = helpers().start(assignment);
  team.push(helper);
  await helper.started;
}

function stop(kernels: Kernels, team: Helper[]): void {
  kernels.dismiss();
  for (const helper of team) helper.end();
}

/** An engine that has panicked frees nothing, and its helpers would hold their memory for good. */
const abandoned = new FinalizationRegistry<Parameters<typeof stop>>((parts) => stop(...parts));

class Machine {
  /** Where the bytes that were asked for start. */
  readonly address: number;
  readonly #bytes: Uint8Array;
  readonly #kernels: Kernels;
  readonly #team: Helper[];

  constructor(address: number, memory: WebAssembly.Memory, kernels: Kernels, team: Helper[]) {
    this.address = address;
    this.#bytes = new Uint8Array(memory.buffer);
    this.#kernels = kernels;
    this.#team = team;
    abandoned.register(this, [kernels, team], this);
  }

  write(address: number, bytes: Uint8Array): void {
    this.#bytes.set(bytes, address);
  }

  read(address: number, bytes: Uint8Array): void {
    bytes.set(this.#bytes.subarray(address, address + bytes.length));
  }

  lead(job: number, deadline: number): number {
    const tiles = this.#kernels.lead(job, deadline);
    if (tiles < 0) throw new Error("a thread has stopped");
    return tiles;
  }

  free(): void {
    abandoned.unregister(this);
    stop(this.#kernels, this.#team);
  }
}

/** It throws a `RangeError` if there is not so much memory. */
export async function startMachine(bytes: number, threads: number, isRelaxed: boolean): Promise<Machine> {
  const module = await compile(isRelaxed);
  const address = endOfStacks(threads);
  const pages = Math.ceil((address + bytes) / PAGE_BYTES);
  // A page that is not isolated can make shared memory too, though it cannot post it.
  const memory = new WebAssembly.Memory({ initial: pages, maximum: pages, shared: true });
  const kernels = await instantiate(module, memory);
  const team: Helper[] = [];
  await Promise.allSettled(Array.from({ length: threads - 1 }, (_, at) => recruit({ module, memory, number: at + 1 }, team)));
  return new Machine(address, memory, kernels, team);
}
