//! How byte-level vocabularies split text before merging, by llama.cpp's names for those rules.

use serde_json::{Value, json};

use super::draft::Cutting;
use crate::splitter::GPT2;

const ENDINGS: &str = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])";
const BLANKS: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
const EAST_ASIAN: &str = r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+";
/// The cased letters that DeepSeek's first models take as words.
const DEEPSEEK_WORD: &str = concat!(
    r"\s?[",
    r"A-Za-z\x{b5}\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1ba}\x{1bc}-\x{1bf}\x{1c4}-\x{293}\x{295}-\x{2af}",
    r"\x{370}-\x{373}\x{376}\x{377}\x{37b}-\x{37d}\x{37f}\x{386}\x{388}-\x{38a}\x{38c}\x{38e}-\x{3a1}",
    r"\x{3a3}-\x{3f5}\x{3f7}-\x{481}\x{48a}-\x{52f}\x{531}-\x{556}\x{10a0}-\x{10c5}\x{13a0}-\x{13f5}",
    r"\x{13f8}-\x{13fd}\x{1c90}-\x{1cba}\x{1cbd}-\x{1cbf}\x{1d00}-\x{1d2b}\x{1d6b}-\x{1d77}\x{1d79}-\x{1d9a}",
    r"\x{1e00}-\x{1f15}\x{1f18}-\x{1f1d}\x{1f20}-\x{1f45}\x{1f48}-\x{1f4d}\x{1f50}-\x{1f57}\x{1f59}\x{1f5b}",
    r"\x{1f5d}\x{1f5f}-\x{1f7d}\x{1f80}-\x{1fb4}\x{1fb6}-\x{1fbc}\x{1fbe}\x{1fc2}-\x{1fc4}\x{1fc6}-\x{1fcc}",
    r"\x{1fd0}-\x{1fd3}\x{1fd6}-\x{1fdb}\x{1fe0}-\x{1fec}\x{1ff2}-\x{1ff4}\x{1ff6}-\x{1ffc}\x{2102}\x{2107}",
    r"\x{210a}-\x{2113}\x{2115}\x{2119}-\x{211d}\x{2124}\x{2126}\x{2128}\x{212a}-\x{212d}\x{212f}-\x{2134}",
    r"\x{2139}\x{213c}-\x{213f}\x{2145}-\x{2149}\x{214e}\x{2183}\x{2184}\x{2c00}-\x{2c7b}\x{2c7e}-\x{2ce4}",
    r"\x{2ceb}-\x{2cee}\x{2cf2}\x{2cf3}\x{a640}-\x{a66d}\x{a680}-\x{a69b}\x{a722}-\x{a76f}\x{a771}-\x{a787}",
    r"\x{a78b}-\x{a78e}\x{ab70}-\x{abbf}\x{fb00}-\x{fb06}\x{fb13}-\x{fb17}\x{ff21}-\x{ff3a}\x{ff41}-\x{ff5a}",
    r"\x{10400}-\x{1044f}\x{104b0}-\x{104d3}\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}",
    r"\x{118a0}-\x{118df}\x{1e900}-\x{1e943}",
    "]+",
);

pub(super) struct Rule {
    pub cutting: Cutting,
    /// Whether a word that is a token is taken whole, whatever the merges would make of it.
    pub ignores_merges: bool,
    /// Whether a text starts with the BOS token, where the file does not say.
    pub adds_start: bool,
}

/// GPT-4's pattern, with numbers in runs of `digits`.
fn like_gpt4(digits: &str) -> String {
    format!(r"{ENDINGS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{BLANKS}")
}

/// GPT-4o's, which parts words where their case changes. As in llama.cpp, only ASCII letters have a case.
fn like_gpt4o(ending: &str, digits: &str) -> String {
    let (lead, upper, lower) = (r"[^\r\n\p{L}\p{N}]?", r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]");
    let words = format!("{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}");
    format!(r"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{BLANKS}")
}

/// Each pattern splits the pieces that the one before has left.
fn patterns(name: &str) -> Option<Vec<String>> {
    let all = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.to_owned()).collect();
    let word = r" ?[^(\s|.,!?…。，、।۔،)]+";
    Some(match name {
        "" | "default" => all(&[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"]),
        "falcon" => all(&[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"]),
        "gpt-2" | "phi-2" | "gigachat" | "mellum" | "a.x-4.0" | "mpt" | "olmo" | "jais" | "trillion"
        | "granite-docling" => all(&[GPT2]),
        "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" | "minerva-7b" => {
            all(&[r"\p{N}", GPT2])
        }
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" | "kormo" | "hunyuan" => vec![like_gpt4("")],
        "qwen35" => vec![like_gpt4("").replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")],
        "llama3" | "llama-v3" | "llama-bpe" | "lfm2" | "falcon3" | "midm-2.0" | "pixtral" | "dbrx" | "smaug-bpe"
        | "chatglm-bpe" | "glm4" => {
            vec![like_gpt4("{1,3}")]
        }
        "minicpm5" => vec![r"\p{N}{1,3}".to_owned(), like_gpt4("+")],
        "seed-coder" => vec![like_gpt4("").replace(r"\p{N}]+[\r\n]*", r"\p{N}\r\n]+")],
        "tekken" => vec![like_gpt4o("", "")],
        "gpt-4o" | "llama4" | "kanana2" => vec![like_gpt4o(&format!("{ENDINGS}?"), "{1,3}")],
        "poro-chat" | "bloom" | "gpt3-finnish" => all(&[word]),
        "viking" => all(&[word, r"\p{N}"]),
        "deepseek-coder" => all(&[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", EAST_ASIAN, r"\p{N}"]),
        "deepseek-llm" => {
            let signs = r"\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+";
            all(&[r"[\r\n]", DEEPSEEK_WORD, signs, r"\s+$", EAST_ASIAN, r"\p{N}+"])
        }
        "deepseek-v3" | "hunyuan-dense" => {
            let words = r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*";
            // To llama.cpp, a tilde is no symbol.
            let words = words.replace(r"\p{S}", r"[\p{S}&&[^~]]");
            all(&[r"\p{N}{1,3}", r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+", &format!("{words}|{BLANKS}")])
        }
        _ => return None,
    })
}

pub(super) fn rule(name: &str) -> Option<Rule> {
    let split =
        |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let steps: Value = patterns(name)?.into_iter().map(split).chain([bytes]).collect();
    // llama.cpp leaves out this step of Qwen2's own tokenizer.
    let normalizer = ["qwen2", "qwen35", "deepseek-r1-qwen"].contains(&name).then(|| json!({"type": "NFC"}));
    let pre_tokenizer = json!({"type": "Sequence", "pretokenizers": steps});
    let adds_start =
        ["lfm2", "llama3", "llama-v3", "llama-bpe", "falcon3", "midm-2.0", "tekken", "pixtral"].contains(&name);
    // LFM2's own tokenizer follows its merges, where llama.cpp does not.
    let ignores_merges = (adds_start && name != "lfm2") || name == "minicpm5";
    Some(Rule { cutting: Cutting { normalizer: normalizer.into(), pre_tokenizer }, ignores_merges, adds_start })
}
