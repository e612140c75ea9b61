//! The common splitter gives the same pieces as the general one.

use serde_json::{Value, json};
use tokenizers::AddedToken;

use super::{GPT2, Recipe};
use crate::TokenizerDraft;

const MARKER: char = '\u{e000}';

/// What random texts are made of: some of each class, each ending, and what composes, ends a line or is a token.
const PARTS: [&str; 56] = [
    " ",
    " ",
    " ",
    "  ",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "\u{a0}",
    "\u{85}",
    "\u{3000}",
    "\u{200b}",
    "\0",
    "\u{ad}",
    "'",
    "'",
    "'s",
    "'T",
    "'re",
    "'vE",
    "'m",
    "'Ll",
    "'ll",
    "'d",
    "'ſ",
    "'r",
    "a",
    "Word",
    "é",
    "e\u{301}",
    "\u{301}",
    "\u{212b}",
    "猫",
    "\u{1112}\u{1161}",
    "ʰ",
    "1",
    "2024",
    "٣",
    "Ⅷ",
    "½",
    "\u{11de0}",
    ".",
    "?!",
    "$",
    "🦉",
    "▁",
    "\u{e000}",
    "<",
    "<s>",
    "<image>",
    "<|im_end|>",
    "<|im_",
    "<raw>",
    "<raw>>",
    "né w",
    "ne\u{301} w",
];

fn assert_same(recipe: &Recipe) {
    let name = format!("{} {}", recipe.normalizer, recipe.pre_tokenizer);
    let common = recipe.common_splitter().unwrap_or_else(|| panic!("{name} is not recognized"));
    let general = recipe.general_splitter().unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let mut texts = vec![('\0'..='\u{17f}').collect::<String>()];
    texts.extend((0..3000).map(|_| (0..random.usize(..12)).map(|_| PARTS[random.usize(..PARTS.len())]).collect()));
    for text in texts {
        assert_eq!(common.split(&text, MARKER), general.split(&text, MARKER), "{text:?} by {name}");
        assert_eq!(common.added_tokens_in(&text), general.added_tokens_in(&text), "{text:?} by {name}");
    }
}

fn recipe(normalizer: Value, pre_tokenizer: Value) -> Recipe {
    let added = vec![
        (7, AddedToken::from("<raw>", true)),
        (3, AddedToken::from("<raw>>", true)),
        (90, AddedToken::from("né w", false)),
    ];
    Recipe { normalizer, pre_tokenizer, added }
}

fn split(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

#[test]
fn the_tokenizer_of_each_family_is_common() {
    for model in ["llava15", "mllama", "qwen2vl"] {
        let file = std::fs::read(format!("../../tests/fixtures/models/{model}/tokenizer.json")).unwrap();
        assert_same(&TokenizerDraft::from_json(&file, &Value::Null).unwrap().recipe());
    }
}

#[test]
fn the_rules_of_those_families_in_gguf_are_common() {
    let file = std::fs::read("../../tests/fixtures/gguf/splitting.json").unwrap();
    let mut metadata = serde_json::from_slice::<Value>(&file).unwrap()["metadata"].take();
    for rule in ["smollm", "qwen2", "llama3"] {
        metadata["tokenizer.ggml.pre"] = rule.into();
        assert_same(&TokenizerDraft::from_gguf(&metadata, "").unwrap().recipe());
    }
}

#[test]
fn each_other_common_step_gives_the_same_pieces() {
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    for individual in [true, false] {
        let digits = json!({"type": "Digits", "individual_digits": individual});
        assert_same(&recipe(json!({"type": "NFC"}), json!({"type": "Sequence", "pretokenizers": [digits, bytes]})));
    }
    for (scheme, splits) in [("first", false), ("always", true), ("never", true)] {
        let step = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits});
        assert_same(&recipe(Value::Null, step));
    }
    let prepend = json!({"type": "Prepend", "prepend": "▁"});
    let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    assert_same(&recipe(json!({"type": "Sequence", "normalizers": [prepend, replace]}), split(GPT2)));
}

#[test]
fn any_other_recipe_is_left_to_the_general_splitter() {
    let mut stripping = recipe(Value::Null, Value::Null);
    stripping.added[0].1.rstrip = true;
    for other in [stripping, recipe(json!({"type": "NFKC"}), Value::Null), recipe(Value::Null, split(r"\w+"))] {
        assert!(other.common_splitter().is_none() && other.general_splitter().is_ok(), "{other:?}");
    }
    let faulty = recipe(Value::Null, json!({"type": "ByteLevel"}));
    assert!(faulty.common_splitter().is_none());
    assert!(
        faulty.general_splitter().is_err_and(|error| error.to_string().starts_with("tokenizer.json cannot be read"))
    );
}
