/** Bounding boxes in an answer. `crates/chat/src/boxes.rs` is its twin; `tests/fixtures/boxes.json` holds both to one result. */

import type { BoundingBox } from "./types.js";

/** InternVL's and Qwen2-VL's ways to write a box. */
const BOX = /\[(?: *\d{1,4} *,){3} *\d{1,4} *\]|\( *\d{1,4} *, *\d{1,4} *\) *, *\( *\d{1,4} *, *\d{1,4} *\)/g;
/** A longer label keeps only its last characters. */
const LONGEST_LABEL = 200;
const LABEL_START = /<ref>|<\|object_ref_start\|>|\n/;
const OTHER_TAGS = /<\/ref>|<\/?box>|<\|(?:object_ref_end|box_start|box_end)\|>/g;

type Pair = readonly [number, number];

/**
 * The boxes in an answer, on a picture of this size, with special tokens kept or skipped.
 * `scale` has the model's numbers for the picture's right and lower edges. Only Qwen2.5-VL needs it: its numbers are
 * pixels of the resized picture, and `engine.prompt` gives their scale as the picture's `boxScale`.
 */
export function parseBoxes(answer: string, width: number, height: number, scale: Pair = [1000, 1000]): BoundingBox[] {
  const listed = answer.split("}").slice(0, -1).flatMap((text) => ofObject(`${text}}`, [width, height], scale) ?? []);
  return listed.length > 0 ? listed : inText(answer, [width, height], scale);
}

/** `corners` are the left, top, right and lower edges. */
function boxOf(label: string, corners: number[], size: Pair, scale: Pair): BoundingBox {
  const [left = 0, top = 0, right = 0, bottom = 0] = corners.map((corner, at) => {
    const [side, most] = at % 2 ? [size[1], scale[1]] : [size[0], scale[0]];
    return Math.round((Math.min(Math.max(corner, 0), most) * side) / Math.max(most, 1));
  });
  const [x, y] = [Math.min(left, right), Math.min(top, bottom)];
  return { label: Array.from(label).slice(-LONGEST_LABEL).join(""), x, y, width: Math.abs(right - left), height: Math.abs(bottom - top) };
}

/** The box of the JSON object that ends `text`. Its key tells whose format it is: Qwen's, Gemma's or LFM2-VL's. */
function ofObject(text: string, size: Pair, scale: Pair): BoundingBox | undefined {
  let object: Record<string, unknown>;
  try {
    object = JSON.parse(text.slice(text.lastIndexOf("{"))) as typeof object;
  } catch {
    return undefined;
  }
  const key = ["bbox_2d", "box_2d", "bbox"].find((key) => key in object);
  const numbers = object[key ?? ""];
  if (!key || !Array.isArray(numbers) || numbers.length !== 4 || !numbers.every((number) => typeof number === "number")) return undefined;
  const [a = 0, b = 0, c = 0, d = 0] = numbers;
  const isShare = key === "bbox" && numbers.every((number) => number <= 1);
  const label = typeof object.label === "string" ? object.label : "";
  return boxOf(label, key === "box_2d" ? [b, a, d, c] : numbers, size, isShare ? [1, 1] : scale);
}

/** A label is the text since the last reference tag, box or line break. A box without one shares the label before it. */
function inText(answer: string, size: Pair, scale: Pair): BoundingBox[] {
  let label = "";
  let labelStart = 0;
  return [...answer.matchAll(BOX)].map(({ 0: text, index }) => {
    const before = answer.slice(labelStart, index).trimEnd().split(LABEL_START).at(-1) ?? "";
    const found = /[^\s[\],:;.](?:.*[^\s[\],:;.])?/su.exec(before.replace(OTHER_TAGS, ""))?.[0];
    const box = boxOf(found ?? label, (text.match(/\d+/g) ?? []).map(Number), size, scale);
    label = box.label;
    labelStart = index + text.length;
    return box;
  });
}
