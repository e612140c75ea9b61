/** A picture on the disk. */

import { readFile, stat } from "node:fs/promises";

import { describe, OcellusError } from "../error.js";
import type { Slot } from "../pictures/slot.js";

/** Takes a `file:` URL. */
export async function readPicture(url: string, slot: Slot): Promise<Blob> {
  try {
    const about = await stat(new URL(url));
    // A pipe or a device may never end.
    if (!about.isFile()) throw new Error("it is not a file");
    slot.checkBytes(about.size);
    return new Blob([new Uint8Array(await readFile(new URL(url)))]);
  } catch (error) {
    throw error instanceof OcellusError ? error : slot.invalid(`cannot be read (${describe(error)})`);
  }
}
