/** The way from the package's common code to that for Node.js and Bun, which no browser or bundler should follow. */

import type { Slot } from "./pictures/slot.js";
import type { Link } from "./protocol.js";

/** What `node/index.ts` exports. */
interface ForNode {
  startThread(): Link;
  readPicture(url: string, slot: Slot): Promise<Blob>;
}

/** Whether this is Node.js or Bun. Deno, and Electron's pages and workers, have a `process` too, and run as a browser does. */
export function isNode(): boolean {
  const { process } = globalThis as { process?: { type?: string; versions?: { node?: string } } };
  return process?.versions?.node !== undefined && !("Deno" in globalThis) && !["renderer", "worker"].includes(process.type ?? "");
}

export async function forNode(): Promise<ForNode> {
  // Not a constant in the call, which every bundler would follow.
  const file = ["./node", "index.js"].join("/");
  try {
    return (await import(/* @vite-ignore */ /* webpackIgnore: true */ file)) as ForNode;
  } catch (error) {
    throw new Error("the package's files for Node.js cannot be loaded; leave `ocellus` out of a server's bundle", { cause: error });
  }
}
