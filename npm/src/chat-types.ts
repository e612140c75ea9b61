/** OpenAI's chat completion, as far as Ocellus supports it. `docs/requests.md` explains the fields. */

export interface ChatRequest {
  messages: Message[];
  /** Any value is accepted. */
  model?: string;
  max_tokens?: number | null;
  max_completion_tokens?: number | null;
  temperature?: number | null;
  top_p?: number | null;
  top_k?: number | null;
  min_p?: number | null;
  seed?: number | null;
  stop?: string | string[] | null;
  logprobs?: boolean | null;
  top_logprobs?: number | null;
  stream?: boolean | null;
  stream_options?: { include_usage?: boolean } | null;
  skip_special_tokens?: boolean;
  /** Overrides keys of the checkpoint's preprocessor config. */
  mm_processor_kwargs?: Record<string, unknown>;
}

export interface Message {
  role: "system" | "developer" | "user" | "assistant";
  content: string | ContentPart[];
}

export type ContentPart =
  | { type: "text"; text: string }
  | { type: "image_url"; image_url: string | { url: string; detail?: "auto" | "low" | "high" } };

export type FinishReason = "stop" | "length";

export interface ChatCompletion {
  id: string;
  object: "chat.completion";
  created: number;
  model: string;
  choices: {
    index: number;
    message: { role: "assistant"; content: string };
    logprobs: Logprobs | null;
    finish_reason: FinishReason;
  }[];
  usage: Usage;
  timings: Timings;
}

export interface ChatChunk {
  id: string;
  object: "chat.completion.chunk";
  created: number;
  model: string;
  /** Empty in the chunk that reports usage. */
  choices: {
    index: number;
    delta: { role?: "assistant"; content?: string };
    logprobs: Logprobs | null;
    finish_reason: FinishReason | null;
  }[];
  usage?: Usage;
  timings?: Timings;
}

export interface Logprobs {
  content: (Logprob & { top_logprobs: Logprob[] })[];
}

export interface Logprob {
  token: string;
  logprob: number;
  bytes: number[];
}

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
}

export interface Timings {
  picture_ms: number;
  prefill_ms: number;
  decode_ms: number;
}
