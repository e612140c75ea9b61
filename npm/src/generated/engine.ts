// Written from the Rust source by `UPDATE_TYPES=1 cargo test typescript`.

/**
 * The choices for a load as JavaScript gives them.
 */
export type ModelOptions = {
/**
 * What the model runs on. `auto`, the default, takes a hardware GPU, and else the CPU.
 */
device?: "auto" | "gpu" | "cpu",
/**
 * The CPU's threads. By default there is one for each core. A page that is not cross-origin isolated has one.
 */
threads?: number,
/**
 * How weights are stored in memory.
 */
quant?: Quant,
/**
 * Tokens of prompt and answer together. By default 8,192, or what the checkpoint and the budget allow.
 */
context?: number,
/**
 * How many requests are answered at once; further ones wait. Each has the whole context. By default 1.
 */
parallel?: number,
/**
 * The most memory to use: bytes, or a size such as `"2GB"`.
 */
memoryBudget?: number | string,
/**
 * Bounds on outside input.
 */
limits?: Partial<Limits>,
/**
 * The vision projector of a GGUF model: a URL, `owner/name:FILE`, or the name of a file beside the model.
 */
mmproj?: string,
/**
 * Changes to the kernel parameters and variants, such as `"int8=1,lanes=16"`. With any, none are tried in idle time.
 */
tuning?: string,
/**
 * How closely the model looks at a picture whose request names no detail. `high` by default.
 */
detail?: "low" | "high",
/**
 * Where hub ids are looked up, if not at `https://huggingface.co`.
 */
hubUrl?: string,
/**
 * A Hugging Face access token. It is sent to the hub alone.
 */
token?: string, };

/**
 * How the decoder's weights are stored in memory.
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
 * Bytes for the embeddings of recent pictures, as far as the memory budget has room.
 */
pictureCacheBytes: number,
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
 * Bytes that have reached the device.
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
 * How to take frames from a video for it, if it takes pictures.
 */
video: VideoSampling | null,
/**
 * The length of its vectors, if it gives embeddings in place of answers.
 */
dimensions: number | null,
/**
 * How many values its checkpoint holds.
 */
parameters: number,
/**
 * The bytes of weights that a load with an empty cache reads.
 */
downloadBytes: number,
/**
 * Those of them that the cache spares the next load. For an engine, those that it spared its load.
 */
cachedBytes: number,
/**
 * How its weights are stored in memory. Never `Auto`.
 */
quant: Quant,
/**
 * Tokens of prompt and answer together.
 */
context: number,
/**
 * How many requests it answers at once. Each has the whole context.
 */
parallel: number,
/**
 * The device's memory that it takes.
 */
memory: MemoryReport,
/**
 * The device's memory that it may take.
 */
memoryBudget: number,
/**
 * Whether there is an adapter, and the model is within its limits and the budget.
 */
fits: boolean,
/**
 * If it does not fit: why, and what would.
 */
problem: string | null,
/**
 * The kernel parameters and variants, as the `tuning` option takes them.
 */
tuning: string,
/**
 * The kind of device that this was planned for.
 */
device: "gpu" | "cpu",
/**
 * The adapter that this was planned for. Without one, the plan is for WebGPU's default limits.
 */
adapter: AdapterReport | null, };

/**
 * How to take frames from a video file for a model.
 */
export type VideoSampling = {
/**
 * Frames a second. A long clip gets half as many, until it has at most `max_frames`.
 */
fps: number,
/**
 * The most frames that the checkpoint asks for, and that the limits and the context hold.
 */
maxFrames: number,
/**
 * A frame is scaled down to so many pixels on its longer side. No model sees more of it.
 */
maxSide: number, };

/**
 * Bytes of the device's memory. A request's pictures and their embeddings come on top while it runs.
 */
export type MemoryReport = {
/**
 * The model's parameters.
 */
weights: number,
/**
 * What grows with the context, and with `parallel`.
 */
cache: number,
/**
 * Activations and readback buffers.
 */
scratch: number,
/**
 * Their sum.
 */
total: number,
/**
 * What uploads take besides while the model loads, at most. It is host memory where the GPU has its own.
 */
staging: number, };

/**
 * A GPU adapter, or the CPU.
 */
export type AdapterReport = {
/**
 * Its name, as far as the platform tells.
 */
name: string,
/**
 * `vulkan`, `metal`, `dx12`, `webgpu` or `cpu`.
 */
backend: string,
/**
 * Whether it is a GPU that the CPU emulates.
 */
software: boolean,
/**
 * How many threads work, if it is the CPU.
 */
threads: number | null,
/**
 * Its driver's name and version. A browser hides those, so there it is the browser's. For the CPU, it is the
 * instruction set in use.
 */
driver: string,
/**
 * On DX12, what compiles the kernels: `DXC` or `FXC`.
 */
compiler: string | null,
/**
 * The kernel variants that it can run.
 */
variants: Array<string>,
/**
 * Whether it can time kernels, which a profile and the trials of other kernels need.
 */
timestamps: boolean, };

/**
 * A request as the model gets it.
 */
export type PromptReport = {
/**
 * The exact prompt, with a token for each row of a picture's embeddings.
 */
text: string,
/**
 * Its tokens.
 */
ids: Array<number>,
/**
 * Its pictures, in order. Frames that the tower takes together are one, and show their first.
 */
pictures: Array<PictureReport>,
/**
 * What is done otherwise than the request asks. JSON has the list only if it is not empty.
 */
warnings?: Array<string>, };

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
 * The prompt tokens that stand for it.
 */
tokens: number,
/**
 * The model's numbers for its right and lower edges, in the boxes that it writes.
 */
boxScale: [number, number],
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
bytes: number,
/**
 * Whether a load of it has ended. A look at a model, or a load that was stopped or refused, leaves only a part.
 */
whole: boolean, };

/**
 * What to measure. Start from `default()`.
 */
export type BenchOptions = {
/**
 * The lengths of the prompts. By default 128, and 2,048 if the context has room.
 */
promptTokens: Array<number> | null,
/**
 * Decode steps after each.
 */
decodeTokens: number,
/**
 * Pictures of one tile to encode at once. 0 leaves pictures out.
 */
tiles: number,
/**
 * Timed runs, after one that warms up.
 */
runs: number,
/**
 * Whether to use random weights, made on the device. Only `config.json` is read then.
 */
synthetic: boolean,
/**
 * Whether to time each kernel too.
 */
profile: boolean,
/**
 * Whether to measure the adapter's limits too.
 */
ceilings: boolean, };

/**
 * Medians over the timed runs.
 */
export type BenchReport = {
/**
 * The model, its memory plan, the adapter and the kernels.
 */
model: Inspection,
/**
 * From the start of the load until the model was ready.
 */
loadMs: number,
/**
 * The most bytes that the device's buffers took at once.
 */
peakGpuBytes: number,
/**
 * What the adapter does at best, if that was measured.
 */
ceilings: Ceilings | null,
/**
 * Present if the model takes pictures.
 */
picture: PictureSpeed | null,
/**
 * For each length of prompt.
 */
text: Array<TextSpeed>,
/**
 * Each kernel's time in one further run, if that was asked for.
 */
profile: Array<KernelReport>, };

/**
 * The adapter's limits, in billions a second.
 */
export type Ceilings = {
/**
 * Bytes read plus bytes written, when copying. On the CPU, bytes read.
 */
copyGbs: number,
/**
 * `f32` operations, two to a multiply-add.
 */
gflops: number, };

/**
 * Pictures of one tile each.
 */
export type PictureSpeed = {
/**
 * To decode, resize and encode one.
 */
tileMs: number,
/**
 * The arithmetic of that.
 */
gflops: number,
/**
 * From the pictures to the first token of an answer to a short question about them.
 */
firstTokenMs: number, };

/**
 * A prompt, and decode steps after it.
 */
export type TextSpeed = {
/**
 * The prompt's length.
 */
promptTokens: number,
/**
 * From the prompt's ids to the first token.
 */
firstTokenMs: number,
/**
 * The prompt's length over that time.
 */
prefillTokensPerSecond: number,
/**
 * The arithmetic of that.
 */
prefillGflops: number,
/**
 * Tokens after the first.
 */
decodeTokensPerSecond: number,
/**
 * The same for `parallel` sequences together, if that is above 1.
 */
batchTokensPerSecond: number | null,
/**
 * The weights and cache that the steps of one sequence read.
 */
decodeGbs: number,
/**
 * What every run generated. With random weights, token ids.
 */
output: string, };

/**
 * One kernel in one phase.
 */
export type KernelReport = {
/**
 * `picture`, or `prefill` or `decode` with the prompt's length.
 */
phase: string,
/**
 * Its file, and its weight format and sizes.
 */
kernel: string,
/**
 * How often it ran.
 */
dispatches: number,
/**
 * The sum of its times.
 */
milliseconds: number, };

/**
 * The self-test of a model's kernels.
 */
export type SelfTestReport = {
/**
 * The adapter that was tested.
 */
adapter: AdapterReport,
/**
 * The kernel parameters and variants, as the `tuning` option takes them.
 */
tuning: string,
/**
 * One for each operation that has kernels of its own.
 */
checks: Array<KernelCheck>, };

/**
 * The test of one operation.
 */
export type KernelCheck = {
/**
 * The files of its kernels, with their weight formats and sizes.
 */
kernel: string,
/**
 * What is wrong, if anything.
 */
fault: string | null, };
