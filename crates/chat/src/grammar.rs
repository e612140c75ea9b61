//! Holding an answer to a JSON schema, or to the form of tool calls. Only this module knows `llguidance`.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Map, Value, json};

use crate::schema::{MOST_KEYS, Schemas, unusable};
use crate::{ChatRequest, Error, ResponseFormat, Result, Tokenizer, ToolChoice, ToolFormat};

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
    /// For a model with `vocabulary` logits, whose answers end with one of `stop_tokens`.
    pub fn new(tokenizer: &Tokenizer, vocabulary: u32, stop_tokens: &[u32], format: &ToolFormat) -> Result<Self> {
        let stops: Vec<u32> = stop_tokens.iter().copied().filter(|&id| id < vocabulary).collect();
        let no_stop = || {
            Error::Checkpoint("this checkpoint names no stop token, so its answers cannot be held to a schema".into())
        };
        let info = TokRxInfo::new(vocabulary, *stops.first().ok_or_else(no_stop)?);
        let spell = |id: u32| {
            let bytes = tokenizer.bytes(id);
            let is_control =
                stops.contains(&id) || (tokenizer.is_special(id) && !format.uses(&String::from_utf8_lossy(&bytes)));
            // No grammar matches the marker, nor an empty token. The trie cannot hold very long ones.
            match () {
                () if is_control => vec![TokTrie::SPECIAL_TOKEN_MARKER, b'<', b'>'],
                () if bytes.len() > 200 || bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) => Vec::new(),
                () => bytes,
            }
        };
        let trie = TokTrie::from(&info, &(0..vocabulary).map(spell).collect::<Vec<_>>()).with_eos_tokens(&stops);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory =
            ParserFactory::new_simple(&environment).map_err(|error| Error::Checkpoint(error.to_string()))?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        // Each optional key that may come next takes a few items of the parser.
        limits.max_items_in_row = 8 * MOST_KEYS as usize;
        limits.step_max_items = 100 * limits.max_items_in_row;
        Ok(Self { factory, format: format.clone(), words: vocabulary.div_ceil(32) as usize })
    }

    /// The constraint of a request that [is constrained](ChatRequest::is_constrained).
    pub fn constraint(&self, request: &ChatRequest) -> Result<Constraint> {
        let choice = request.tool_choice.clone().unwrap_or_default();
        let mut schemas = Schemas::default();
        let json = match &request.response_format {
            _ if matches!(choice, ToolChoice::Required | ToolChoice::Named(_)) => None,
            Some(ResponseFormat::JsonObject) => Some(json_rule(schemas.admit(object_of(Map::new()), false)?)),
            Some(ResponseFormat::JsonSchema { json_schema }) => {
                let schema = json_schema.schema.clone().unwrap_or_default();
                Some(json_rule(schemas.admit(schema, json_schema.strict == Some(true))?))
            }
            _ => None,
        };
        let calls = self.calls(request, &choice, choice == ToolChoice::Auto && json.is_none(), &mut schemas)?;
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
    fn calls(
        &self,
        request: &ChatRequest,
        choice: &ToolChoice,
        or_text: bool,
        schemas: &mut Schemas,
    ) -> Result<Option<String>> {
        let mut rules = Vec::new();
        let is_named = |name: &String| !matches!(choice, ToolChoice::Named(wanted) if wanted != name);
        let (format, quote, mut calls) = (&self.format, |text: &str| json!(text).to_string(), Vec::new());
        let no_arguments = Map::from_iter([("additionalProperties".to_owned(), json!(false))]);
        for tool in request.offered_tools().iter().filter(|tool| is_named(&tool.function.name)) {
            let schema = tool.function.parameters.as_ref().unwrap_or(&no_arguments);
            let schema = schemas.admit(object_of(schema.clone()), tool.function.strict == Some(true))?;
            rules.push(format!("arguments_{}: {}", calls.len(), json_rule(schema)));
            calls.push(format!("{} arguments_{}", quote(&(tool.function.name.clone() + &format.middle)), calls.len()));
        }
        if calls.is_empty() {
            return Ok(None);
        }

        let several = request.parallel_tool_calls != Some(false) && !matches!(choice, ToolChoice::Named(_));
        let more = format.joint.as_ref().filter(|_| several).map(|joint| format!("({} call)*", quote(joint)));
        let literal = |text: &str| if text.is_empty() { String::new() } else { quote(text) };
        rules.push(format!("call: {}", calls.join(" | ")));
        rules.push(format!("calls: call {} {}", more.unwrap_or_default(), literal(&format.close)));
        let open = quote(&format.open);
        let start = match (or_text, format.tag()) {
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

/// The objects that follow `schema`.
fn object_of(mut schema: Map<String, Value>) -> Map<String, Value> {
    schema.insert("type".to_owned(), json!("object"));
    schema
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
