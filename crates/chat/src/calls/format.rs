//! How a model writes its calls.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Turn;
use crate::thoughts::MARKERS;
use crate::tool::is_name_character;
use crate::{FunctionCall, FunctionDefinition, Result, Role, Tool, ToolCall, ToolKind};

/// How a call's arguments are written. But for JSON, their opening bracket is the end of [`ToolFormat::middle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syntax {
    /// As a JSON object.
    Json,
    /// As in Qwen3.5: each between tags, with strings bare, and lists and objects as JSON.
    Tags,
    /// As in Gemma 4: like JSON, with bare keys, and strings between two tokens that nothing escapes.
    Gemma,
    /// As in LFM2: like the keyword arguments of a Python function.
    Python,
}

impl Syntax {
    /// What stands around a key in [`Syntax::Tags`].
    pub const KEY_TAG: [&str; 2] = ["<parameter=", ">\n"];
    /// What follows a value there.
    pub const VALUE_END: &str = "\n</parameter>\n";
    /// What follows the last.
    pub const TAGS_END: &str = "</function>";
    /// What stands around a string in [`Syntax::Gemma`].
    pub const GEMMA_QUOTE: &str = "<|\"|>";

    /// How each writes the arguments `{"key": 1}`.
    const SAMPLES: [(Self, &str); 4] = [
        (Self::Json, r#"{"key": 1}"#),
        (Self::Tags, "<parameter=key>\n1\n</parameter>\n</function>"),
        (Self::Gemma, "key:1}"),
        (Self::Python, "key=1)"),
    ];
}

/// Calls are `open NAME middle ARGUMENTS`, then `joint NAME middle ARGUMENTS` for each further one, then `close`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolFormat {
    /// What comes before the first name.
    pub open: String,
    /// What comes between a name and its arguments.
    pub middle: String,
    /// `None` if a message has at most one call.
    pub joint: Option<String>,
    /// What comes after the last arguments.
    pub close: String,
    /// How the arguments are written.
    pub syntax: Syntax,
    /// Whether the chat template writes tools, calls and results itself.
    pub(crate) in_template: bool,
}

impl Default for ToolFormat {
    /// For templates that know no tools: the tags that Hermes and Qwen models use.
    fn default() -> Self {
        let (open, close) = ("<tool_call>\n{\"name\": \"".to_owned(), "}\n</tool_call>".to_owned());
        Self {
            middle: "\", \"arguments\": ".to_owned(),
            joint: Some(format!("{close}\n{open}")),
            open,
            close,
            syntax: Syntax::Json,
            in_template: false,
        }
    }
}

impl ToolFormat {
    /// Reads the format off what a template makes of sample calls. `render` takes turns, tools, and whether to
    /// ask for the next turn. `stops` are the texts of the tokens that end an answer.
    pub fn of_template(
        render: impl Fn(&[Turn<'_>], &[Tool], bool) -> Result<String>,
        stops: &[String],
    ) -> Option<Self> {
        const NAMES: [&str; 2] = ["first_sample", "second_sample"];
        let parameters = json!({"type": "object", "properties": {}}).as_object().cloned();
        let tools = NAMES.map(|name| {
            let description = Some("A sample.".to_owned());
            let function =
                FunctionDefinition { name: name.to_owned(), description, parameters: parameters.clone(), strict: None };
            Tool { r#type: ToolKind::Function, function }
        });
        let calls = NAMES.map(|name| {
            let function = FunctionCall { name: name.to_owned(), arguments: Syntax::SAMPLES[0].1.to_owned() };
            ToolCall { id: "sample123".to_owned(), r#type: ToolKind::Function, function }
        });
        let question = Turn::of_text(Role::User, "Hi".into());
        let prompt =
            render(std::slice::from_ref(&question), &tools, true).ok().filter(|prompt| prompt.contains(NAMES[0]))?;
        let answer = |calls| {
            let turn = Turn { calls, ..Turn::of_text(Role::Assistant, "".into()) };
            Some(render(&[question.clone(), turn], &tools, false).ok()?.strip_prefix(&prompt)?.to_owned())
        };

        let one = answer(&calls[..1])?;
        let (open, rest) = one.split_once(NAMES[0])?;
        // A template may put an empty thought before the calls.
        let open = open.rsplit(MARKERS[1]).next()?;
        let (syntax, arguments) = Syntax::SAMPLES.into_iter().find(|(_, arguments)| rest.contains(arguments))?;
        let (middle, rest) = rest.split_once(arguments)?;
        let close = &rest[..stops.iter().filter_map(|stop| rest.find(stop)).min()?];
        let joint =
            answer(&calls).and_then(|two| Some(two.split_once(arguments)?.1.split_once(NAMES[1])?.0.to_owned()));
        let joint = joint.filter(|joint| !joint.is_empty() && !stops.iter().any(|stop| joint.contains(stop)));
        let [open, middle, close] = [open.trim_start(), middle, close].map(str::to_owned);
        (!open.is_empty() && middle.starts_with(|next| !is_name_character(next))).then_some(Self {
            open,
            middle,
            joint,
            close,
            syntax,
            in_template: true,
        })
    }

    /// The tag that starts the calls, and may follow text. Without one, a call is bare JSON and is the whole answer.
    pub fn tag(&self) -> Option<&str> {
        let end = self.open.find(['>', ']']).filter(|_| !self.open.starts_with('{'))?;
        Some(&self.open[..=end])
    }

    /// Whether calls are written with this special token.
    pub(crate) fn uses(&self, token: &str) -> bool {
        let is_quote = self.syntax == Syntax::Gemma && token == Syntax::GEMMA_QUOTE;
        is_quote
            || [&self.open, &self.middle, &self.close].into_iter().chain(&self.joint).any(|part| part.contains(token))
    }

    pub(crate) fn write(&self, calls: &[ToolCall]) -> String {
        let each = calls.iter().map(|call| format!("{}{}{}", call.function.name, self.middle, call.function.arguments));
        format!(
            "{}{}{}",
            self.open,
            each.collect::<Vec<_>>().join(self.joint.as_deref().unwrap_or_default()),
            self.close
        )
    }
}
