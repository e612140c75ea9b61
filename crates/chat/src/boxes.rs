//! Bounding boxes in an answer. `npm/src/boxes.ts` is its twin; `tests/fixtures/boxes.json` holds both to one result.

use serde::Serialize;
use serde_json::Value;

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

/// InternVL's and Qwen2-VL's ways to write a box. `#` stands for a number.
const SHAPES: [&str; 2] = ["[#,#,#,#]", "(#,#),(#,#)"];
/// Each box has a copy of its label, so a longer one keeps only its last characters.
const LONGEST_LABEL: usize = 200;
const LABEL_STARTS: [&str; 3] = ["<ref>", "<|object_ref_start|>", "\n"];
const OTHER_TAGS: [&str; 6] = ["</ref>", "<box>", "</box>", "<|object_ref_end|>", "<|box_start|>", "<|box_end|>"];

/// The boxes in an answer, on a picture of this size, with special tokens kept or skipped.
///
/// For Qwen2.5-VL, whose numbers are pixels of the resized picture, use [`parse_scaled_boxes`].
pub fn parse_boxes(answer: &str, width: u32, height: u32) -> Vec<BoundingBox> {
    parse_scaled_boxes(answer, [width, height], [1000, 1000])
}

/// The same, where the model's numbers for the picture's right and lower edges are `scale`.
pub fn parse_scaled_boxes(answer: &str, size: [u32; 2], scale: [u32; 2]) -> Vec<BoundingBox> {
    let listed: Vec<BoundingBox> =
        answer.split_inclusive('}').filter_map(|text| of_object(text, size, scale)).collect();
    if listed.is_empty() { in_text(answer, size, scale) } else { listed }
}

impl BoundingBox {
    /// `corners` are the left, top, right and lower edges.
    fn new(label: &str, corners: [f64; 4], size: [u32; 2], scale: [u32; 2]) -> Self {
        let [left, top, right, bottom] = std::array::from_fn(|index| {
            let (size, scale) = (f64::from(size[index % 2]), f64::from(scale[index % 2].max(1)));
            (corners[index].clamp(0.0, scale) * size / scale).round() as u32
        });
        let start = label.char_indices().rev().take(LONGEST_LABEL).last().map_or(0, |(start, _)| start);
        let (x, y) = (left.min(right), top.min(bottom));
        Self { label: label[start..].to_owned(), x, y, width: left.abs_diff(right), height: top.abs_diff(bottom) }
    }
}

/// The box of the JSON object that ends `text`. Its key tells whose format it is: Qwen's, Gemma's or LFM2-VL's.
fn of_object(text: &str, size: [u32; 2], scale: [u32; 2]) -> Option<BoundingBox> {
    let object: Value = serde_json::from_str(&text[text.rfind('{')?..]).ok()?;
    let key = ["bbox_2d", "box_2d", "bbox"].into_iter().find(|key| object.get(key).is_some())?;
    let [a, b, c, d]: [f64; 4] = serde_json::from_value(object[key].clone()).ok()?;
    let corners = if key == "box_2d" { [b, a, d, c] } else { [a, b, c, d] };
    let is_share = key == "bbox" && corners.iter().all(|corner| *corner <= 1.0);
    Some(BoundingBox::new(
        object["label"].as_str().unwrap_or_default(),
        corners,
        size,
        if is_share { [1, 1] } else { scale },
    ))
}

/// A label is the text since the last reference tag, box or line break. A box without one shares the label before it.
fn in_text(answer: &str, size: [u32; 2], scale: [u32; 2]) -> Vec<BoundingBox> {
    let (mut boxes, mut label, mut label_start, mut at) = (Vec::new(), String::new(), 0, 0);
    while let Some(character) = answer[at..].chars().next() {
        let Some((corners, rest)) = SHAPES.iter().find_map(|shape| read(&answer[at..], shape)) else {
            at += character.len_utf8();
            continue;
        };
        label = label_in(&answer[label_start..at]).unwrap_or(label);
        boxes.push(BoundingBox::new(&label, std::array::from_fn(|index| corners[index].into()), size, scale));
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
    (!label.is_empty()).then(|| label.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn each_format_gives_pixel_rectangles() {
        let cases: Vec<Value> = serde_json::from_str(include_str!("../../../tests/fixtures/boxes.json")).unwrap();
        for case in cases {
            let scale = serde_json::from_value(case["scale"].clone()).unwrap_or([1000, 1000]);
            assert_eq!(
                json!(super::parse_scaled_boxes(case["answer"].as_str().unwrap(), [640, 480], scale)),
                case["boxes"],
                "{}",
                case["answer"]
            );
        }
    }
}
