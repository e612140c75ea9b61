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

/** A video's file, which only a page can decode. */
export type VideoFile = string | URL | Blob;

type Detail = "auto" | "low" | "high" | "original";

/** A text, or a picture. */
export type EmbeddingInput = string | { image: Picture };

export type ContentPart =
  | { type: "text"; text: string }
  | { type: "image_url"; image_url: Picture | { url: Picture; detail?: Detail } }
  /** All frames of a list are used, and `fps` says how far apart they are. A file is sampled at `fps`. */
  | { type: "video"; video: readonly Picture[] | VideoFile; fps?: number; detail?: Detail }
  | { type: "video_url"; video_url: VideoFile | { url: VideoFile; detail?: Detail }; fps?: number };
