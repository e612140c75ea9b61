/** Taking hold of a picture during the call, so that the caller may then change, reuse or close what it gave. */

import type { Attachment } from "../protocol.js";
import { kindOf } from "../values.js";
import { fromBitmap, fromCanvas, fromImage, fromImageData, fromVideo } from "./pixels.js";
import type { Slot } from "./slot.js";

/** A URL, a file or pixels. */
export type Captured = string | Blob | Attachment;

function fromBytes(source: ArrayBufferLike | ArrayBufferView, slot: Slot): Blob {
  slot.checkBytes(source.byteLength);
  if (source.byteLength === 0) throw slot.invalid("is empty, or its buffer has been transferred");
  const view = ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source);
  // A Blob takes no shared memory.
  return new Blob([view.slice()]);
}

const BY_KIND: Partial<Record<string, (source: never, slot: Slot) => Captured>> = {
  String,
  URL: String,
  Blob: (file: Blob) => file,
  File: (file: File) => file,
  ArrayBuffer: fromBytes,
  SharedArrayBuffer: fromBytes,
  ImageData: fromImageData,
  ImageBitmap: fromBitmap,
  HTMLImageElement: fromImage,
  HTMLCanvasElement: fromCanvas,
  OffscreenCanvas: fromCanvas,
  HTMLVideoElement: fromVideo,
};

/** Nothing, if `source` is no kind of picture. */
export function capture(source: unknown, slot: Slot): Captured | undefined {
  return ArrayBuffer.isView(source) ? fromBytes(source, slot) : BY_KIND[kindOf(source)]?.(source as never, slot);
}
