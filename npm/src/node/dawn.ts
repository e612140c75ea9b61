/** WebGPU from Dawn's `webgpu` package, if the user has installed it. */

import { describe } from "../error.js";

interface Gpu {
  wgslLanguageFeatures: Iterable<string>;
}

interface Dawn {
  create(options: string[]): Gpu;
  globals: { GPUSupportedFeatures: { prototype: { keys(): Iterable<string>; values?: () => Iterator<string> } } };
}

async function importDawn(): Promise<Dawn | undefined> {
  const name = "webgpu";
  try {
    return (await import(name)) as Dawn;
  } catch (error) {
    const isAbsent = (error as { code?: string }).code === "ERR_MODULE_NOT_FOUND";
    if (!isAbsent) process.emitWarning(`ocellus: the webgpu package cannot be loaded (${describe(error)})`);
    return undefined;
  }
}

/** Dawn's two sets lack parts of a `Set`, and wgpu panics without them. */
function open(dawn: Dawn): Gpu {
  const { prototype } = dawn.globals.GPUSupportedFeatures;
  prototype.values ??= function () {
    return this.keys()[Symbol.iterator]();
  };
  const gpu = dawn.create([]);
  return Object.defineProperty(gpu, "wgslLanguageFeatures", { value: new Set(gpu.wgslLanguageFeatures) });
}

/** Makes this thread look like a browser's worker, which is where wgpu looks for `navigator.gpu`. */
export async function offerWebGpu(): Promise<void> {
  const dawn = await importDawn();
  const scope = globalThis as { WorkerGlobalScope?: unknown; navigator?: object };
  scope.WorkerGlobalScope ??= Object;
  scope.navigator ??= {};
  // Node.js 20 has no such name, and later ones leave out the system, by which the GPU back end knows Metal.
  const system = process.platform === "darwin" ? "Macintosh" : process.platform;
  Object.defineProperty(scope.navigator, "userAgent", { value: `Node.js/${process.versions.node} (${system})` });
  if (!dawn) return;
  Object.assign(globalThis, dawn.globals);
  let gpu: Gpu | undefined;
  Object.defineProperty(scope.navigator, "gpu", { get: () => (gpu ??= open(dawn)) });
}
