/** OpenAI's routes as a `fetch`, with the same answers as `ocellus serve`. */

import type { Engine } from "./engine.js";
import { describe, invalidRequest, OcellusError } from "./error.js";
import type { ChatChunk, ChatRequest } from "./types.js";

export type Fetch = (input: RequestInfo | URL, init?: RequestInit) => Promise<Response>;

/** OpenAI's error body. Any other failure is thrown, and an abort with the signal's reason, as `fetch` does. */
function refusal(error: unknown, signal: AbortSignal | undefined): { status: number; body: object } {
  signal?.throwIfAborted();
  if (!(error instanceof OcellusError)) throw error;
  const { message, code, status } = error;
  const type = status < 500 ? "invalid_request_error" : "server_error";
  return { status, body: { error: { message, type, param: null, code } } };
}

function events(chunks: AsyncIterator<ChatChunk, unknown>, signal: AbortSignal | undefined): Response {
  const next = async (): Promise<[data: string, last: boolean]> => {
    try {
      const { done, value } = await chunks.next();
      return done ? ["[DONE]", true] : [JSON.stringify(value), false];
    } catch (error) {
      return [JSON.stringify(refusal(error, signal).body), true];
    }
  };
  const source: UnderlyingDefaultSource<Uint8Array> = {
    async pull(controller) {
      const [data, last] = await next();
      controller.enqueue(new TextEncoder().encode(`data: ${data}\n\n`));
      if (last) controller.close();
    },
    async cancel() {
      await chunks.return?.();
    },
  };
  const headers = { "content-type": "text/event-stream", "cache-control": "no-cache" };
  return new Response(new ReadableStream(source, { highWaterMark: 0 }), { headers });
}

async function route(engine: Engine, request: Request, signal: AbortSignal | undefined): Promise<Response> {
  const path = new URL(request.url).pathname;
  if (request.method === "GET" && path.endsWith("/models")) {
    const model = { id: engine.info.model, object: "model", created: 0, owned_by: "ocellus" };
    return Response.json({ object: "list", data: [model] });
  }
  if (request.method !== "POST" || !path.endsWith("/chat/completions")) {
    throw new OcellusError("not_found", 404, "no such route; use POST /v1/chat/completions or GET /v1/models");
  }
  const body = (await request.json().catch((error: unknown) => {
    throw invalidRequest(`the request is not valid JSON: ${describe(error)}`);
  })) as ChatRequest;
  const answer = await engine.chat.completions.create(body, { signal });
  return Symbol.asyncIterator in answer ? events(answer[Symbol.asyncIterator](), signal) : Response.json(answer);
}

/** The host is ignored, and so is the path before a route's own end. */
export function fetchFor(engine: Engine): Fetch {
  return async (input, init) => {
    const given = input instanceof Request ? input : undefined;
    const request = new Request(given ?? new URL(input as string | URL, "http://localhost"), init);
    // Not the copy's own signal, which may stop following once the copy is collected.
    const signal = init?.signal ?? given?.signal;
    signal?.throwIfAborted();
    try {
      return await route(engine, request, signal);
    } catch (error) {
      const { status, body } = refusal(error, signal);
      // OpenAI's client would try a 5xx again, and here it would get the same.
      return Response.json(body, { status, headers: { "x-should-retry": "false" } });
    }
  };
}
