/** The cache on disk: a file for each key, as the native program keeps it (`crates/native/src/disk.rs`). */

import { randomUUID } from "node:crypto";
import { mkdir, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import path from "node:path";

import type { Store } from "../disk.js";

/** `OCELLUS_CACHE`, or else `ocellus` in the user's cache folder. */
export function usersCache(): string {
  const { OCELLUS_CACHE: given, LOCALAPPDATA: onWindows, XDG_CACHE_HOME: onOthers = "" } = process.env;
  if (given) return path.resolve(given);
  if (process.platform === "win32") return path.join(onWindows ?? path.join(homedir(), "AppData/Local"), "ocellus");
  if (process.platform === "darwin") return path.join(homedir(), "Library/Caches/ocellus");
  return path.join(path.isAbsolute(onOthers) ? onOthers : path.join(homedir(), ".cache"), "ocellus");
}

/** Treats a path that does not exist as empty. Another process may rename or remove an entry at any time. */
function emptyIfAbsent(error: unknown): [] {
  if ((error as { code?: string }).code === "ENOENT") return [];
  throw error;
}

/** Several processes may share it, since a file appears whole, by renaming. */
export class DiskStore implements Store {
  readonly #root: string;

  constructor(root: string) {
    this.#root = root;
  }

  get(key: string): Promise<Uint8Array> {
    return readFile(path.join(this.#root, key));
  }

  async put(key: string, value: Uint8Array): Promise<void> {
    const file = path.join(this.#root, key);
    const unfinished = path.join(path.dirname(file), `.tmp${randomUUID()}`);
    await mkdir(path.dirname(file), { recursive: true });
    try {
      await writeFile(unfinished, value, { mode: 0o600 });
      await rename(unfinished, file);
    } catch (error) {
      await rm(unfinished, { force: true });
      throw error;
    }
  }

  async list(folder: string): Promise<[string, number][]> {
    const names = await readdir(path.join(this.#root, folder)).catch(emptyIfAbsent);
    const lists = await Promise.all(names.map((name) => this.#entriesAt(folder + name).catch(emptyIfAbsent)));
    return lists.flat();
  }

  async #entriesAt(key: string): Promise<[string, number][]> {
    const about = await stat(path.join(this.#root, key));
    return about.isDirectory() ? this.list(`${key}/`) : [[key, about.size]];
  }

  remove(folder: string): Promise<void> {
    // A load may be adding files. It stops once it finds its model's name gone.
    return rm(path.join(this.#root, folder), { recursive: true, force: true, maxRetries: 20, retryDelay: 0 });
  }
}
