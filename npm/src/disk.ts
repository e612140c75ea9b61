/** The file system, where there is one. The engine calls this file, from `crates/web/src/disk.rs`. */

/** A folder with a model, or a GGUF or config file in one. */
export interface Folder {
  /** Its whole path, which is its name in the cache. */
  readonly name: string;
  /** Its name in answers. */
  readonly title: string;
  /** The GGUF file that the path names, if it does. */
  readonly gguf: string | undefined;
  /** The folder of an adapter's base model, if `name` is the path of one. */
  base(name: string): Folder | undefined;
  list(): string[];
  /** Nothing, if there is no such file. `modified` counts nanoseconds from 1970, and `touched` is any text. */
  describe(file: string): { size: number; modified: string; touched: string } | undefined;
  /** A range, or as much of it as the file has. */
  read(file: string, start: number, end: number): Promise<Uint8Array>;
}

/** The engine's `Store`. */
export interface Store {
  get(key: string): Promise<Uint8Array>;
  put(key: string, value: Uint8Array): Promise<void>;
  list(folder: string): Promise<[key: string, size: number][]>;
  remove(folder: string): Promise<void>;
}

export interface Disk {
  readonly store: Store;
  /** Takes a path or a `file:` URL. Nothing, if the name may be that of a model elsewhere. */
  openFolder(name: string): Folder | undefined;
  /** One of the package's WebAssembly files, named without `.wasm`, which `fetch` cannot read from a disk. */
  readWasm(name: string): Promise<Uint8Array<ArrayBuffer>>;
}

let current: Disk | undefined;

export function useDisk(given: Disk): void {
  current = given;
}

/** Nothing, in a browser. */
export function disk(): Disk | undefined {
  return current;
}
