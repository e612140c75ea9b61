/** The WebAssembly module. Each realm has one instance, which all of its hosts share. */

import { disk } from "./disk.js";
import { describe } from "./error.js";
import { dropUnknownLimits } from "./limits.js";
import start, { onPanic, restart } from "./wasm/ocellus.js";

/** Each hears, once, that the instance cannot be used any more. */
const users = new Set<(error: Error) => void>();
let started: Promise<void> | undefined;
let isSpoiled = false;

/** Declares the instance broken. The next call of `useRuntime` makes another. */
export function spoil(error: Error): void {
  isSpoiled = true;
  for (const user of users) user(error);
  users.clear();
}

function explain(error: unknown): Error {
  const reason = describe(error);
  // Browsers ask for 'unsafe-eval' here, which allows far more than is needed.
  if (/Content.Security.Policy|\bCSP\b|unsafe-eval/i.test(reason)) {
    return new Error("the Content-Security-Policy forbids WebAssembly; add 'wasm-unsafe-eval' to its script-src");
  }
  const remedy = "check that it is served beside the package's scripts, and that a policy's connect-src allows it";
  return new Error(`the engine's WebAssembly file cannot be loaded (${reason}); ${remedy}`);
}

async function load(): Promise<void> {
  await start({ module_or_path: disk()?.readWasm("ocellus_bg") }).catch((error: unknown) => {
    started = undefined;
    throw explain(error);
  });
  dropUnknownLimits();
  onPanic(spoil);
  // Node's thread has no such event, and listens in its own way.
  if (disk()) return;
  // Without a panic the engine stops when its memory runs out. That happens in a task of its own.
  addEventListener("error", (event) => {
    if (!(event.error instanceof WebAssembly.RuntimeError) || !event.error.stack?.includes("ocellus")) return;
    event.preventDefault();
    spoil(event.error);
  });
}

/** Resolves once the module can be called. `onBreak` hears if it breaks, unless `until` is aborted by then. */
export async function useRuntime(onBreak: (error: Error) => void, until: AbortSignal): Promise<void> {
  await (started ??= load());
  if (isSpoiled) {
    isSpoiled = false;
    restart();
    onPanic(spoil);
  }
  if (!until.aborted) users.add(onBreak);
  until.addEventListener("abort", () => users.delete(onBreak));
}
