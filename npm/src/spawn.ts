/** Starting the worker, wherever a bundler has put it. */

export function spawnWorker(): Worker {
  // Bundlers find the worker by this exact expression.
  return new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
}
