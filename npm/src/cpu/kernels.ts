/** The WebAssembly module with the CPU's kernels, which `crates/cpu-wasm` defines. Each thread has an instance. */

export interface Kernels {
  __stack_pointer: WebAssembly.Global;
  lead(job: number, deadline: number): number;
  help(number: number): void;
  giveUp(): void;
  dismiss(): void;
}

/** What a helping thread is started with. */
export interface Assignment {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  /** From 1 on. */
  number: number;
}

/** The module's statics and the first thread's stack, as `scripts/build-kernels` links them. */
const OWN_BYTES = 256 << 10;
const STACK_BYTES = 128 << 10;

/** Where the stacks of so many threads end. */
export function endOfStacks(threads: number): number {
  return OWN_BYTES + (threads - 1) * STACK_BYTES;
}

export async function instantiate(module: WebAssembly.Module, memory: WebAssembly.Memory): Promise<Kernels> {
  // The memory never grows, so one view serves for good.
  const words = new Int32Array(memory.buffer);
  const env = {
    memory,
    wait: (address: number, seen: number): void => void Atomics.wait(words, address >>> 2, seen),
    wake: (address: number): void => void Atomics.notify(words, address >>> 2),
    now: (): number => performance.now(),
  };
  return (await WebAssembly.instantiate(module, { env })).exports as unknown as Kernels;
}

/** Works on the first thread's jobs until that dismisses it. */
export async function help({ module, memory, number }: Assignment, onReady: () => void): Promise<void> {
  const kernels = await instantiate(module, memory);
  // Threads that shared a stack would give wrong answers, with no trap.
  kernels.__stack_pointer.value = endOfStacks(number + 1);
  onReady();
  try {
    kernels.help(number);
  } catch {
    kernels.giveUp();
  }
}
