/** OpenAI's routes as a `fetch`, with the same answers as `ocellus serve`. */

import { describe, failure, invalidRequest, OcellusError } from "./error.js";
import type { ChatChunk, ChatCompletion, ChatRequest } from "./types.js";

export type Fetch = (input: RequestInfo | URL, init?: RequestInit) => Promise<Response>;

/** What the routes need of an engine. */
interface Answers {
  model(): string;
  chat(request: ChatRequest, signal: AbortSignal | undefined): Promise<ChatCompletion | AsyncIterable<ChatChunk>>;
  /** The Responses API. The response and its events are JSON. */
  respond(request: unknown, signal: AbortSignal | undefined): Promise<string | AsyncIterable<string>>;
  /** Its result is JSON. */
  embed(request: unknown, signal: AbortSignal | undefined): Promise<string>;
}

interface Refusal {
  status: number;
  error: { message: string; type: string; param: null; code: string };
}

/** How an API writes a stream's events. */
interface Dialect<T> {
  event(item: T): string;
  /** What ends a stream after `count` events. */
  end(count: number, error?: Refusal["error"]): string;
}

const ROUTES = "POST /v1/chat/completions, POST /v1/responses, POST /v1/embeddings or GET /v1/models";

const CHAT: Dialect<ChatChunk> = {
  event: (chunk) => `data: ${JSON.stringify(chunk)}\n\n`,
  end: (_, error) => `data: ${error ? JSON.stringify({ error }) : "[DONE]"}\n\n`,
};

const RESPONSES: Dialect<string> = {
  event: (json) => `event: ${(JSON.parse(json) as { type: string }).type}\ndata: ${json}\n\n`,
  end: (count, error) => (error ? RESPONSES.event(JSON.stringify({ ...error, type: "error", sequence_number: count })) : ""),
};

/** OpenAI's error. Any other failure is thrown, and an abort with the signal's reason, as `fetch` does. */
function refusal(error: unknown, signal: AbortSignal | undefined): Refusal {
  signal?.throwIfAborted();
  if (!(error instanceof OcellusError)) throw error;
  const { message, code, status } = error;
  const type = status < 500 ? "invalid_request_error" : "server_error";
  return { status, error: { message, type, param: null, code } };
}

function events<T>(stream: AsyncIterable<T>, dialect: Dialect<T>, signal: AbortSignal | undefined): Response {
  const items: AsyncIterator<T, unknown> = stream[Symbol.asyncIterator]();
  let count = 0;
  const next = async (): Promise<[text: string, last: boolean]> => {
    try {
      const item = await items.next();
      return item.done ? [dialect.end(count), true] : [dialect.event(item.value), false];
    } catch (error) {
      return [dialect.end(count, refusal(error, signal).error), true];
    }
  };
  const source: UnderlyingDefaultSource<Uint8Array> = {
    async pull(controller) {
      const [text, last] = await next();
      count++;
      if (text) controller.enqueue(new TextEncoder().encode(text));
      if (last) controller.close();
    },
    async cancel() {
      await items.return?.();
    },
  };
  const headers = { "content-type": "text/event-stream", "cache-control": "no-cache" };
  return new Response(new ReadableStream(source, { highWaterMark: 0 }), { headers });
}

async function route(answers: Answers, request: Request, signal: AbortSignal | undefined): Promise<Response> {
  const path = new URL(request.url).pathname;
  if (request.method === "GET" && path.endsWith("/models")) {
    const model = { id: answers.model(), object: "model", created: 0, owned_by: "ocellus" };
    return Response.json({ object: "list", data: [model] });
  }
  if (request.method !== "POST" || !/\/(chat\/completions|responses|embeddings)$/.test(path)) {
    throw failure("not_found", `no such route; use ${ROUTES}`);
  }
  const body: unknown = await request.json().catch((error: unknown) => {
    throw invalidRequest(`the request is not valid JSON: ${describe(error)}`);
  });
  if (!path.endsWith("/completions")) {
    const answer = await (path.endsWith("/responses") ? answers.respond(body, signal) : answers.embed(body, signal));
    if (typeof answer !== "string") return events(answer, RESPONSES, signal);
    return new Response(answer, { headers: { "content-type": "application/json" } });
  }
  const answer = await answers.chat(body as ChatRequest, signal);
  return Symbol.asyncIterator in answer ? events(answer, CHAT, signal) : Response.json(answer);
}

/** The host is ignored, and so is the path before a route's own end. */
export function fetchFor(answers: Answers): Fetch {
  return async (input, init) => {
    const given = input instanceof Request ? input : undefined;
    const request = new Request(given ?? new URL(input as string | URL, "http://localhost"), init);
    // Not the copy's own signal, which may stop following once the copy is collected.
    const signal = init?.signal ?? given?.signal;
    signal?.throwIfAborted();
    try {
      return await route(answers, request, signal);
    } catch (error) {
      const { status, ...body } = refusal(error, signal);
      // OpenAI's client would try a 5xx again, and here it would get the same.
      return Response.json(body, { status, headers: { "x-should-retry": "false" } });
    }
  };
}
