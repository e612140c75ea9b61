/**
 * A model in a local folder. Its name and its files' versions are those that the native program gives
 * (`crates/native/src/folder.rs`), so that the two share what they have quantized.
 */

import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { open } from "node:fs/promises";
import path from "node:path";
import { fileURLToPath } from "node:url";

import type { Folder } from "../disk.js";
import { describe, failure, type OcellusError } from "../error.js";

const NANOSECONDS = 1_000_000_000n;

function unreadable(file: string, error: unknown): OcellusError {
  return failure("io_error", `${file} cannot be read: ${describe(error)}`);
}

function isDirectory(place: string): boolean {
  return existsSync(place) && statSync(place).isDirectory();
}

export function openFolder(name: string): Folder | undefined {
  const place = name.startsWith("file:") ? fileURLToPath(name) : name;
  if (existsSync(place)) return new LocalFolder(place);
  if (place.startsWith(".") || path.isAbsolute(place)) throw failure("not_found", `there is no file or folder ${place}`);
  return undefined;
}

class LocalFolder implements Folder {
  readonly name: string;
  readonly title: string;
  readonly gguf: string | undefined;
  readonly #folder: string;
  /** What is read as config.json. */
  readonly #config: string;

  constructor(place: string) {
    const file = isDirectory(place) ? undefined : path.basename(place);
    if (file !== undefined && !/\.(json|gguf)$/.test(file)) {
      throw failure("not_found", `${place} is a file; name a GGUF file, or the folder that holds config.json and the weights`);
    }
    // A file may be a link into the Hugging Face cache, where it has no name and no neighbours.
    this.#folder = realpathSync(file === undefined ? place : path.dirname(place));
    this.name = path.join(this.#folder, file ?? "");
    this.title = file === "config.json" ? path.basename(this.#folder) : path.basename(path.resolve(place));
    this.gguf = file?.endsWith(".gguf") ? file : undefined;
    this.#config = file?.endsWith(".json") ? file : "config.json";
  }

  #locate(file: string): string {
    return path.resolve(this.#folder, file === "config.json" ? this.#config : file);
  }

  base(name: string): Folder | undefined {
    // PEFT takes a relative path from the working directory, which is seldom that of the training.
    const place = [this.#locate(name), name].find(isDirectory);
    return place === undefined ? undefined : new LocalFolder(place);
  }

  list(): string[] {
    try {
      return readdirSync(this.name).sort();
    } catch {
      return [];
    }
  }

  describe(file: string): ReturnType<Folder["describe"]> {
    try {
      const about = statSync(this.#locate(file), { bigint: true, throwIfNoEntry: false });
      if (!about) return undefined;
      const touched = [about.ctimeNs / NANOSECONDS, about.ctimeNs % NANOSECONDS].join(".");
      return { size: Number(about.size), modified: String(about.mtimeNs), touched };
    } catch (error) {
      throw unreadable(this.#locate(file), error);
    }
  }

  read(file: string, start: number, end: number): Promise<Uint8Array> {
    return readRange(this.#locate(file), start, end).catch((error: unknown) => {
      throw unreadable(this.#locate(file), error);
    });
  }
}

async function readRange(file: string, start: number, end: number): Promise<Uint8Array> {
  const handle = await open(file);
  try {
    const { size } = await handle.stat();
    const bytes = new Uint8Array(Math.max(0, Math.min(end, size) - start));
    let filled = 0;
    while (filled < bytes.length) {
      const { bytesRead } = await handle.read(bytes, filled, bytes.length - filled, start + filled);
      if (bytesRead === 0) break;
      filled += bytesRead;
    }
    return bytes.subarray(0, filled);
  } finally {
    await handle.close();
  }
}
