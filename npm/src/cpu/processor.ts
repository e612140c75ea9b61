/** What this realm can do with the processor. */

import { helpers } from "./helpers.js";

/** A module whose function `f(a, b)` fills two vectors with those bytes, and gives a lane of their relaxed dot product. */
const DOT_PRODUCT = [
  ...[0, 97, 115, 109, 1, 0, 0, 0],
  ...[1, 7, 1, 96, 2, 127, 127, 1, 127],
  ...[3, 2, 1, 0],
  ...[7, 5, 1, 1, 102, 0, 0],
  ...[10, 22, 1, 20, 0, 32, 0, 253, 15, 32, 1, 253, 15, 65, 0, 253, 15, 253, 147, 2, 253, 27, 0, 11],
];

/** Their names, the best first. */
export function instructionSets(): string[] {
  const bytes = new Uint8Array(DOT_PRODUCT);
  if (!WebAssembly.validate(bytes)) return ["simd128"];
  const dot = new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports.f as (a: number, b: number) => number;
  // Under a flag, Node.js 20 takes the instruction and gives other products.
  if (dot(-3, 5) !== -60) return ["simd128"];
  // Only x86 reads the second operand without its sign.
  const isX86 = dot(1, -1) === 4 * 255;
  return [...(isX86 ? ["relaxed-simd-x86"] : []), "relaxed-simd", "simd128"];
}

/** Threads need memory that can be shared, and a first thread that may wait for them, which a page's own may not. */
export function hasThreads(): boolean {
  try {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 1, 0);
  } catch {
    return false;
  }
  return helpers().canStart();
}

export function cores(): number {
  return helpers().cores();
}
