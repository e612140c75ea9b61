/**
 * The WebAssembly modules that are fetched on first use. The engine calls this file, from `crates/web/src/modules`.
 *
 * Their small scripts are imported at once, since a service worker has no `import()`, nor have some bundlers' workers.
 */

import { disk } from "./disk.js";
import { describe } from "./error.js";
import * as grammar from "./wasm/grammar.js";
import * as pictures from "./wasm/pictures.js";
import * as splitter from "./wasm/splitter.js";

/** What each has from `crates/side`. */
interface Exports {
  /** Without the bytes of its file, it fetches them. */
  default(options: { module_or_path: Promise<Uint8Array> | undefined }): Promise<unknown>;
  prepare(): void;
  restart(): void;
}

class SideModule {
  readonly exports: Exports;
  /** How often it has been restarted. */
  instance = 0;
  readonly #name: string;
  /** What it is for, as it stands in a sentence. */
  readonly #purpose: string;
  #loading: Promise<void> | undefined;

  constructor(name: string, exports: Exports, purpose: string) {
    this.#name = name;
    this.exports = exports;
    this.#purpose = purpose;
  }

  /** After a failure, the next call tries again. */
  load(): Promise<void> {
    return (this.#loading ??= this.#start().catch((error: unknown) => {
      this.#loading = undefined;
      const fault = `the package's WebAssembly file for ${this.#purpose} cannot be loaded (${describe(error)})`;
      throw new Error(`${fault}; check the connection, and that it is served beside the package's other files`);
    }));
  }

  async #start(): Promise<void> {
    await this.exports.default({ module_or_path: disk()?.readWasm(`${this.#name}_bg`) });
    this.exports.prepare();
  }

  /** Replaces its instance, which frees its memory and ends each of its objects. */
  restart(): void {
    this.instance += 1;
    this.exports.restart();
    this.exports.prepare();
  }
}

const modules = {
  grammar: new SideModule("grammar", grammar, "JSON schemas and tools"),
  pictures: new SideModule("pictures", pictures, "WebP, GIF, BMP and TIFF pictures, and previews"),
  splitter: new SideModule("splitter", splitter, "this model's tokenizer"),
};

export async function loadModule(name: keyof typeof modules): Promise<SideModule> {
  await modules[name].load();
  return modules[name];
}
