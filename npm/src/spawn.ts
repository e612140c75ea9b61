/** Starting the worker, wherever a bundler has put it. */

/** This module once Vite's dev server has pre-bundled it, with that server's base URL as the first group. */
const PREBUNDLED = /^(https?:.*?\/)(?:@fs|node_modules)\/.*\/deps\/[^/]+$/;

/** Before version 8, Vite's dev server moves a dependency and leaves its worker behind. It can still find it by name. */
async function spawnThroughVite(): Promise<Worker | undefined> {
  const base = PREBUNDLED.exec(import.meta.url)?.[1];
  if (!base) return undefined;
  try {
    const name = `${base}@id/ocellus/worker?worker`;
    const wrapper = (await import(/* @vite-ignore */ /* webpackIgnore: true */ name)) as { default: new () => Worker };
    return new wrapper.default();
  } catch {
    return undefined;
  }
}

export async function spawnWorker(): Promise<Worker> {
  // Bundlers find the worker by this exact expression.
  return (await spawnThroughVite()) ?? new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
}
