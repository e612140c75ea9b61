/** Starting the worker, wherever a bundler has put it. */

/** This module once Vite's dev server has pre-bundled it, with that server's base URL as the first group. */
const PREBUNDLED = /^(https?:.*?\/)(?:@fs|node_modules)\/.*\/deps\/[^/]+$/;

/** Before version 8, Vite's dev server moves a dependency and leaves its worker behind. It can say where that is. */
async function addressFromVite(): Promise<string | undefined> {
  const base = PREBUNDLED.exec(import.meta.url)?.[1];
  if (!base) return undefined;
  try {
    const question = `${base}@id/ocellus/worker?worker&url`;
    return ((await import(/* @vite-ignore */ /* webpackIgnore: true */ question)) as { default: string }).default;
  } catch {
    return undefined;
  }
}

export async function spawnWorker(): Promise<Worker> {
  const address = await addressFromVite();
  if (address) return new Worker(address, { type: "module" });
  // Bundlers find the worker by this exact expression.
  return new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
}
