/** The parts of a message. In JavaScript a picture may be more than the URL that JSON allows. */

/**
 * A URL (http, data or blob), a picture's file, or pixels. An element gives what it shows at the time of the call.
 * In Node.js and Bun, a `URL` object may name a local file, as `pathToFileURL` makes it; a string may not.
 */
export type Picture =
  | string
  | URL
  | Blob
  | ArrayBufferLike
  | ArrayBufferView
  | ImageData
  | ImageBitmap
  | HTMLImageElement
  | HTMLCanvasElement
  | OffscreenCanvas
  | HTMLVideoElement;

export type ContentPart =
  | { type: "text"; text: string }
  | { type: "image_url"; image_url: Picture | { url: Picture; detail?: "auto" | "low" | "high" | "original" } };
