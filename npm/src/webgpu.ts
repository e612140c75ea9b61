/** Saying why there is no WebGPU. */

import { OcellusError } from "./error.js";

/** From MDN's browser-compat-data 8.1.9. */
const BROWSERS =
  "WebGPU is in Chrome and Edge from 113 (on Android from 121; on Linux from 144, with some GPUs), Safari from 26, " +
  "Firefox from 141 on Windows and 147 on Apple silicon, and Deno";

async function obstacle(): Promise<string | undefined> {
  const { isSecureContext, navigator } = globalThis as {
    isSecureContext?: boolean;
    navigator?: { gpu?: { requestAdapter(): Promise<unknown> } };
  };
  if (!navigator?.gpu) {
    return isSecureContext === false
      ? "this page is not a secure context, so the browser hides WebGPU; serve it over HTTPS or from localhost"
      : "this browser has no WebGPU, or has it switched off";
  }
  if (await navigator.gpu.requestAdapter().catch(() => null)) return undefined;
  return (
    "this browser has WebGPU but offers no GPU adapter; switch hardware acceleration on, and update the GPU's " +
    "driver (on Linux, Chromium may need --enable-unsafe-webgpu)"
  );
}

export async function requireWebGpu(): Promise<void> {
  const why = await obstacle();
  if (why) throw new OcellusError("no_adapter", 503, `${why}. ${BROWSERS}`);
}
