/**
 * The WebAssembly modules that are fetched on first use. The engine calls this file, from `crates/web/src/modules`.
 *
 * Their small scripts are imported at once, since a service worker has no `import()`, nor have some bundlers' workers.
 */

import { describe } from "./error.js";
import * as grammar from "./wasm/grammar.js";
import * as pictures from "./wasm/pictures.js";
import * as splitter from "./wasm/splitter.js";

/** What each has from `crates/side`. */
interface Exports {
  default(): Promise<unknown>;
  prepare(): void;
  restart(): void;
}

class SideModule {
  readonly exports: Exports;
  /** How often it has been restarted. */
  instance = 0;
  /** What it is for, as it stands in a sentence. */
  readonly #purpose: string;
  #loading: Promise<void> | undefined;

  constructor(exports: Exports, purpose: string) {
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
    await this.exports.default();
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
  grammar: new SideModule(grammar, "JSON schemas and tools"),
  pictures: new SideModule(pictures, "WebP, GIF, BMP and TIFF pictures"),
  splitter: new SideModule(splitter, "this model's tokenizer"),
};

export async function loadModule(name: keyof typeof modules): Promise<SideModule> {
  await modules[name].load();
  return modules[name];
}
