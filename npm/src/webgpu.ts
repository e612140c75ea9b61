/** Saying why there is no WebGPU. */

import { failure } from "./error.js";
import { isNode } from "./server-side.js";
import type { ModelOptions } from "./types.js";

/** From MDN's browser-compat-data 8.1.9. Chrome has WebGPU from 113, but `GPUAdapter.info` only from 127. */
const BROWSERS =
  "The GPU needs Chrome or Edge from 127 (on Linux from 144, with some GPUs), Safari from 26, " +
  "Firefox from 141 on Windows and 147 on Apple silicon, or Deno. With `device: \"auto\"` and no tuning, the CPU is used";

export function needsGpu({ device = "auto", tuning }: ModelOptions): boolean {
  return device === "gpu" || (device === "auto" && typeof tuning === "string" && tuning.trim() !== "");
}

export async function obstacle(): Promise<string | undefined> {
  // There, only the engine's thread has WebGPU.
  if (isNode()) return undefined;
  const { isSecureContext, navigator } = globalThis as {
    isSecureContext?: boolean;
    navigator?: { gpu?: { requestAdapter(): Promise<object | null> } };
  };
  if (!navigator?.gpu) {
    return isSecureContext === false
      ? "this page is not a secure context, so the browser hides WebGPU; serve it over HTTPS or from localhost"
      : "this browser has no WebGPU, or has it switched off";
  }
  const adapter = await navigator.gpu.requestAdapter().catch(() => null);
  if (adapter) return "info" in adapter ? undefined : "this browser's WebGPU is too old; update the browser";
  return (
    "this browser has WebGPU but offers no GPU adapter; switch hardware acceleration on, and update the GPU's " +
    "driver (on Linux, Chromium may need --enable-unsafe-webgpu)"
  );
}

export async function requireWebGpu(): Promise<void> {
  const why = await obstacle();
  if (why) throw failure("no_adapter", `${why}. ${BROWSERS}`);
}
