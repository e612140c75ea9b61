/** An answer's bounding boxes, drawn over its picture. */

/** @import { PromptReport } from "ocellus" */
/** @import { Picture } from "./pictures.js" */

import { backend } from "./backend.js";
import { make } from "./dom.js";
import { imageOf } from "./pictures.js";

/** The families that write boxes. From any other, four numbers in brackets are just that. */
const GROUNDED = /InternVL|Qwen.*VL|Qwen3\.5|Gemma 4|LFM.*VL/i;

/**
 * @param {string} answer
 * @param {string} family
 * @param {Picture | undefined} picture
 * @param {() => Promise<PromptReport>} getReport of the request, which tells the scale of the model's numbers
 * @returns {Promise<HTMLElement | undefined>} nothing if the answer has no box
 */
export async function drawBoxes(answer, family, picture, getReport) {
  if (!picture?.width || picture.isVideo || !GROUNDED.test(family)) return undefined;
  /** @type {(scale?: [number, number]) => ReturnType<typeof backend.parseBoxes>} */
  const parse = (scale = [1000, 1000]) => backend.parseBoxes(answer, picture.width, picture.height, scale);
  if ((await parse()).length === 0) return undefined;
  const boxes = await parse((await getReport()).pictures.at(-1)?.boxScale);
  const items = boxes.map(({ label, x, y, width, height }, index) => {
    const place = make("span", { className: "unseen" }, ` at ${x}, ${y}, ${width} by ${height} pixels`);
    const tag = make("span", {}, label || `Box ${index + 1}`);
    const item = make("li", { className: "box", title: label }, tag, place);
    // The label runs to the side that has more room, and no further than the picture.
    const [toRight, toLeft] = [picture.width - x, x + width];
    item.classList.toggle("leftward", toLeft > toRight);
    tag.style.maxWidth = `min(12rem, ${(100 * Math.max(toRight, toLeft)) / Math.max(width, 1)}%)`;
    // Where there is room, the label stands above its box and hides none of it.
    item.classList.toggle("roomy", y > 0.12 * picture.height);
    item.style.left = `${(100 * x) / picture.width}%`;
    item.style.top = `${(100 * y) / picture.height}%`;
    item.style.width = `${(100 * width) / picture.width}%`;
    item.style.height = `${(100 * height) / picture.height}%`;
    return item;
  });
  return make("figure", { className: "boxed" }, imageOf(picture), make("ul", { ariaLabel: "Boxes" }, ...items));
}
