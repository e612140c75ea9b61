// Written from the Rust types by `UPDATE_TYPES=1 cargo test typescript`.

import type { ContentPart } from "../content.js";

/**
 * A chat completion request. Start from [`ChatRequest::new`] or [`ChatRequest::from_json`].
 */
export type ChatRequest = {
/**
 * The chat so far.
 */
messages: Array<Message>,
/**
 * The most tokens to generate. Without it, the answer may fill the context.
 */
max_tokens?: number | null,
/**
 * The newer name of `max_tokens`. It wins if both are given.
 */
max_completion_tokens?: number | null,
/**
 * 0 is greedy.
 */
temperature?: number | null,
/**
 * The share of the probability to draw from.
 */
top_p?: number | null,
/**
 * How many of the best tokens to draw from. 0 or less means all.
 */
top_k?: number | null,
/**
 * The least probability to draw, as a fraction of the best token's.
 */
min_p?: number | null,
/**
 * Makes draws repeatable on the same adapter.
 */
seed?: number | null,
/**
 * Texts that end the answer and are left out of it. In JSON, one string will do.
 */
stop?: string | string[] | null,
/**
 * Whether to report each generated token's log probability.
 */
logprobs?: boolean | null,
/**
 * How many of the most likely tokens to report at each step.
 */
top_logprobs?: number | null,
/**
 * Whether the caller wants chunks.
 */
stream?: boolean | null,
/**
 * Options for chunks.
 */
stream_options?: StreamOptions | null,
/**
 * Whether to leave special tokens out of the answer. True by default.
 */
skip_special_tokens?: boolean | null,
/**
 * Overrides keys of the checkpoint's preprocessor config.
 */
mm_processor_kwargs?: Record<string, unknown> | null, };

/**
 * Options for a streamed answer.
 */
export type StreamOptions = {
/**
 * Whether a last chunk, with no choices, reports the usage.
 */
include_usage?: boolean | null, };

/**
 * One turn.
 */
export type Message = {
/**
 * Who speaks.
 */
role: "system" | "developer" | "user" | "assistant",
/**
 * Its text and pictures, in order. In JSON, a string stands for one text part.
 */
content: string | ContentPart[], };

/**
 * A whole answer.
 */
export type ChatCompletion = { "object": "chat.completion",
/**
 * Identifies the answer.
 */
id: string,
/**
 * When it was started, in seconds since 1970.
 */
created: number,
/**
 * The model, as it was named for loading.
 */
model: string,
/**
 * The answer's text and how it ended.
 */
choices: Array<Choice>,
/**
 * Token counts.
 */
usage: Usage,
/**
 * How long each phase took. This is an addition to OpenAI's format.
 */
timings: Timings, };

/**
 * One answer to a request.
 */
export type Choice = {
/**
 * Its place among the choices.
 */
index: number,
/**
 * What the model said.
 */
message: Reply,
/**
 * Present if they were asked for.
 */
logprobs: Logprobs | null,
/**
 * Why it ended.
 */
finish_reason: FinishReason, };

/**
 * The model's message.
 */
export type Reply = { "role": "assistant",
/**
 * Its text.
 */
content: string, };

/**
 * A piece of a streamed answer.
 */
export type ChatChunk = { "object": "chat.completion.chunk",
/**
 * The same in every chunk of an answer.
 */
id: string,
/**
 * When the answer was started, in seconds since 1970.
 */
created: number,
/**
 * The model, as it was named for loading.
 */
model: string,
/**
 * Empty in the chunk that reports usage.
 */
choices: Array<ChunkChoice>,
/**
 * Present in the last chunk if `stream_options.include_usage` is set.
 */
usage?: Usage,
/**
 * Present with `usage`.
 */
timings?: Timings, };

/**
 * What a chunk adds to a choice.
 */
export type ChunkChoice = {
/**
 * The choice's place.
 */
index: number,
/**
 * The new text.
 */
delta: Delta,
/**
 * Those of the new tokens, if they were asked for.
 */
logprobs: Logprobs | null,
/**
 * Present in the choice's last chunk.
 */
finish_reason: FinishReason | null, };

/**
 * New parts of the model's message.
 */
export type Delta = {
/**
 * `assistant`, in the first chunk.
 */
role?: "assistant",
/**
 * Text to append. It never ends inside a character.
 */
content?: string, };

/**
 * Why an answer ended.
 */
export type FinishReason = "stop" | "length";

/**
 * The model's own distribution, before temperature and filters.
 */
export type Logprobs = {
/**
 * An entry for each generated token, a final stop token included.
 */
content: Array<TokenLogprob>, };

/**
 * A generated token and its rivals.
 */
export type TokenLogprob = {
/**
 * The most likely tokens, best first.
 */
top_logprobs: Array<Logprob>,
/**
 * Its text, with U+FFFD for a part of a character.
 */
token: string,
/**
 * The natural logarithm of its probability.
 */
logprob: number,
/**
 * Its exact bytes.
 */
bytes: Array<number>, };

/**
 * A token's log probability.
 */
export type Logprob = {
/**
 * Its text, with U+FFFD for a part of a character.
 */
token: string,
/**
 * The natural logarithm of its probability.
 */
logprob: number,
/**
 * Its exact bytes.
 */
bytes: Array<number>, };

/**
 * Token counts.
 */
export type Usage = {
/**
 * Tokens in the prompt, those of pictures included.
 */
prompt_tokens: number,
/**
 * Tokens generated, a final stop token included.
 */
completion_tokens: number,
/**
 * Their sum.
 */
total_tokens: number, };

/**
 * Wall-clock milliseconds.
 */
export type Timings = {
/**
 * Decoding, resizing and encoding the pictures.
 */
picture_ms: number,
/**
 * From then until the first token.
 */
prefill_ms: number,
/**
 * From the first token to the last.
 */
decode_ms: number, };

/**
 * A rectangle on the original picture, in pixels.
 */
export type BoundingBox = {
/**
 * What the model called it. It may be empty.
 */
label: string,
/**
 * Its left edge.
 */
x: number,
/**
 * Its top edge.
 */
y: number,
/**
 * Its width.
 */
width: number,
/**
 * Its height.
 */
height: number, };
