//! A checkpoint's Jinja chat template, rendered as transformers renders it.

use std::fmt::Write;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value};

use crate::bounded::Bounded;
use crate::python_json::{Style, python_json};
use crate::{Error, Result};

/// A compiled chat template.
pub struct Template {
    environment: Environment<'static>,
    needs_parts: bool,
}

const NAME: &str = "chat template";
/// The longest published templates have some tens of kilobytes.
const LONGEST_SOURCE: usize = 1 << 18;
/// The most tokens in one tag, and the most uses of `elif`.
const LONGEST_CHAIN: usize = 500;
/// Instructions that a template may run on a short chat. Published ones take some tens for each message. Making 64
/// bytes counts as an instruction, so this bounds memory too.
const FUEL: u64 = 5_000_000;
/// Further instructions for each byte of a chat's first megabyte. Llama 3.2's template walks over the characters.
const FUEL_PER_BYTE: u64 = 12;
/// A template may write this many bytes, and [`GROWTH`] more for each byte of the chat.
const OWN_BYTES: usize = 1 << 20;
const GROWTH: usize = 4;
/// The most that one use of `tojson` writes.
const LONGEST_JSON: usize = 4 << 20;
/// If a template meets a limit on a chat of more bytes than this, the chat is to blame.
const LONG_CHAT: usize = 1 << 16;
/// Marks the errors that a template raises on purpose, about the request.
const RAISED: &str = "the model's chat template refuses these messages: ";

impl Template {
    /// Compiles `source`. `tokens` holds variables such as `bos_token`.
    pub fn new(source: &str, tokens: Map<String, Value>) -> Result<Self> {
        if source.len() > LONGEST_SOURCE {
            return Err(Error::Checkpoint(format!("the chat template has more than {LONGEST_SOURCE} bytes")));
        }
        let broken = |error| Error::Checkpoint(format!("the chat template cannot be read: {error}"));
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(broken)?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> std::result::Result<(), _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, format!("{RAISED}{message:.1000}")))
        });
        environment.add_function("strftime_now", strftime_now);
        // The built-in filter escapes HTML, and has no spaces.
        environment.add_filter("tojson", tojson);
        // Templates test `tools is iterable` to tell a list from none, which Jinja does not iterate.
        environment.add_test("iterable", |value: minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        for (name, token) in tokens {
            environment.add_global(name, Serde(token));
        }
        // Jinja reads every kind of line end as "\n".
        let source = without_generation_tags(&source.replace("\r\n", "\n"));
        refuse_long_chains(&source)?;
        environment.add_template_owned(NAME, source).map_err(broken)?;
        let mut template = Self { environment, needs_parts: false };
        let shows = |content: Value| {
            let rendered =
                template.render(&[serde_json::json!({"role": "user", "content": content})], &[], &Map::new(), true);
            rendered.is_ok_and(|text| text.contains("Sample"))
        };
        template.needs_parts =
            !shows("Sample".into()) && shows(serde_json::json!([{"type": "text", "text": "Sample"}]));
        Ok(template)
    }

    /// Whether it loses a message whose content is a string, and not a list of parts.
    pub fn needs_parts(&self) -> bool {
        self.needs_parts
    }

    /// Whether its source has this text.
    pub fn mentions(&self, text: &str) -> bool {
        self.environment.get_template(NAME).is_ok_and(|template| template.source().contains(text))
    }

    /// The text of a chat. With `asks`, it ends by asking for the assistant's next turn.
    pub fn render(
        &self,
        messages: &[Value],
        tools: &[Value],
        variables: &Map<String, Value>,
        asks: bool,
    ) -> Result<String> {
        let tools = (!tools.is_empty()).then_some(tools);
        let mut context = serde_json::json!({"messages": messages, "add_generation_prompt": asks, "tools": tools});
        variables.iter().for_each(|(name, value)| context[name] = value.clone());
        let size = size_of(&context);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(FUEL + FUEL_PER_BYTE * size.min(1 << 20) as u64));
        let mut text = Bounded::new(OWN_BYTES.saturating_add(size.saturating_mul(GROWTH)));
        let outcome = environment
            .get_template(NAME)
            .and_then(|template| template.render_captured_to(Serde(context), &mut text).map(drop));
        let Err(error) = outcome else { return Ok(text.into_string()) };
        if let Some(detail) = error.detail().filter(|detail| detail.starts_with(RAISED)) {
            return Err(Error::Request(detail.to_owned()));
        }
        Err(match error.kind() {
            ErrorKind::OutOfFuel | ErrorKind::WriteFailure if size > LONG_CHAT => {
                Error::TooLong(format!("the chat, of {size} bytes, is too long for the model's template; shorten it"))
            }
            ErrorKind::WriteFailure => {
                Error::Checkpoint(format!("the chat template writes more than {OWN_BYTES} bytes for a short chat"))
            }
            _ => Error::Checkpoint(format!("the chat template failed: {error}")),
        })
    }
}

/// The compiler limits how deep brackets and blocks nest. But it also recurses for each operator of an expression and
/// for each `elif`, and enough of those would overflow the stack.
fn refuse_long_chains(source: &str) -> Result<()> {
    let (mut in_tag, mut branches) = (0, 0);
    for (token, _) in tokenize(source, false, SyntaxConfig::default()).map_while(|token| token.ok()) {
        branches += usize::from(matches!(token, Token::Ident("elif")));
        in_tag = match token {
            Token::VariableStart | Token::BlockStart => 0,
            // A long list or dictionary of plain values is flat.
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Comma | Token::Colon => in_tag,
            _ => in_tag + 1,
        };
        if in_tag.max(branches) > LONGEST_CHAIN {
            return Err(Error::Checkpoint(format!("the chat template chains more than {LONGEST_CHAIN} operations")));
        }
    }
    Ok(())
}

/// About the bytes of a value as JSON.
fn size_of(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 4,
        Value::Array(items) => items.iter().map(size_of).sum::<usize>() + 4,
        Value::Object(fields) => fields.iter().map(|(key, item)| key.len() + size_of(item)).sum::<usize>() + 4,
        _ => 8,
    }
}

fn tojson(value: minijinja::Value, options: Kwargs) -> std::result::Result<String, minijinja::Error> {
    let indent = options.get::<Option<minijinja::Value>>("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(64)),
        None => indent.to_string(),
    });
    let style = Style {
        indent,
        separators: options.get::<Option<Vec<String>>>("separators")?.and_then(|pair| pair.try_into().ok()),
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")? == Some(true),
        sort_keys: options.get::<Option<bool>>("sort_keys")? == Some(true),
    };
    options.assert_all_used()?;
    python_json(&value, &style, LONGEST_JSON)
        .ok_or_else(|| minijinja::Error::new(ErrorKind::InvalidOperation, "tojson cannot write this value"))
}

/// The local date and time, by Python's format codes.
fn strftime_now(format: &str) -> std::result::Result<String, minijinja::Error> {
    let mut text = String::new();
    let unknown = |_| minijinja::Error::new(ErrorKind::InvalidOperation, "strftime_now has an unknown format code");
    write!(text, "{}", chrono::Local::now().format(format)).map_err(unknown)?;
    Ok(text)
}

/// `{% generation %}` marks the assistant's text for training, and renders its body as it is.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split_inclusive("%}").map(|piece| {
        let word = piece.rsplit_once("{%").map(|(_, tag)| tag.trim_matches(|c: char| !c.is_alphabetic()));
        let replacement = match word {
            Some("generation") => "if true",
            Some("endgeneration") => "endif",
            _ => return piece.to_owned(),
        };
        let word = word.unwrap_or_default();
        piece.rsplit_once(word).map_or_else(String::new, |(before, after)| [before, replacement, after].concat())
    });
    tags.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str) -> Result<String> {
        let tokens = Map::from_iter([("bos_token".to_owned(), json!("<s>"))]);
        Template::new(source, tokens)?.render(
            &[json!({"role": "user", "content": " {{ 1 }} <b> "})],
            &[],
            &Map::new(),
            true,
        )
    }

    #[test]
    fn python_methods_and_block_trimming_work_and_content_stays_text() {
        let source = "{{ bos_token }}\r\n  {% for m in messages %}\n{%- generation %}{{ m.content.strip() }}{% endgeneration -%} {% endfor %}\n";
        assert_eq!(render(source).unwrap(), "<s>\n{{ 1 }} <b>");
    }

    #[test]
    fn json_is_written_as_python_writes_it() {
        let source = "{{ {'b': ['<é>', 1], 'a': none} | tojson }} {{ {'a': [1]} | tojson(indent=2) }}";
        assert_eq!(render(source).unwrap(), "{\"b\": [\"<é>\", 1], \"a\": null} {\n  \"a\": [\n    1\n  ]\n}");
    }

    #[test]
    fn tojson_takes_pythons_options_and_none_is_not_iterable() {
        let source = "{{ {'b': [], 'a': 'é🦉'} | tojson(sort_keys=true, separators=(',', ':'), ensure_ascii=true) }} \
            {{ [{}, [1]] | tojson(indent='\t') }} {{ 'some' if tools is iterable and tools | length > 0 else 'no' }}";
        assert_eq!(
            render(source).unwrap(),
            "{\"a\":\"\\u00e9\\ud83e\\udd89\",\"b\":[]} [\n\t{},\n\t[\n\t\t1\n\t]\n] no"
        );
    }

    #[test]
    fn a_raised_exception_blames_the_request_and_an_endless_template_is_stopped() {
        assert!(matches!(render("{{ raise_exception('No.') }}"), Err(Error::Request(text)) if text.ends_with("No.")));
        let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(matches!(render(endless), Err(Error::Checkpoint(text)) if text.contains("fuel")));
    }

    #[test]
    fn a_template_that_writes_or_nests_without_end_is_refused() {
        let doubled = "{% set a = namespace(b=[1]) %}{% for _ in range(60) %}{% set a.b = [a.b, a.b] %}{% endfor %}";
        let sources = [
            "{% for _ in range(30) %}{{ 'a ' * 1000000 }}{% endfor %}".to_owned(),
            format!("{doubled}{{{{ a.b | tojson }}}}"),
            "{% if true %}".repeat(10_000),
            "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}".to_owned(),
            format!("{{{{ 1{} }}}}", "+a".repeat(100_000)),
            format!("{{% if a %}}{}{{% endif %}}", "{%elif a%}".repeat(20_000)),
            "a".repeat(LONGEST_SOURCE + 1),
        ];
        for source in sources {
            assert!(matches!(render(&source), Err(Error::Checkpoint(_))), "{source:.100}");
        }
    }

    #[test]
    fn a_long_chat_gets_more_fuel_and_is_blamed_if_that_runs_out() {
        let source = "{% for c in messages[0].content %}{% if c['type'] == 'image' %}!{% endif %}{% endfor %}";
        let template = Template::new(source, Map::new()).unwrap();
        let render = |letters| template.render(&[json!({"content": "a".repeat(letters)})], &[], &Map::new(), true);
        assert_eq!(render(1_000_000), Ok(String::new()));
        assert!(matches!(render(4_000_000), Err(Error::TooLong(_))));
    }

    #[test]
    fn strftime_now_gives_the_local_date() {
        let today = || chrono::Local::now().date_naive().to_string();
        let (before, rendered) = (today(), render("{{ strftime_now('%Y-%m-%d') }}").unwrap());
        assert!(rendered == before || rendered == today(), "{rendered}");
        assert!(matches!(render("{{ strftime_now('%!') }}"), Err(Error::Checkpoint(_))));
    }
}
