/** A picture's file: fetching it, and decoding it if only the browser can. */

import { describe, OcellusError } from "../error.js";
import type { Attachment } from "../protocol.js";
import { fromBitmap, fromImage } from "./pixels.js";
import type { Slot } from "./slot.js";

/** How JPEG, PNG, WebP, GIF, BMP and TIFF files start, with a character for each byte. */
// eslint-disable-next-line no-control-regex
const ENGINE_FORMATS = /^(?:\xff\xd8\xff|\x89PNG|RIFF.{4}WEBP|GIF8|BM|II\*\x00|MM\x00\*)/s;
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
    const remedy = "check the URL, and that its server allows this origin";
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

/** `createImageBitmap` takes no SVG file. An img element does, and runs none of its scripts. */
async function loadSvg(file: Blob): Promise<HTMLImageElement> {
  const image = new Image();
  image.src = URL.createObjectURL(new Blob([file], { type: "image/svg+xml" }));
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}

/** The browser's own decoding, if it has one. Colour profiles are ignored, as the engine ignores them. */
async function decode(file: Blob, start: string, slot: Slot): Promise<Attachment | undefined> {
  let decoded: HTMLImageElement | ImageBitmap;
  try {
    decoded = await (XML.test(start) ? loadSvg(file) : createImageBitmap(file, { colorSpaceConversion: "none" }));
  } catch {
    return undefined;
  }
  if (!("close" in decoded)) return fromImage(decoded, slot);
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
  return (ENGINE_FORMATS.test(start) ? undefined : await decode(file, start, slot)) ?? { bytes };
}
