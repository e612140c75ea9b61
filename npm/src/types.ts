/** Options and reports about models. */

/** How weights are stored on the GPU. `auto` is `q8` below a billion parameters, else `q4`. */
export type Quant = "auto" | "none" | "q8" | "q4";

export interface ModelOptions {
  quant?: Quant;
  /** Tokens of prompt and answer together. By default 8,192, or what the checkpoint and the budget allow. */
  context?: number;
  /** The most GPU memory to use: bytes, or a size such as `"2GB"`. */
  memoryBudget?: number | string;
  limits?: Limits;
  /** Where hub ids are looked up, if not at `https://huggingface.co`. */
  hubUrl?: string;
  /** A Hugging Face access token. It is sent to the hub alone. */
  token?: string;
}

export interface EngineOptions extends ModelOptions {
  /** Stops the load. What was fetched so far stays cached. */
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
  /** Hears of what slows a load but does not stop it. By default, `console.warn`. */
  onWarning?: (message: string) => void;
}

/** Bounds on outside input. */
export interface Limits {
  picturePixels?: number;
  pictureBytes?: number;
  pictures?: number;
  /** Tokens for a picture in Qwen2-VL. A larger picture is scaled down. */
  pictureTokens?: number;
  requestBytes?: number;
  metadataBytes?: number;
}

/** Sizes are bytes of the checkpoint's weights, and 0 until those are known. */
export interface Progress {
  stage: "config" | "weights" | "kernels" | "ready";
  loaded: number;
  /** The part of `loaded` that came from the cache. */
  cached: number;
  total: number;
}

export interface Inspection {
  model: string;
  family: string;
  /** Whether it takes pictures. */
  vision: boolean;
  parameters: number;
  /** The bytes of weights that a load with an empty cache fetches. */
  downloadBytes: number;
  quant: Exclude<Quant, "auto">;
  context: number;
  /** GPU bytes. */
  memory: { weights: number; cache: number; scratch: number; total: number };
  memoryBudget: number;
  fits: boolean;
  /** If it does not fit: why, and what would. */
  problem: string | null;
  adapter: { name: string; backend: string; software: boolean } | null;
}

export interface PromptOptions {
  /** Whether each tile comes with its `png`. */
  tiles?: boolean;
  signal?: AbortSignal;
}

/** A request as the model gets it. */
export interface PromptReport {
  /** The exact prompt, with a token for each slot of a picture. */
  text: string;
  ids: number[];
  pictures: {
    /** Its size when upright, in pixels. */
    width: number;
    height: number;
    /** The prompt tokens that are slots for it. */
    tokens: number;
    /** What the vision tower sees, in order. */
    tiles: { width: number; height: number; png?: Uint8Array<ArrayBuffer> }[];
  }[];
}

export interface CachedModel {
  model: string;
  bytes: number;
}
