/** A request as the engine reads it: JSON, with the pictures beside it. The engine validates it, as natively. */

import { describe, failure, invalidRequest } from "./error.js";
import { capture, type Captured } from "./pictures/capture.js";
import { download, fromDataUrl, fromFile } from "./pictures/files.js";
import { type PictureLimits, pictureLimits, Slot } from "./pictures/slot.js";
import type { Attachment, PackedRequest } from "./protocol.js";
import { forNode, isNode } from "./server-side.js";
import type { Limits } from "./types.js";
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

/** A copy of a request of either API with each picture changed. */
function mapPictures(request: unknown, change: (picture: unknown) => unknown): unknown {
  const inPart = (part: unknown): unknown => {
    if (!isRecord(part) || (part.type !== "image_url" && part.type !== "input_image") || part.file_id) return part;
    const given = part.image_url;
    const fields = isRecord(given) && kindOf(given) === "Object" ? given : { url: given };
    return { ...part, image_url: { ...fields, url: change(fields.url) } };
  };
  // Ollama's clients list a message's pictures apart, in bare base64.
  const listed = (picture: unknown): unknown =>
    change(typeof picture === "string" && !picture.includes(":") ? `data:;base64,${picture}` : picture);
  const inMessage = (message: unknown): unknown =>
    mapList(mapList(mapList(message, "images", listed), "content", inPart), "output", inPart);
  return mapList(mapList(request, "messages", inMessage), "input", inMessage);
}

function split(request: unknown, limits: PictureLimits): { json: string; taken: Taken[] } {
  const taken: Taken[] = [];
  let count = 0;
  const take = (given: unknown): string => {
    const slot = new Slot(++count, limits);
    if (slot.number > limits.pictures) {
      throw failure("too_large", `the request has more than the limit of ${limits.pictures} pictures`);
    }
    let picture = capture(given, slot);
    if (picture === undefined) throw invalidRequest(`picture ${slot.number} has the type ${kindOf(given)}; give ${KINDS}`);
    if (typeof picture === "string" && /^\s*data:/i.test(picture)) {
      const file = fromDataUrl(picture);
      if (!file) return picture;
      picture = file;
    }
    return `ocellus-picture:${taken.push({ picture, slot, isUrlObject: kindOf(given) === "URL" }) - 1}`;
  };
  const plain = mapPictures(request, take);
  try {
    return { json: JSON.stringify(isRecord(plain) ? plain : null), taken };
  } catch (error) {
    throw invalidRequest(`the request cannot be written as JSON: ${describe(error)}`);
  }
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

/** Packs requests in the order of the calls, except that one with a picture to download holds up no other. */
export class Packer {
  readonly #limits: PictureLimits;
  #last: Promise<unknown> = Promise.resolve();

  constructor(limits: Partial<Limits> | undefined) {
    this.#limits = pictureLimits(limits);
  }

  async pack(request: unknown, stop: AbortSignal): Promise<PackedRequest> {
    const { json, taken } = split(request, this.#limits);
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
