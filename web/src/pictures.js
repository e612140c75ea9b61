/** A file as a picture that both the page and the engine can read. */

import { make } from "./dom.js";

/**
 * @typedef {object} Picture
 * @property {string} name
 * @property {Blob} blob
 * @property {string} url of the blob, until `release`
 * @property {number} width when upright; 0 if the browser cannot show it
 * @property {number} height
 */

/** How JPEG, PNG, WebP, GIF and BMP files start. */
const COMMON = /^(?:\xFF\xD8|\x89PNG|RIFF.{4}WEBP|GIF8|BM)/s;
/** The engine reads TIFF too, though most browsers do not. */
const TIFF = /^(?:II\*|MM.\*)/s;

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
 * A format that only the browser knows, such as AVIF or SVG, becomes PNG.
 * @param {File} file
 * @returns {Promise<Picture>}
 */
export async function readPicture(file) {
  const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
  const image = new Image();
  await new Promise((resolve) => {
    image.onload = image.onerror = resolve;
    image.src = URL.createObjectURL(file);
  });
  const { naturalWidth: width, naturalHeight: height, src: url } = image;
  const picture = { name: file.name, blob: file, url, width, height };
  if (TIFF.test(start) || (width > 0 && COMMON.test(start))) return picture;
  try {
    if (width === 0) throw new Error(`"${file.name}" is not a picture that this browser can read`);
    const blob = await encode(image, width, height, "image/png");
    // Shown from the copy: opened in a tab of its own, an SVG file would run its scripts in this origin.
    return { ...picture, blob, url: URL.createObjectURL(blob) };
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
  return make("img", { src: url, alt: name });
}
