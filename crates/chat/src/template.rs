//! A checkpoint's Jinja chat template, rendered as transformers renders it.

use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value};

use crate::python_json::python_json;
use crate::{Error, Result};

/// A compiled chat template.
pub struct Template {
    environment: Environment<'static>,
    needs_parts: bool,
}

const NAME: &str = "chat template";
/// Instructions that a template may run. Published ones take some tens for each message.
const FUEL: u64 = 5_000_000;
/// Marks the errors that a template raises on purpose, about the request.
const RAISED: &str = "the model's chat template refuses these messages: ";

impl Template {
    /// Compiles `source`. `tokens` holds variables such as `bos_token`.
    pub fn new(source: &str, tokens: Map<String, Value>) -> Result<Self> {
        let broken = |error| Error::Checkpoint(format!("the chat template cannot be read: {error}"));
        let mut environment = Environment::new();
        let syntax = minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(broken)?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> std::result::Result<(), _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, format!("{RAISED}{message}")))
        });
        // The built-in filter escapes HTML, and has no spaces.
        environment.add_filter("tojson", |value: minijinja::Value, options: Kwargs| {
            python_json(&serde_json::to_value(value).unwrap_or_default(), options.get("indent").unwrap_or_default())
        });
        for (name, token) in tokens {
            environment.add_global(name, Serde(token));
        }
        // Jinja reads every kind of line end as "\n".
        let source = without_generation_tags(&source.replace("\r\n", "\n"));
        environment.add_template_owned(NAME, source).map_err(broken)?;
        let mut template = Self { environment, needs_parts: false };
        let shows = |content: Value| {
            let rendered = template.render(&[serde_json::json!({"role": "user", "content": content})], &[], true);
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

    /// The text of a chat. With `asks`, it ends by asking for the assistant's next turn.
    pub fn render(&self, messages: &[Value], tools: &[Value], asks: bool) -> Result<String> {
        let tools = (!tools.is_empty()).then_some(tools);
        let context = serde_json::json!({"messages": messages, "add_generation_prompt": asks, "tools": tools});
        self.environment.get_template(NAME).and_then(|template| template.render(Serde(context))).map_err(|error| {
            match error.detail().filter(|detail| detail.starts_with(RAISED)) {
                Some(detail) => Error::Request(detail.to_owned()),
                None => Error::Checkpoint(format!("the chat template failed: {error}")),
            }
        })
    }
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
        Template::new(source, tokens)?.render(&[json!({"role": "user", "content": " {{ 1 }} <b> "})], &[], true)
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
    fn a_raised_exception_blames_the_request_and_an_endless_template_is_stopped() {
        assert!(matches!(render("{{ raise_exception('No.') }}"), Err(Error::Request(text)) if text.ends_with("No.")));
        let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(matches!(render(endless), Err(Error::Checkpoint(text)) if text.contains("fuel")));
    }
}
