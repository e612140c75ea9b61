/** A picture's file: fetching it, and decoding it if only the browser can. */

import { describe, OcellusError } from "../error.js";
import { ENGINE_FORMATS } from "../generated/constants.js";
import type { Attachment } from "../protocol.js";
import { fromBitmap } from "./pixels.js";
import type { Slot } from "./slot.js";
import { fromSvg } from "./svg.js";

const XML = /^(?:\xef\xbb\xbf)?\s*</;

export async function download(url: string, slot: Slot, signal: AbortSignal): Promise<Blob> {
  try {
    const response = await fetch(url, { signal });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const reader = response.body?.getReader();
    const pieces: Uint8Array<ArrayBuffer>[] = [];
    let size = 0;
    for (let next = await reader?.read(); next?.value; next = await reader?.read()) {
      slot.checkBytes((size += next.value.length));
      pieces.push(next.value);
    }
    return new Blob(pieces);
  } catch (error) {
    if (error instanceof OcellusError) throw error;
    const remedy = "check the URL, that its server allows this origin, and that a policy's connect-src allows it";
    throw slot.invalid(`could not be fetched (${describe(error)}); ${remedy}`);
  }
}

/** A character for each byte, read as leniently as the engine does. */
function fromBase64(text: string): string | undefined {
  try {
    return atob(text.replace(/[\s=]/g, "").replaceAll("-", "+").replaceAll("_", "/"));
  } catch {
    return undefined;
  }
}

function fromPercents(text: string): string {
  const byte = (_: string, hex: string): string => String.fromCharCode(parseInt(hex, 16));
  // UTF-8 first, so that characters outside ASCII become escapes too.
  const escaped = text.replace(/[^\0-\x7f]+/g, (run) => new URLSearchParams({ "": run }).toString().slice(1));
  return escaped.replace(/%([\da-f]{2})/gi, byte);
}

/** The file in a data URL. Nothing, if the engine will read that URL or name its fault. */
export function fromDataUrl(url: string): Blob | undefined {
  const comma = url.indexOf(",");
  const data = url.slice(comma + 1);
  const start = fromBase64(data.slice(0, 256).replace(/\s/g, "").slice(0, 16));
  if (comma < 0 || ENGINE_FORMATS.test(start ?? "")) return undefined;
  const text = fromPercents(data);
  const file = fromBase64(text) ?? (/;\s*base64/i.test(url.slice(0, comma)) ? undefined : text);
  if (file === undefined) return undefined;
  const bytes = new Uint8Array(file.length);
  for (let at = 0; at < file.length; at++) bytes[at] = file.charCodeAt(at);
  return new Blob([bytes]);
}

/** Whether an AVIF or HEIC file ends within one of its boxes. A browser may show it as blank. */
function endsEarly(bytes: Uint8Array): boolean {
  const view = new DataView(bytes.buffer);
  let at = 0;
  while (at + 16 <= bytes.length) {
    const size = view.getUint32(at);
    // A box may reach to the end of the file, or have a size of 64 bits.
    if (size === 0) return false;
    const isData = String.fromCharCode(...bytes.subarray(at + 4, at + 8)) === "mdat";
    at += Math.max(8, size === 1 ? Number(view.getBigUint64(at + 8)) : size);
    // Phones append data of their own after the last box.
    if (isData) break;
  }
  return at > bytes.length;
}

/** The browser's own decoding, if it has one. Colour profiles are ignored, as the engine ignores them. */
async function decode(file: Blob, bytes: Uint8Array, start: string, slot: Slot): Promise<Attachment | undefined> {
  if (XML.test(start)) return fromSvg(file, slot);
  if (start.startsWith("ftyp", 4) && endsEarly(bytes)) throw slot.invalid("is a truncated file; send the whole file");
  // Deno has no such function.
  const decoded = await (async () => createImageBitmap(file, { colorSpaceConversion: "none" }))().catch(() => undefined);
  if (!decoded) return undefined;
  try {
    return fromBitmap(decoded, slot);
  } finally {
    decoded.close();
  }
}

/** The engine's formats go to it unchanged, and so does what the browser cannot decode, for the engine to name. */
export async function fromFile(file: Blob, slot: Slot): Promise<Attachment> {
  slot.checkBytes(file.size);
  const buffer = await file.arrayBuffer().catch((error: unknown) => {
    throw slot.invalid(`cannot be read (${describe(error)}); if its file has changed or moved, pick it again`);
  });
  const bytes = new Uint8Array(buffer);
  const start = String.fromCharCode(...bytes.subarray(0, 256));
  return (ENGINE_FORMATS.test(start) ? undefined : await decode(file, bytes, start, slot)) ?? { bytes };
}
