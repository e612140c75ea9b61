/** A request as the JSON that the engine reads. The engine validates it, the same way as natively. */

import type { ChatRequest } from "./chat-types.js";
import { aborted, describe, OcellusError } from "./error.js";

/** Serializes a request, with each picture that is not a data URL fetched by the page. */
export async function serialize(request: ChatRequest, signal?: AbortSignal): Promise<string> {
  let copy: unknown;
  try {
    copy = JSON.parse(JSON.stringify(request));
  } catch (error) {
    throw new OcellusError("invalid_request", 400, `the request cannot be written as JSON: ${describe(error)}`);
  }
  const parts = listIn(copy, "messages").flatMap((message) => listIn(message, "content"));
  const pictures = parts.filter(isRecord).filter((part) => part.type === "image_url");
  const inlined = pictures.map(async (part, index) => {
    const [holder, key] = isRecord(part.image_url) ? [part.image_url, "url"] : [part, "image_url"];
    const url = holder[key];
    if (typeof url === "string" && !/^\s*data:/i.test(url)) holder[key] = await fetchAsDataUrl(url, index + 1, signal);
  });
  await Promise.all(inlined);
  return JSON.stringify(copy);
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

function listIn(value: unknown, key: string): unknown[] {
  const list = isRecord(value) ? value[key] : undefined;
  return Array.isArray(list) ? list : [];
}

async function fetchAsDataUrl(url: string, number: number, signal?: AbortSignal): Promise<string> {
  try {
    const response = await fetch(url, { signal });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const blob = await response.blob();
    return await new Promise<string>((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(reader.result as string);
      reader.onerror = () => reject(new Error("it cannot be read"));
      reader.readAsDataURL(blob);
    });
  } catch (error) {
    if (signal?.aborted) throw aborted();
    const remedy = "check the URL, and that its server allows this origin";
    throw new OcellusError("invalid_image", 400, `picture ${number} could not be fetched (${describe(error)}); ${remedy}`);
  }
}
