/** A request as the engine reads it: JSON, with the pictures beside it. The engine validates it, as natively. */

import { describe, failure, invalidRequest } from "./error.js";
import { capture, type Captured } from "./pictures/capture.js";
import { download, fromDataUrl, fromFile } from "./pictures/files.js";
import { type PictureLimits, pictureLimits, Slot } from "./pictures/slot.js";
import { sample, type VideoFile, videoFileOf } from "./pictures/videos.js";
import type { Attachment, PackedRequest } from "./protocol.js";
import { forNode, isNode } from "./server-side.js";
import type { Limits, VideoSampling } from "./types.js";
import { isRecord, kindOf } from "./values.js";

interface Taken {
  picture: Captured;
  slot: Slot;
  /** It was given as a `URL` object, which no JSON can hold. */
  isUrlObject: boolean;
}

const KINDS = "a URL, Blob, File, bytes, ImageBitmap, ImageData, or an img, canvas or video element";

/** A copy with each item of the list under `key` changed. Any other shape is left for the engine to refuse. */
function mapList(value: unknown, key: string, change: (item: unknown) => unknown): unknown {
  return isRecord(value) && Array.isArray(value[key]) ? { ...value, [key]: value[key].map(change) } : value;
}

type Change = (value: unknown) => unknown;

/** A copy of a request of either API with each message changed. */
function mapMessages(request: unknown, change: Change): unknown {
  return mapList(mapList(request, "messages", change), "input", change);
}

function mapParts(message: unknown, change: (part: Record<string, unknown>) => unknown): unknown {
  const inPart: Change = (part) => (isRecord(part) ? change(part) : part);
  return mapList(mapList(message, "content", inPart), "output", inPart);
}

/** A copy of a part with its picture changed, or each of its frames. */
function mapPictures(part: Record<string, unknown>, change: Change): unknown {
  if (part.type === "video") return mapList(part, "video", change);
  if ((part.type !== "image_url" && part.type !== "input_image") || part.file_id) return part;
  const given = part.image_url;
  const fields = isRecord(given) && kindOf(given) === "Object" ? given : { url: given };
  return { ...part, image_url: { ...fields, url: change(fields.url) } };
}

function asJson(request: unknown): string {
  try {
    return JSON.stringify(isRecord(request) ? request : null);
  } catch (error) {
    throw invalidRequest(`the request cannot be written as JSON: ${describe(error)}`);
  }
}

/** Takes the pictures and the video files out of a request, and leaves marks in their places. */
class Splitter {
  readonly taken: Taken[] = [];
  readonly videos: VideoFile[] = [];
  #count = 0;

  constructor(readonly limits: PictureLimits) {}

  split(request: unknown): string {
    // Ollama's clients list a message's pictures apart, in bare base64.
    const listed: Change = (picture) =>
      this.#take(typeof picture === "string" && !picture.includes(":") ? `data:;base64,${picture}` : picture);
    const inPart = (part: Record<string, unknown>): unknown => {
      const video = videoFileOf(part);
      return video ? { type: "video_url", index: this.videos.push(video) - 1 } : mapPictures(part, this.#take);
    };
    return asJson(mapMessages(request, (message) => mapParts(mapList(message, "images", listed), inPart)));
  }

  /** The same for a request for embeddings. */
  splitInputs(request: unknown): string {
    const inItem: Change = (item) => (isRecord(item) && "image" in item ? { ...item, image: this.#take(item.image) } : item);
    return asJson(isRecord(request) ? { ...request, input: [request.input ?? []].flat().map(inItem) } : request);
  }

  /** Puts each video's frames in the place of its mark. The videos share the frames that there is room for. */
  async withFrames(json: string, sampling: VideoSampling | null, stop: AbortSignal): Promise<string> {
    const room = Math.min(sampling?.maxFrames ?? 0, this.limits.pictures - this.#count);
    const share = sampling && { ...sampling, maxFrames: Math.floor(room / this.videos.length) };
    const parts: unknown[] = [];
    for (const video of this.videos) {
      parts.push(mapList(await sample(video, parts.length + 1, share, stop), "video", this.#take));
    }
    const inPart = (part: Record<string, unknown>): unknown => (part.type === "video_url" ? parts[Number(part.index)] : part);
    return JSON.stringify(mapMessages(JSON.parse(json), (message) => mapParts(message, inPart)));
  }

  readonly #take = (given: unknown): string => {
    const slot = new Slot(++this.#count, this.limits);
    if (slot.number > this.limits.pictures) {
      throw failure("too_large", `the request has more than the limit of ${this.limits.pictures} pictures`);
    }
    let picture = capture(given, slot);
    if (picture === undefined) throw invalidRequest(`picture ${slot.number} has the type ${kindOf(given)}; give ${KINDS}`);
    if (typeof picture === "string" && /^\s*data:/i.test(picture)) {
      const file = fromDataUrl(picture);
      if (!file) return picture;
      picture = file;
    }
    return `ocellus-picture:${this.taken.push({ picture, slot, isUrlObject: kindOf(given) === "URL" }) - 1}`;
  };
}

/** A server may pass on its users' requests, so on one only the program itself can name a file, by a `URL` object. */
async function obtain(url: string, { slot, isUrlObject }: Taken, stop: AbortSignal): Promise<Blob> {
  // Bun's `fetch` would read files too.
  if (!isNode() || /^(https?|blob):/i.test(url)) return download(url, slot, stop);
  if (isUrlObject && url.startsWith("file:")) return (await forNode()).readPicture(url, slot);
  throw slot.invalid("is no http, https, blob or data URL; give a file as `pathToFileURL(path)`, or as its bytes");
}

async function attach(taken: Taken[], stop: AbortSignal): Promise<Attachment[]> {
  const attachments = [];
  for (const { picture, slot } of taken) {
    stop.throwIfAborted();
    // Each URL has been downloaded by now.
    const source = picture as Exclude<Captured, string>;
    attachments.push("size" in source ? await fromFile(source, slot) : source);
  }
  return attachments;
}

/** Packs requests in the order of the calls, except that one with a picture to download or a video holds up no other. */
export class Packer {
  readonly #limits: PictureLimits;
  readonly #sampling: () => Promise<VideoSampling | null>;
  #last: Promise<unknown> = Promise.resolve();

  /** `sampling` is asked only about a request with a video file. */
  constructor(limits: Partial<Limits> | undefined, sampling: () => Promise<VideoSampling | null>) {
    this.#limits = pictureLimits(limits);
    this.#sampling = sampling;
  }

  async pack(request: unknown, stop: AbortSignal): Promise<PackedRequest> {
    const splitter = new Splitter(this.#limits);
    let json = splitter.split(request);
    if (splitter.videos.length > 0) json = await splitter.withFrames(json, await this.#sampling(), stop);
    return this.#withPictures(json, splitter.taken, stop);
  }

  async packInputs(request: unknown, stop: AbortSignal): Promise<PackedRequest> {
    const splitter = new Splitter(this.#limits);
    return this.#withPictures(splitter.splitInputs(request), splitter.taken, stop);
  }

  async #withPictures(json: string, taken: Taken[], stop: AbortSignal): Promise<PackedRequest> {
    const downloads = taken.flatMap((entry) => {
      const { picture } = entry;
      return typeof picture === "string" ? obtain(picture, entry, stop).then((file) => (entry.picture = file)) : [];
    });
    if (downloads.length > 0) await Promise.all(downloads);
    const pictures = this.#last.then(() => attach(taken, stop));
    this.#last = Promise.allSettled([pictures]).then(() => undefined);
    return { json, pictures: await pictures };
  }
}
