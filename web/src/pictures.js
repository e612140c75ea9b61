/** A file as a picture that both the page and the engine can read. */

import { make } from "./dom.js";
import { bytes } from "./format.js";
import { ENGINE_FORMATS, PICTURE_LIMITS, TIFF } from "./generated.js";

/**
 * @typedef {object} Picture
 * @property {string} name
 * @property {Blob} blob
 * @property {string} url of what the page shows for it, until `release`
 * @property {number} width when upright; 0 if the browser cannot show it
 * @property {number} height
 * @property {boolean} [isVideo] Then `blob` is the whole clip, and the page shows its first frame.
 */

/** What stands for a TIFF file, which the engine reads and most browsers do not. */
const TIFF_ICON = "tiff.svg";
const MOST_BYTES = PICTURE_LIMITS.pictureBytes;
const SAVE = "Save it as JPEG or PNG, and add that";

/**
 * @param {string} start the first bytes of a file that the browser cannot show
 * @returns {string} the end of a sentence about the file, and what to do
 */
function whyUnreadable(start) {
  if (start.startsWith("%PDF")) return "is a PDF document. Take a screenshot of the page, and add that";
  if (/^.{4}ftyp(?:he|mif)/s.test(start)) return `is a HEIC photo, which this browser cannot read. ${SAVE}`;
  if (ENGINE_FORMATS.test(start) || /^.{4}ftypavi/s.test(start)) return "is cut off or damaged. Add a whole copy";
  return `is not a picture that this browser can read. ${SAVE}`;
}

/**
 * @param {HTMLImageElement | HTMLVideoElement} source
 * @param {number} width
 * @param {number} height
 * @param {string} type
 * @returns {Promise<Blob>}
 */
export async function encode(source, width, height, type) {
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d")?.drawImage(source, 0, 0, width, height);
  return canvas.convertToBlob({ type, quality: 0.92 });
}

/**
 * A browser shows a drawing that has only a viewBox within 300x150 pixels, whatever its size.
 * @param {Blob} file
 * @param {HTMLImageElement} image
 * @returns {Promise<{ width: number, height: number }>}
 */
async function drawingSize(file, { naturalWidth, naturalHeight }) {
  const root = new DOMParser().parseFromString(await file.text(), "image/svg+xml").documentElement;
  const isFixed = ["width", "height"].some((side) => /^[\d.]+[a-z]*$/.test(root.getAttribute(side) ?? ""));
  const box = root instanceof SVGSVGElement && !isFixed ? root.viewBox.baseVal : undefined;
  if (!box || box.width <= naturalWidth) return { width: naturalWidth, height: naturalHeight };
  const scale = Math.min(1, 4096 / Math.max(box.width, box.height));
  return { width: Math.ceil(scale * box.width), height: Math.ceil(scale * box.height) };
}

/**
 * The file is not copied, since it may be large.
 * @param {File} file
 * @returns {Promise<Picture>}
 */
async function readVideo(file) {
  const video = make("video", { muted: true, playsInline: true, preload: "auto", src: URL.createObjectURL(file) });
  try {
    await new Promise((settle) => (video.onloadeddata = video.onerror = settle));
    const { videoWidth: width, videoHeight: height } = video;
    if (width === 0) throw new Error(`"${file.name}" is not a video that this browser can play. Save it as MP4 or WebM, and add that`);
    const url = URL.createObjectURL(await encode(video, width, height, "image/jpeg"));
    return { name: file.name, blob: file, url, width, height, isVideo: true };
  } finally {
    URL.revokeObjectURL(video.src);
  }
}

/**
 * The bytes are copied, since the file may be moved or changed while the chat goes on.
 * A format that only the browser knows, such as AVIF or SVG, becomes PNG.
 * @param {File} file
 * @returns {Promise<Picture>}
 */
export async function readPicture(file) {
  if (file.type.startsWith("video/")) return readVideo(file);
  /** @type {(fault: string) => never} */
  const refuse = (fault) => {
    throw new Error(`"${file.name}" ${fault}`);
  };
  if (file.size > MOST_BYTES) refuse(`is larger than ${bytes(MOST_BYTES)}. Scale it down, and add it again`);
  const content = await file.arrayBuffer().catch(() => refuse("cannot be read. If it is a folder, add the pictures in it"));
  const [start, blob] = [String.fromCharCode(...new Uint8Array(content.slice(0, 12))), new Blob([content], { type: file.type })];
  const image = new Image();
  image.src = URL.createObjectURL(blob);
  const isShown = await image.decode().then(() => true, () => false);
  const picture = { name: file.name, blob, url: image.src, width: image.naturalWidth, height: image.naturalHeight };
  // One that is too large to decode here still has its size, and the engine may read it.
  if (picture.width > 0 && ENGINE_FORMATS.test(start)) return picture;
  try {
    if (TIFF.test(start)) return { ...picture, url: TIFF_ICON };
    if (!isShown) refuse(whyUnreadable(start));
    const isDrawing = file.type === "image/svg+xml";
    // An img element shows half of an AVIF file as blank. This fails on it.
    if (!isDrawing) (await createImageBitmap(blob).catch(() => refuse(whyUnreadable(start)))).close();
    const { width, height } = isDrawing ? await drawingSize(blob, image) : picture;
    const unreadable = isDrawing ? "is a drawing with web content in it, which a page may not copy" : "cannot be converted";
    const png = await encode(image, width, height, "image/png").catch(() => refuse(`${unreadable}. ${SAVE}`));
    // Shown from the copy: opened in a tab of its own, an SVG file would run its scripts in this origin.
    return { name: file.name, blob: png, url: URL.createObjectURL(png), width, height };
  } finally {
    release(picture);
  }
}

/**
 * @param {Picture} picture
 * @returns {void}
 */
export function release({ url }) {
  URL.revokeObjectURL(url);
}

/**
 * @param {Picture} picture
 * @returns {HTMLImageElement}
 */
export function imageOf({ url, name }) {
  return make("img", { src: url, alt: name, title: name });
}
