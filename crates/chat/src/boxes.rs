//! Bounding boxes in an answer. `npm/src/boxes.ts` is its twin; `tests/fixtures/boxes.json` holds both to one result.

use serde::Serialize;

/// A rectangle on the original picture, in pixels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct BoundingBox {
    /// What the model called it. It may be empty.
    pub label: String,
    /// Its left edge.
    pub x: u32,
    /// Its top edge.
    pub y: u32,
    /// Its width.
    pub width: u32,
    /// Its height.
    pub height: u32,
}

/// InternVL's and Qwen2-VL's ways to write a box. `#` stands for a number, on a scale of 0 to 1000.
const SHAPES: [&str; 2] = ["[#,#,#,#]", "(#,#),(#,#)"];
/// Each box has a copy of its label, so a longer one keeps only its last characters.
const LONGEST_LABEL: usize = 200;
const LABEL_STARTS: [&str; 3] = ["<ref>", "<|object_ref_start|>", "\n"];
const OTHER_TAGS: [&str; 6] = ["</ref>", "<box>", "</box>", "<|object_ref_end|>", "<|box_start|>", "<|box_end|>"];

/// The boxes in an answer of InternVL or Qwen2-VL, on a picture of this size, with special tokens kept or skipped.
///
/// A label is the text since the last reference tag, box or line break. A box without one shares the label before it.
pub fn parse_boxes(answer: &str, width: u32, height: u32) -> Vec<BoundingBox> {
    let (mut boxes, mut label, mut label_start, mut at) = (Vec::new(), String::new(), 0, 0);
    while let Some(character) = answer[at..].chars().next() {
        let Some((corners, rest)) = SHAPES.iter().find_map(|shape| read(&answer[at..], shape)) else {
            at += character.len_utf8();
            continue;
        };
        label = label_in(&answer[label_start..at]).unwrap_or(label);
        let pixels =
            |index: usize, size: u32| ((u64::from(corners[index].min(1000)) * u64::from(size) + 500) / 1000) as u32;
        let ([left, right], [top, bottom]) =
            ([0, 2].map(|index| pixels(index, width)), [1, 3].map(|index| pixels(index, height)));
        let (x, y) = (left.min(right), top.min(bottom));
        boxes.push(BoundingBox {
            label: label.clone(),
            x,
            y,
            width: left.abs_diff(right),
            height: top.abs_diff(bottom),
        });
        at = answer.len() - rest.len();
        label_start = at;
    }
    boxes
}

/// The numbers of `shape` at the start of `text`, and the text after it. Spaces may stand between its parts.
fn read<'a>(mut text: &'a str, shape: &str) -> Option<(Vec<u32>, &'a str)> {
    let mut numbers = Vec::new();
    for (index, wanted) in shape.chars().enumerate() {
        text = if index == 0 { text } else { text.trim_start_matches(' ') };
        if wanted == '#' {
            let (digits, rest) = text.split_at(text.bytes().take(4).take_while(u8::is_ascii_digit).count());
            numbers.push(digits.parse().ok()?);
            text = rest;
        } else {
            text = text.strip_prefix(wanted)?;
        }
    }
    Some((numbers, text))
}

fn label_in(text: &str) -> Option<String> {
    let text = LABEL_STARTS.iter().fold(text.trim_end(), |text, start| text.rsplit(start).next().unwrap_or(text));
    let text = OTHER_TAGS.iter().fold(text.to_owned(), |text, tag| text.replace(tag, ""));
    let label = text.trim_matches(|character: char| character.is_whitespace() || "[],:;.".contains(character));
    let start = label.char_indices().rev().take(LONGEST_LABEL).last()?.0;
    Some(label[start..].to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn both_formats_give_pixel_rectangles() {
        let cases: Vec<Value> = serde_json::from_str(include_str!("../../../tests/fixtures/boxes.json")).unwrap();
        for case in cases {
            assert_eq!(
                json!(super::parse_boxes(case["answer"].as_str().unwrap(), 640, 480)),
                case["boxes"],
                "{}",
                case["answer"]
            );
        }
    }
}
