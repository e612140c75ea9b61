/** Bounding boxes in an answer. `crates/chat/src/boxes.rs` is its twin; `tests/fixtures/boxes.json` holds both to one result. */

import type { BoundingBox } from "./types.js";

/** InternVL's and Qwen2-VL's ways to write a box, on a scale of 0 to 1000. */
const BOX = /\[(?: *\d{1,4} *,){3} *\d{1,4} *\]|\( *\d{1,4} *, *\d{1,4} *\) *, *\( *\d{1,4} *, *\d{1,4} *\)/g;
/** A longer label keeps only its last characters. */
const LONGEST_LABEL = 200;
const LABEL_START = /<ref>|<\|object_ref_start\|>|\n/;
const OTHER_TAGS = /<\/ref>|<\/?box>|<\|(?:object_ref_end|box_start|box_end)\|>/g;

/**
 * The boxes in an answer of InternVL or Qwen2-VL, on a picture of this size, with special tokens kept or skipped.
 * A label is the text since the last reference tag, box or line break. A box without one shares the label before it.
 */
export function parseBoxes(answer: string, width: number, height: number): BoundingBox[] {
  let label = "";
  let labelStart = 0;
  return [...answer.matchAll(BOX)].map(({ 0: box, index }) => {
    const before = answer.slice(labelStart, index).trimEnd().split(LABEL_START).at(-1) ?? "";
    const found = /[^\s[\],:;.](?:.*[^\s[\],:;.])?/su.exec(before.replace(OTHER_TAGS, ""))?.[0];
    label = found === undefined ? label : Array.from(found).slice(-LONGEST_LABEL).join("");
    labelStart = index + box.length;
    const [left = 0, top = 0, right = 0, bottom = 0] = (box.match(/\d+/g) ?? []).map((number, at) =>
      Math.round((Math.min(Number(number), 1000) * (at % 2 ? height : width)) / 1000),
    );
    const [x, y] = [Math.min(left, right), Math.min(top, bottom)];
    return { label, x, y, width: Math.abs(right - left), height: Math.abs(bottom - top) };
  });
}
