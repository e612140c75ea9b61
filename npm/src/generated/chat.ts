// Written from the Rust source by `UPDATE_TYPES=1 cargo test typescript`.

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
 * From -2 to 2. Taken off the logit of each token that the answer has.
 */
presence_penalty?: number | null,
/**
 * From -2 to 2. Taken off it for each time.
 */
frequency_penalty?: number | null,
/**
 * Shrinks the logit of each token that the prompt or the answer has. 1 changes nothing.
 */
repetition_penalty?: number | null,
/**
 * From -100 to 100 for a token's id, added to its logit.
 */
logit_bias?: Record<string, number> | null,
/**
 * How many answers to give.
 */
n?: number | null,
/**
 * Holds the answer to JSON.
 */
response_format?: ResponseFormat | null,
/**
 * The functions that the model may call.
 */
tools?: Array<Tool> | null,
/**
 * Whether it must call one.
 */
tool_choice?: "none" | "auto" | "required" | { type: "function"; function: { name: string } } | null,
/**
 * Whether an answer may have several calls. True by default.
 */
parallel_tool_calls?: boolean | null,
/**
 * Makes draws repeatable on the same adapter.
 */
seed?: number | null,
/**
 * Texts that end the answer and are left out of it. In JSON, one string will do.
 */
stop?: string | string[] | null,
/**
 * Further tokens that end the answer.
 */
stop_token_ids?: Array<number> | null,
/**
 * Nothing ends the answer before it has so many tokens.
 */
min_tokens?: number | null,
/**
 * Whether the answer goes on past the model's own stop tokens.
 */
ignore_eos?: boolean | null,
/**
 * Whether the answer goes on from the text of the last message, rather than starting a turn.
 */
continue_final_message?: boolean | null,
/**
 * Whether the prompt ends by starting the assistant's turn. True by default.
 */
add_generation_prompt?: boolean | null,
/**
 * Variables for the chat template.
 */
chat_template_kwargs?: Record<string, unknown> | null,
/**
 * `none` switches thinking off, and any other value on, unless `chat_template_kwargs` has `enable_thinking`.
 */
reasoning_effort?: string | null,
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
role: "system" | "developer" | "user" | "assistant" | "tool",
/**
 * Its text and pictures, in order. In JSON, a string stands for one text part.
 */
content?: string | ContentPart[] | null,
/**
 * Which of several speakers it is, for a template that tells them apart.
 */
name?: string | null,
/**
 * What the assistant thought before it spoke, for a template that shows that.
 */
reasoning_content?: string | null,
/**
 * The assistant's calls.
 */
tool_calls?: Array<ToolCall> | null,
/**
 * The call that a tool's message answers.
 */
tool_call_id?: string | null, };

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
timings: Timings,
/**
 * What was done otherwise than the request asked. JSON has the list only if it is not empty.
 */
warnings?: Array<string>, };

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
 * Its text. A message of calls alone has none.
 */
content: string | null,
/**
 * What the model thought before it spoke, if it did.
 */
reasoning_content?: string,
/**
 * The tools that it calls.
 */
tool_calls?: Array<ToolCall>, };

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
timings?: Timings,
/**
 * In the first chunk, what was done otherwise than the request asked. JSON has the list only if it is not empty.
 */
warnings?: Array<string>, };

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
content?: string,
/**
 * Text to append to the model's thoughts.
 */
reasoning_content?: string,
/**
 * New parts of calls.
 */
tool_calls?: Array<ToolCallDelta>, };

/**
 * Why an answer ended.
 */
export type FinishReason = "stop" | "length" | "tool_calls";

/**
 * The model's own distribution, before temperature and filters.
 */
export type Logprobs = {
/**
 * An entry for each generated token, a final stop token included.
 */
content: Array<TokenLogprob>, };

/**
 * A generated token, and the most likely tokens in its place.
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
 * Tokens generated for all choices, a final stop token included.
 */
completion_tokens: number,
/**
 * Their sum.
 */
total_tokens: number,
/**
 * What the prompt's tokens cost.
 */
prompt_tokens_details: PromptTokensDetails,
/**
 * Present if the model has thought.
 */
completion_tokens_details?: CompletionTokensDetails, };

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

/**
 * A part of [`Usage`].
 */
export type PromptTokensDetails = {
/**
 * Tokens at the prompt's start that the previous request had left in the cache.
 */
cached_tokens: number, };

/**
 * A part of [`Usage`].
 */
export type CompletionTokensDetails = {
/**
 * The generated tokens that were thoughts, or their markers.
 */
reasoning_tokens: number, };

/**
 * The form of an answer's text.
 */
export type ResponseFormat = { "type": "text" } | { "type": "json_object" } | { "type": "json_schema",
/**
 * The schema.
 */
json_schema: JsonSchema, };

/**
 * A schema as OpenAI wraps it. Only `schema` and `strict` have an effect.
 */
export type JsonSchema = {
/**
 * The JSON schema. Without one, any JSON will do.
 */
schema?: Record<string, unknown>,
/**
 * Its name.
 */
name?: string | null,
/**
 * What it is for.
 */
description?: string | null,
/**
 * Whether a keyword that cannot be enforced is refused. Otherwise the answer's `warnings` name it.
 */
strict?: boolean | null, };

/**
 * A tool that a request offers.
 */
export type Tool = {
/**
 * Always `function`.
 */
type: ToolKind,
/**
 * What the model is told of it.
 */
function: FunctionDefinition, };

/**
 * The only kind of tool.
 */
export type ToolKind = "function";

/**
 * A function's description.
 */
export type FunctionDefinition = {
/**
 * Up to 64 letters, digits, `_`, `-` and `.`.
 */
name: string,
/**
 * When to call it.
 */
description?: string | null,
/**
 * The JSON schema that its arguments are held to. Without one, it takes none.
 */
parameters?: Record<string, unknown>,
/**
 * Whether a keyword that cannot be enforced is refused. Otherwise the answer's `warnings` name it.
 */
strict?: boolean | null, };

/**
 * A call that the model made.
 */
export type ToolCall = {
/**
 * The `tool_call_id` of the message with its result.
 */
id: string,
/**
 * Always `function`.
 */
type: ToolKind,
/**
 * The name and the arguments.
 */
function: FunctionCall, };

/**
 * A function with its arguments.
 */
export type FunctionCall = {
/**
 * The function's name.
 */
name: string,
/**
 * A JSON object, as text.
 */
arguments: string, };

/**
 * What a chunk adds to a call. The first for a call has its id, type and name.
 */
export type ToolCallDelta = {
/**
 * The call's place in the message.
 */
index: number,
/**
 * See [`ToolCall`].
 */
id?: string,
/**
 * Always `function`.
 */
type?: ToolKind,
/**
 * The new text.
 */
function: FunctionDelta, };

/**
 * New parts of a function call.
 */
export type FunctionDelta = {
/**
 * The whole name.
 */
name?: string,
/**
 * Text to append to the arguments.
 */
arguments: string, };

/**
 * The vectors for a request. Those of texts and of pictures share one space, so a dot product compares any two.
 */
export type Embeddings = {
/**
 * Always `list`.
 */
object: "list",
/**
 * The model's name.
 */
model: string,
/**
 * One for each input, in their order.
 */
data: Array<Embedding>,
/**
 * The work that they took.
 */
usage: EmbeddingUsage,
/**
 * What was done otherwise than the request asked. JSON has the list only if it is not empty.
 */
warnings?: Array<string>, };

/**
 * The vector for one input.
 */
export type Embedding = {
/**
 * Always `embedding`.
 */
object: "embedding",
/**
 * The input's place in the request.
 */
index: number,
/**
 * Its values. It has the length 1.
 */
embedding: Array<number>, };

/**
 * The rows that went through the model: each text's with its padding, and each picture's patches.
 */
export type EmbeddingUsage = {
/**
 * Their number.
 */
prompt_tokens: number,
/**
 * The same.
 */
total_tokens: number, };
