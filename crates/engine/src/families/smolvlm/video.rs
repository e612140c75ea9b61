//! The words that SmolVLM2 was trained to see around a clip's frames.

use crate::model::{Clip, VideoStyle};

pub(super) const STYLE: VideoStyle =
    VideoStyle { placeholder: "<video>", text: Some("<video>"), token: super::IMAGE, usual_fps: 1.0 };

/// The text for one frame, which has these `tokens`.
pub(super) fn text(clip: Clip, frame: u32, tokens: &str) -> String {
    let [seconds, length] = [frame, clip.frames].map(|frames| (f64::from(frames) / clip.fps) as u64);
    let length = format!("{}:{:02}:{:02}", length / 3600, length / 60 % 60, length % 60);
    let start = format!(
        "You are provided the following series of {} frames from a {length} [H:MM:SS] video.\n",
        in_words(clip.frames)
    );
    let (start, end) = (if frame == 0 { &start } else { "" }, if frame + 1 == clip.frames { "\n\n" } else { "" });
    format!("{start}\nFrame from {:02}:{:02}:{tokens}{end}", seconds / 60, seconds % 60)
}

fn in_words(number: u32) -> String {
    const SMALL: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
        sixteen seventeen eighteen nineteen";
    const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
    let word = |words: &str, index: u32| words.split(' ').nth(index as usize).unwrap_or_default().to_owned();
    let (start, joint, rest) = match number {
        0..20 => return word(SMALL, number),
        20..100 => (word(TENS, number / 10 - 2), "-", number % 10),
        100..1000 => (word(SMALL, number / 100) + " hundred", " and ", number % 100),
        _ => return number.to_string(),
    };
    if rest == 0 { start } else { start + joint + &in_words(rest) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_are_english_words() {
        let words = ["two", "nineteen", "twenty-one", "sixty", "one hundred", "three hundred and forty-two"];
        assert_eq!([2, 19, 21, 60, 100, 342].map(super::in_words), words);
    }
}
