/** Reading the pixels of what the browser can draw. */

import { describe } from "../error.js";
import type { Attachment } from "../protocol.js";
import { kindOf } from "../values.js";
import type { Slot } from "./slot.js";

/** A canvas past the browser's own limit stays blank without a word, so large pictures are read in pieces. */
const PIECE = 4096;
const TAINTED =
  'comes from another origin, so the page may not read it; load it with crossOrigin = "anonymous" from a server ' +
  "that allows this origin";

type Paint = (context: OffscreenCanvasRenderingContext2D, x: number, y: number) => void;

function read(width: number, height: number, slot: Slot, paint: Paint): Attachment {
  slot.checkPixels(width, height);
  try {
    const bytes = new Uint8Array(4 * width * height);
    for (let top = 0; top < height; top += PIECE) {
      for (let left = 0; left < width; left += PIECE) {
        const [across, down] = [Math.min(PIECE, width - left), Math.min(PIECE, height - top)];
        const context = new OffscreenCanvas(across, down).getContext("2d", { willReadFrequently: true });
        if (!context) throw new Error("there is no 2D canvas here; send its file");
        paint(context, -left, -top);
        const { data } = context.getImageData(0, 0, across, down);
        for (let row = 0; row < down; row++) {
          bytes.set(data.subarray(4 * across * row, 4 * across * (row + 1)), 4 * ((top + row) * width + left));
        }
      }
    }
    return { bytes, width, height };
  } catch (error) {
    if (error instanceof RangeError) throw slot.tooLarge(`${width}x${height} pixels do not fit in memory`);
    const tainted = error instanceof DOMException && error.name === "SecurityError";
    throw slot.invalid(tainted ? TAINTED : `cannot be read: ${describe(error)}`);
  }
}

/** `whyEmpty` completes a sentence about a source without pixels. */
function draw(source: CanvasImageSource, width: number, height: number, slot: Slot, whyEmpty: string): Attachment {
  if (width * height === 0) throw slot.invalid(whyEmpty);
  return read(width, height, slot, (context, x, y) => context.drawImage(source, x, y, width, height));
}

export function fromBitmap(bitmap: ImageBitmap, slot: Slot): Attachment {
  return draw(bitmap, bitmap.width, bitmap.height, slot, "is an ImageBitmap that has been closed or transferred");
}

export function fromCanvas(canvas: HTMLCanvasElement | OffscreenCanvas, slot: Slot): Attachment {
  return draw(canvas, canvas.width, canvas.height, slot, "is a canvas without pixels");
}

export function fromImage(image: HTMLImageElement, slot: Slot, size?: [number, number]): Attachment {
  if (!image.complete) throw slot.invalid("is an img element that has not loaded yet; await its decode() first");
  const broken = "is an img element that shows no picture; check its src";
  const [width, height] = size ?? [image.naturalWidth, image.naturalHeight];
  return draw(image, width, height, slot, broken);
}

export function fromVideo(video: HTMLVideoElement, slot: Slot): Attachment {
  const width = video.readyState < video.HAVE_CURRENT_DATA ? 0 : video.videoWidth;
  return draw(video, width, video.videoHeight, slot, "is a video without a frame; wait for its loadeddata event");
}

export function fromImageData(image: ImageData, slot: Slot): Attachment {
  const { width, height, data } = image;
  if (data.length === 0) throw slot.invalid("is an ImageData whose buffer has been transferred");
  if (kindOf(data) !== "Uint8ClampedArray" || image.colorSpace === "display-p3") {
    return read(width, height, slot, (context, x, y) => context.putImageData(image, x, y));
  }
  // A canvas would round the colours of translucent pixels.
  slot.checkPixels(width, height);
  return { bytes: new Uint8Array(data), width, height };
}
