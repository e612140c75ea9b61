//! The few regular expressions by which most byte-level vocabularies cut text into words, written as code.

use tokenizers::Offsets;
use tokenizers::pattern::Pattern;
use unicode_general_category::{GeneralCategory, get_general_category};

/// GPT-2's pattern, as llama.cpp has it. It leaves out a last `|\s+`, which only matches what lies between two matches.
pub(crate) const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";

// GPT-4's pattern is one of these two starts, the middle, perhaps a count for the digits, and the end.
const GPT4_START: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const GPT4_ASCII_START: &str = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])";
const GPT4_MIDDLE: &str = r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}";
const GPT4_END: &str = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const ENDINGS: [&str; 7] = ["s", "t", "re", "ve", "m", "ll", "d"];

/// A rule for where words end.
#[derive(Clone, Copy, Debug)]
pub(super) enum Words {
    /// `\p{N}`.
    EachNumber,
    Gpt2,
    Gpt4 {
        case: Case,
        most_digits: usize,
    },
}

/// Which letters count as those of an ending such as `'ll`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Case {
    Lower,
    AnyAscii,
    /// Unicode also takes the long s, `ſ`, for an s.
    Any,
}

/// `\p{L}`, `\p{N}`, `\s`, and all else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Letter,
    Number,
    Blank,
    Sign,
}

fn class(character: char) -> Class {
    use GeneralCategory::*;
    match get_general_category(character) {
        UppercaseLetter | LowercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter => Class::Letter,
        DecimalNumber | LetterNumber | OtherNumber => Class::Number,
        _ if character.is_whitespace() => Class::Blank,
        _ => Class::Sign,
    }
}

fn first_class(text: &str) -> Option<Class> {
    text.chars().next().map(class)
}

/// What follows the characters of this class that `text` starts with.
fn after_run(text: &str, wanted: Class) -> &str {
    text.trim_start_matches(|character| class(character) == wanted)
}

/// What follows an ending such as `'ll`, if `text` starts with one.
fn after_ending(text: &str, case: Case) -> Option<&str> {
    let fold = |character: char| match character {
        _ if case == Case::Lower => character,
        'ſ' if case == Case::Any => 's',
        _ => character.to_ascii_lowercase(),
    };
    let letters = text.strip_prefix('\'')?;
    ENDINGS.iter().find_map(|ending| {
        let mut rest = letters.chars();
        ending.chars().all(|letter| rest.next().map(fold) == Some(letter)).then_some(rest.as_str())
    })
}

/// What follows `\s+(?!\S)|\s+`: of several blanks before a word, the last is left for that word.
fn after_blanks(text: &str) -> &str {
    let rest = after_run(text, Class::Blank);
    match text[..text.len() - rest.len()].char_indices().next_back() {
        Some((last, _)) if last > 0 && !rest.is_empty() => &text[last..],
        _ => rest,
    }
}

fn after_gpt2_word(text: &str) -> &str {
    if let Some(rest) = after_ending(text, Case::Lower) {
        return rest;
    }
    let unspaced = text.strip_prefix(' ').unwrap_or(text);
    match first_class(unspaced) {
        Some(Class::Blank) | None => after_blanks(text),
        Some(class) => after_run(unspaced, class),
    }
}

fn after_gpt4_word(text: &str, case: Case, most_digits: usize) -> &str {
    const BREAKS: [char; 2] = ['\r', '\n'];
    if let Some(rest) = after_ending(text, case) {
        return rest;
    }
    if first_class(text) == Some(Class::Number) {
        let digits = text.chars().take(most_digits).take_while(|&digit| class(digit) == Class::Number);
        return &text[digits.map(char::len_utf8).sum()..];
    }
    let may_lead_letters = |first: char| class(first) != Class::Letter && !BREAKS.contains(&first);
    let letters = text.strip_prefix(may_lead_letters).unwrap_or(text);
    if first_class(letters) == Some(Class::Letter) {
        return after_run(letters, Class::Letter);
    }
    let signs = text.strip_prefix(' ').unwrap_or(text);
    if first_class(signs) == Some(Class::Sign) {
        return after_run(signs, Class::Sign).trim_start_matches(BREAKS);
    }
    let blanks = &text[..text.len() - after_run(text, Class::Blank).len()];
    match blanks.rfind(BREAKS) {
        Some(last_break) => &text[last_break + 1..],
        None => after_blanks(text),
    }
}

/// What follows one number, or else all that comes before the next.
fn after_number_or_gap(text: &str) -> &str {
    let is_number = |character| class(character) == Class::Number;
    text.strip_prefix(is_number).unwrap_or_else(|| text.trim_start_matches(|character| !is_number(character)))
}

impl Words {
    /// The rule that a regular expression stands for, if it is one of the few.
    pub fn of(pattern: &str) -> Option<Self> {
        match pattern {
            r"\p{N}" => return Some(Self::EachNumber),
            GPT2 => return Some(Self::Gpt2),
            _ => {}
        }
        let (start, rest) = pattern.split_once(GPT4_MIDDLE)?;
        let case = match start {
            GPT4_START => Case::Any,
            GPT4_ASCII_START => Case::AnyAscii,
            _ => return None,
        };
        match rest.strip_suffix(GPT4_END)? {
            "" => Some(Self::Gpt4 { case, most_digits: 1 }),
            "{1,3}" => Some(Self::Gpt4 { case, most_digits: 3 }),
            _ => None,
        }
    }
}

/// Only for `Isolated` splits, to which a match and the text between two matches are alike.
impl Pattern for Words {
    fn find_matches(&self, text: &str) -> tokenizers::Result<Vec<(Offsets, bool)>> {
        let mut words = Vec::new();
        let mut start = 0;
        while start < text.len() {
            let rest = match *self {
                Self::EachNumber => after_number_or_gap(&text[start..]),
                Self::Gpt2 => after_gpt2_word(&text[start..]),
                Self::Gpt4 { case, most_digits } => after_gpt4_word(&text[start..], case, most_digits),
            };
            let end = text.len() - rest.len();
            words.push(((start, end), true));
            start = end;
        }
        Ok(words)
    }
}

#[cfg(test)]
mod tests {
    use tokenizers::utils::SysRegex;

    use super::*;

    /// This fails when the regex engine and the table of categories are of different versions of Unicode.
    #[test]
    fn every_character_has_the_class_that_the_regex_engine_gives_it() {
        let all: String = ('\0'..=char::MAX).collect();
        for (pattern, wanted) in [(r"\p{L}", Class::Letter), (r"\p{N}", Class::Number), (r"\s", Class::Blank)] {
            let theirs: Vec<usize> = SysRegex::new(pattern).unwrap().find_iter(&all).map(|(start, _)| start).collect();
            let ours = all.char_indices().filter(|(_, character)| class(*character) == wanted).map(|(start, _)| start);
            assert!(!theirs.is_empty() && ours.eq(theirs), "{pattern}");
        }
    }
}
