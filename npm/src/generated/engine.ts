// Written from the Rust types by `UPDATE_TYPES=1 cargo test typescript`.

/**
 * The choices for a load as JavaScript gives them.
 */
export type ModelOptions = {
/**
 * How weights are stored on the GPU.
 */
quant?: Quant,
/**
 * Tokens of prompt and answer together. By default 8,192, or what the checkpoint and the budget allow.
 */
context?: number,
/**
 * The most GPU memory to use: bytes, or a size such as `"2GB"`.
 */
memoryBudget?: number | string,
/**
 * Bounds on outside input.
 */
limits?: Partial<Limits>,
/**
 * Where hub ids are looked up, if not at `https://huggingface.co`.
 */
hubUrl?: string,
/**
 * A Hugging Face access token. It is sent to the hub alone.
 */
token?: string, };

/**
 * How the decoder's weights are stored on the GPU.
 */
export type Quant = "auto" | "none" | "q8" | "q4";

/**
 * Bounds on outside input.
 */
export type Limits = {
/**
 * Pixels in a picture.
 */
picturePixels: number,
/**
 * Bytes in a picture's file.
 */
pictureBytes: number,
/**
 * Pictures in a request.
 */
pictures: number,
/**
 * Tokens for a picture in a family that keeps a picture's own size. A larger picture is scaled down.
 */
pictureTokens: number,
/**
 * Bytes in a request's JSON.
 */
requestBytes: number,
/**
 * Bytes in a checkpoint's header or JSON file.
 */
metadataBytes: number, };

/**
 * How far a load has got. Sizes are bytes of the checkpoint's weights, and 0 until those are known.
 */
export type Progress = {
/**
 * What it is doing.
 */
stage: Stage,
/**
 * Bytes that have reached the GPU.
 */
loaded: number,
/**
 * The part of `loaded` that came from the cache.
 */
cached: number,
/**
 * Bytes in all.
 */
total: number, };

/**
 * The stages of a load, in order.
 */
export type Stage = "config" | "weights" | "kernels" | "ready";

/**
 * A model's family, size and memory plan.
 */
export type Inspection = {
/**
 * The model's name.
 */
model: string,
/**
 * Its architecture.
 */
family: string,
/**
 * Whether it takes pictures.
 */
vision: boolean,
/**
 * How many values its checkpoint holds.
 */
parameters: number,
/**
 * The bytes of weights that a load with an empty cache reads.
 */
downloadBytes: number,
/**
 * How its weights are stored on the GPU. Never `Auto`.
 */
quant: Quant,
/**
 * Tokens of prompt and answer together.
 */
context: number,
/**
 * The GPU memory that it takes.
 */
memory: MemoryReport,
/**
 * The GPU memory that it may take.
 */
memoryBudget: number,
/**
 * Whether it is within the budget and the adapter's limits.
 */
fits: boolean,
/**
 * If it does not fit: why, and what would.
 */
problem: string | null,
/**
 * The adapter that this was planned for. Without one, the plan is for WebGPU's default limits.
 */
adapter: AdapterReport | null, };

/**
 * GPU bytes. A request's pictures and their embeddings come on top while it runs.
 */
export type MemoryReport = {
/**
 * The model's parameters.
 */
weights: number,
/**
 * What grows with the context.
 */
cache: number,
/**
 * Activations and readback buffers.
 */
scratch: number,
/**
 * Their sum.
 */
total: number, };

/**
 * A GPU adapter.
 */
export type AdapterReport = {
/**
 * Its name, as far as the platform tells.
 */
name: string,
/**
 * `vulkan`, `metal`, `dx12` or `webgpu`.
 */
backend: string,
/**
 * Whether it runs on the CPU.
 */
software: boolean, };

/**
 * A request as the model gets it.
 */
export type PromptReport = {
/**
 * The exact prompt, with a token for each slot of a picture.
 */
text: string,
/**
 * Its tokens.
 */
ids: Array<number>,
/**
 * Its pictures, in order.
 */
pictures: Array<PictureReport>, };

/**
 * A picture as the model gets it.
 */
export type PictureReport = {
/**
 * Its width when upright, in pixels.
 */
width: number,
/**
 * Its height when upright.
 */
height: number,
/**
 * The prompt tokens that are slots for it.
 */
tokens: number,
/**
 * What the vision tower sees, in order.
 */
tiles: Array<TileReport>, };

/**
 * One input of the vision tower, before normalizing.
 */
export type TileReport = {
/**
 * Its width in pixels.
 */
width: number,
/**
 * Its height.
 */
height: number,
/**
 * It as a PNG file, if that was asked for.
 */
png?: Uint8Array<ArrayBuffer>, };

/**
 * A model that has entries in the cache.
 */
export type CachedModel = {
/**
 * Its name, as [`remove_cached_model`] takes it.
 */
model: string,
/**
 * The size of its entries.
 */
bytes: number, };
