//! Holding an answer to a JSON schema, or to the form of tool calls. Only this crate knows `llguidance`.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
//!
//! It is apart from `ocellus-chat` because `llguidance` exports C functions, which keep all of it in any WebAssembly
//! module that links it.

mod arguments;
mod schema;

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use ocellus_chat::{AnswerForm, Error, Lexicon, Result, Syntax, ToolFormat};
use serde_json::{Value, json};

use arguments::Writer;
use schema::{MOST_KEYS, Schemas, unusable};

/// Makes constraints for one vocabulary.
pub struct Grammars {
    factory: ParserFactory,
    format: ToolFormat,
    words: usize,
}

/// What may come next in one answer.
#[derive(Clone)]
pub struct Constraint {
    /// The grammars that the answer still follows. JSON and calls have one each, since one lexer could not tell
    /// JSON from a call that starts like it.
    matchers: Vec<Matcher>,
    words: usize,
    /// What the schemas ask for and is not enforced.
    pub warnings: Vec<String>,
}

impl Grammars {
    /// Builds the tables of a vocabulary, which takes a tenth of a second.
    pub fn new(Lexicon { tokens, stops, format }: Lexicon) -> Result<Self> {
        // No grammar matches the marker, nor an empty token. The trie cannot hold very long ones.
        let spell = |token: Option<Vec<u8>>| match token {
            None => vec![TokTrie::SPECIAL_TOKEN_MARKER, b'<', b'>'],
            Some(bytes) if bytes.len() > 200 || bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) => Vec::new(),
            Some(bytes) => bytes,
        };
        let tokens: Vec<_> = tokens.into_iter().map(spell).collect();
        let trie = TokTrie::from(&TokRxInfo::new(tokens.len() as u32, stops[0]), &tokens).with_eos_tokens(&stops);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory =
            ParserFactory::new_simple(&environment).map_err(|error| Error::Checkpoint(error.to_string()))?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        // Each optional key that may come next takes a few items of the parser.
        limits.max_items_in_row = 8 * MOST_KEYS as usize;
        limits.step_max_items = 100 * limits.max_items_in_row;
        Ok(Self { factory, format, words: tokens.len().div_ceil(32) })
    }

    /// The constraint that holds an answer to `form`.
    pub fn constraint(&self, mut form: AnswerForm) -> Result<Constraint> {
        let mut schemas = Schemas::default();
        let json = form.json.take().map(|schema| schemas.admit(schema)).transpose()?.map(json_rule);
        let calls = self.calls(form, &mut schemas)?;
        // Many models start an answer with a space.
        let grammars = json.map(|rule| format!("start: \" \"? json\njson: {rule}\n")).into_iter().chain(calls);
        let parsers = grammars.map(|grammar| self.factory.create_parser(TopLevelGrammar::from_lark(grammar)));
        let matchers = parsers.map(|parser| Ok(Matcher::new(Ok(parser.map_err(unusable)?)))).collect::<Result<_>>()?;
        let constraint = Constraint { matchers, words: self.words, warnings: schemas.warnings };
        // A schema that nothing satisfies shows here, before any work on the GPU.
        constraint.clone().allowed()?;
        Ok(constraint)
    }

    /// The Lark grammar of calls, if tools are offered.
    fn calls(&self, form: AnswerForm, schemas: &mut Schemas) -> Result<Option<String>> {
        let format = &self.format;
        let quote = |text: &str| json!(text).to_string();
        let mut rules = Vec::new();
        let mut calls = Vec::new();
        for (name, schema) in form.functions {
            let is_strict = schema.is_strict;
            let schema = schemas.admit(schema)?;
            let arguments = if format.syntax == Syntax::Json {
                json_rule(schema)
            } else {
                let (rule, lost) = Writer::write(format.syntax, &schema, &mut rules)?;
                schemas.report(lost, is_strict, "this model's grammar of calls")?;
                rule
            };
            rules.push(format!("arguments_{}: {arguments}", calls.len()));
            calls.push(format!("{} arguments_{}", quote(&(name + &format.middle)), calls.len()));
        }
        if calls.is_empty() {
            return Ok(None);
        }

        let joint = format.joint.as_ref().filter(|_| form.allows_several_calls);
        let more = joint.map(|joint| format!("({} call)*", quote(joint)));
        let literal = |text: &str| if text.is_empty() { String::new() } else { quote(text) };
        rules.push(format!("call: {}", calls.join(" | ")));
        rules.push(format!("calls: call {} {}", more.unwrap_or_default(), literal(&format.close)));
        let open = quote(&format.open);
        let start = match (form.allows_text, format.tag()) {
            (false, _) => format!("\" \"? {open} calls"),
            (true, Some(tag)) => {
                rules.push(format!("TEXT: /(?s:.*)/\nhead[lazy]: TEXT {}", quote(tag)));
                format!("TEXT | head {} calls", literal(&format.open[tag.len()..]))
            }
            (true, None) => {
                rules.push(format!("HEAD: /\\s*/ {open}\nTEXT: /(?s:.*)/ & ~(HEAD /(?s:.*)/)"));
                "TEXT | HEAD calls".to_owned()
            }
        };
        Ok(Some(format!("start: {start}\n{}\n", rules.join("\n"))))
    }
}

fn json_rule(mut schema: Value) -> String {
    // With free white space, small models write line breaks until the context is full.
    schema["x-guidance"] = json!({"whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?"});
    // Where the branches of a `oneOf` may overlap, the request has been refused or warned already.
    schema["x-guidance"]["coerce_one_of"] = json!(true);
    format!("%json {schema}")
}

impl Constraint {
    /// A bit for each token that may come next, lowest first. Once the answer is whole, only stop tokens may.
    pub fn allowed(&mut self) -> Result<Vec<u32>> {
        let mut allowed = vec![0; self.words];
        for matcher in &mut self.matchers {
            let mask = matcher.compute_mask_or_eos().map_err(unusable)?;
            allowed.iter_mut().zip(mask.as_slice()).for_each(|(word, more)| *word |= more);
        }
        Ok(allowed)
    }

    /// Takes a token that was allowed, and is no stop token.
    pub fn push(&mut self, token: u32) -> Result<()> {
        let mut fault = None;
        self.matchers.retain_mut(|matcher| matcher.consume_token(token).map_err(|error| fault = Some(error)).is_ok());
        fault.filter(|_| self.matchers.is_empty()).map_or(Ok(()), |error| Err(unusable(error)))
    }
}
