//! Turning a call's arguments into JSON, as they arrive. The grammar has made sure of their form.

use serde_json::{Map, Value, json};

use super::Syntax;
use super::kinds::Kinds;

/// Reads one call's arguments.
pub(super) struct ArgumentReader<'a> {
    syntax: Syntax,
    /// The function's schema.
    parameters: Option<&'a Map<String, Value>>,
    state: State,
    /// The brackets that are open, with the arguments' own first.
    open: Vec<char>,
    /// Text whose meaning is still open.
    held: String,
    has_started: bool,
}

enum State {
    /// Among brackets, numbers and words.
    Between,
    /// In a key that has no quotes.
    Key,
    /// In a string with these quotes, in which a backslash escapes.
    Quoted { quote: char, is_escaped: bool },
    /// In a string that is taken as it is.
    Bare,
    /// In a tag's value that may be another thing than a string.
    Untyped(Kinds),
}

/// Appends text as it stands inside a JSON string.
fn escape(text: &str, json: &mut String) {
    let quoted = json!(text).to_string();
    json.push_str(&quoted[1..quoted.len() - 1]);
}

impl<'a> ArgumentReader<'a> {
    pub fn new(syntax: Syntax, parameters: Option<&'a Map<String, Value>>) -> Self {
        let (state, open) = if syntax == Syntax::Json { (State::Between, Vec::new()) } else { (State::Key, vec!['{']) };
        Self { syntax, parameters, state, open, held: String::new(), has_started: false }
    }

    /// Takes the next character, appends what has become final to `json`, and says whether the arguments have ended.
    pub fn push(&mut self, character: char, json: &mut String) -> bool {
        if !std::mem::replace(&mut self.has_started, true) && self.syntax != Syntax::Json {
            json.push('{');
        }
        match self.state {
            State::Between => self.push_between(character, json),
            State::Key if self.syntax == Syntax::Tags => self.push_tag(character, json),
            State::Key => self.push_key(character, json),
            State::Quoted { quote, is_escaped } => {
                let ends = character == quote && !is_escaped;
                json.push_str(if character == '"' && quote != '"' { "\\" } else { "" });
                json.push(if ends { '"' } else { character });
                self.state = if ends {
                    State::Between
                } else {
                    State::Quoted { quote, is_escaped: character == '\\' && !is_escaped }
                };
            }
            State::Bare => self.push_bare(character, json),
            State::Untyped(ref kinds) => {
                self.held.push(character);
                if let Some(text) = self.held.strip_suffix(Syntax::VALUE_END) {
                    json.push_str(&kinds.read(text));
                    self.end_bare_value();
                }
            }
        }
        self.open.is_empty()
    }

    fn push_between(&mut self, character: char, json: &mut String) {
        let is_python = self.syntax == Syntax::Python;
        if !self.held.is_empty() || character == '<' || (is_python && character == 'N') {
            self.held.push(character);
            match self.held.as_str() {
                "None" => json.push_str("null"),
                Syntax::GEMMA_QUOTE => {
                    json.push('"');
                    self.state = State::Bare;
                }
                _ => return,
            }
            return self.held.clear();
        }
        match character {
            '"' | '\'' => self.state = State::Quoted { quote: character, is_escaped: false },
            '{' | '[' => self.open.push(character),
            '}' | ']' | ')' => _ = self.open.pop(),
            _ => {}
        }
        let has_bare_keys = if is_python {
            self.open.len() == 1
        } else {
            self.syntax == Syntax::Gemma && self.open.last() == Some(&'{')
        };
        if has_bare_keys && matches!(character, '{' | ',') {
            self.state = State::Key;
        }
        json.push(match character {
            '\'' => '"',
            ')' => '}',
            'T' | 'F' => character.to_ascii_lowercase(),
            other => other,
        });
    }

    fn push_key(&mut self, character: char, json: &mut String) {
        let [after_key, after_all] = if self.syntax == Syntax::Python { ['=', ')'] } else { [':', '}'] };
        if character == after_all {
            self.state = State::Between;
            self.push_between(character, json);
        } else if character == after_key {
            let key = std::mem::take(&mut self.held);
            json.push_str(&format!("{}:", json!(if self.syntax == Syntax::Python { key.trim_start() } else { &key })));
            self.state = State::Between;
        } else {
            self.held.push(character);
        }
    }

    fn push_tag(&mut self, character: char, json: &mut String) {
        self.held.push(character);
        let (separator, tag) = self.held.split_at(usize::from(self.held.starts_with(',')));
        if tag == Syntax::TAGS_END {
            json.push('}');
            self.open.clear();
        } else if let Some(key) =
            tag.strip_prefix(Syntax::KEY_TAG[0]).and_then(|rest| rest.strip_suffix(Syntax::KEY_TAG[1]))
        {
            let kinds = Kinds::of_parameter(self.parameters, key);
            json.push_str(&format!("{separator}{}:{}", json!(key), if kinds.is_string() { "\"" } else { "" }));
            self.state = if kinds.is_string() { State::Bare } else { State::Untyped(kinds) };
            self.held.clear();
        }
    }

    fn push_bare(&mut self, character: char, json: &mut String) {
        let end = if self.syntax == Syntax::Tags { Syntax::VALUE_END } else { Syntax::GEMMA_QUOTE };
        self.held.push(character);
        while !end.starts_with(&self.held) {
            escape(&self.held.remove(0).to_string(), json);
        }
        if self.held == end {
            json.push('"');
            self.end_bare_value();
        }
    }

    fn end_bare_value(&mut self) {
        // The comma waits for another key.
        (self.state, self.held) =
            if self.syntax == Syntax::Tags { (State::Key, ",".to_owned()) } else { (State::Between, String::new()) };
    }
}
