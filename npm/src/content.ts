/** The parts of a message. In JavaScript a picture may be more than the URL that JSON allows. */

/** A URL (http, data or blob), a picture's file, or pixels. An element gives what it shows at the time of the call. */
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
