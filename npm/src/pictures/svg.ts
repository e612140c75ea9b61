/** An SVG drawing's pixels. `createImageBitmap` takes no such file. An img element does, and runs none of its scripts. */

import { OcellusError } from "../error.js";
import type { Attachment } from "../protocol.js";
import { fromImage } from "./pixels.js";
import type { Slot } from "./slot.js";

async function load(file: Blob): Promise<HTMLImageElement> {
  const image = new Image();
  image.src = URL.createObjectURL(new Blob([file], { type: "image/svg+xml" }));
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}

/** A drawing that has only a viewBox is as large as that, where the browser would fit it within 300x150 pixels. */
function sizeOf(text: string, { naturalWidth, naturalHeight }: HTMLImageElement): [number, number] {
  const start = text.search(/<svg\s/);
  const root = text.slice(start, text.indexOf(">", start));
  const hasSize = /\s(?:width|height)\s*=\s*["'][\d.]+[a-z]*["']/.test(root);
  const viewBox = /\sviewBox\s*=\s*["']([^"']*)/.exec(root)?.[1] ?? "";
  const [, , width = 0, height = 0] = viewBox.trim().split(/[\s,]+/).map((number) => Math.round(Number(number)));
  return !hasSize && width > naturalWidth && height > 0 ? [width, height] : [naturalWidth, naturalHeight];
}

/** Nothing, if the file is no drawing that this browser shows. */
export async function fromSvg(file: Blob, slot: Slot): Promise<Attachment | undefined> {
  const image = await load(file).catch(() => undefined);
  if (!image) return undefined;
  const text = await file.text();
  try {
    return fromImage(image, slot, sizeOf(text, image));
  } catch (error) {
    if (!(error instanceof OcellusError && error.code === "invalid_image" && text.includes("foreignObject"))) throw error;
    throw slot.invalid("is an SVG drawing with HTML in it, whose pixels a page may not read; save it as PNG");
  }
}
