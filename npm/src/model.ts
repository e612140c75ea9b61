/** What a caller gives as a model, as the worker takes it. */

import { describe, failure, invalidRequest, OcellusError } from "./error.js";
import type { Model } from "./protocol.js";
import type { ModelSource } from "./types.js";
import { isRecord, kindOf } from "./values.js";

/** A picked file, with the folders above it, from the picked one down. */
interface Entry {
  folders: string[];
  name: string;
  open(): File | Promise<File>;
}

/** Bounds the walk when someone picks a whole disk. */
const MOST_ENTRIES = 10_000;
const CONFIGS = ["config.json", "adapter_config.json"];

/** An address that starts with `/` or `.` is relative to the page. Deno has no page. */
export function resolve(address: string): string {
  const base = (globalThis as { location?: Location }).location?.href;
  return base && /^[./]/.test(address) ? new URL(address, base).href : address;
}

export async function modelFrom(source: ModelSource, stop: AbortSignal): Promise<Model> {
  const kind = kindOf(source);
  if (kind === "String" || kind === "URL") return resolve((source as string | URL).toString());
  try {
    if (kind === "FileSystemDirectoryHandle") {
      return await gather(await walk(source as FileSystemDirectoryHandle, stop));
    }
    if (kind === "FileList" || kind === "Array") return await gather([...(source as Iterable<unknown>)].map(entryOf));
  } catch (error) {
    if (error instanceof OcellusError) throw error;
    throw failure("io_error", `the picked folder cannot be read (${describe(error)}); pick it again`);
  }
  throw invalidRequest(`the model has the type ${kind}; give a hub id, a URL, a list of files or a directory handle`);
}

function entryOf(value: unknown): Entry {
  if (!isRecord(value) || kindOf(value) !== "File") {
    throw invalidRequest(`the model's list of files holds a value of the type ${kindOf(value)}`);
  }
  const path = typeof value.webkitRelativePath === "string" ? value.webkitRelativePath : "";
  const file = value as unknown as File;
  return { folders: path.split("/").slice(0, -1), name: file.name, open: () => file };
}

async function walk(picked: FileSystemDirectoryHandle, stop: AbortSignal): Promise<Entry[]> {
  const entries: Entry[] = [];
  const found = [{ directory: picked, folders: [picked.name] }];
  for (const { directory, folders } of found) {
    for await (const handle of directory.values()) {
      stop.throwIfAborted();
      if (entries.length + found.length > MOST_ENTRIES) {
        throw invalidRequest(`${picked.name} holds over ${MOST_ENTRIES} files; pick the model's own folder`);
      }
      const { name } = handle;
      if (handle.kind === "file") entries.push({ folders, name, open: () => handle.getFile() });
      else if (!name.startsWith(".")) found.push({ directory: handle, folders: [...folders, name] });
    }
  }
  return entries;
}

/** The highest folder with a model's or an adapter's config, since a snapshot of the hub may also have an onnx/config.json. */
function modelFolder(entries: Entry[]): string[] {
  const visible = ({ folders }: Entry): boolean => !folders.slice(1).some((folder) => folder.startsWith("."));
  const configs = entries.filter((entry) => CONFIGS.includes(entry.name) && visible(entry));
  const depth = Math.min(...configs.map(({ folders }) => folders.length));
  const [first, ...rivals] = configs.filter(({ folders }) => folders.length === depth).map(({ folders }) => folders);
  const rival = rivals.find((folders) => folders.join("/") !== first?.join("/"));
  if (depth > 0 && first && rival) {
    throw invalidRequest(`there are models in both ${first.join("/")} and ${rival.join("/")}; pick one of them`);
  }
  return first ?? entries[0]?.folders.slice(0, 1) ?? [];
}

async function gather(entries: Entry[]): Promise<Model> {
  const root = modelFolder(entries);
  const files = new Map<string, File>();
  for (const entry of entries.filter(({ folders }) => root.every((folder, level) => folder === folders[level]))) {
    const path = [...entry.folders.slice(root.length), entry.name].join("/");
    if (files.has(path)) throw invalidRequest(`two of the picked files are named ${path}; pick one model's files`);
    files.set(path, await entry.open());
  }
  const [largest] = [...files.values()].sort((a, b) => b.size - a.size);
  if (!largest) throw invalidRequest("no files were picked; pick the model's folder, or all of its files");
  // The name is the cache's key. Models that share one only replace each other's entries, which carry the size and
  // the time of the file that they came from.
  return { name: `local:${root.join("/") || `${largest.name} (${largest.size} bytes)`}`, files };
}
