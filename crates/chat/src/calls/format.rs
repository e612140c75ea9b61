//! How a model writes its calls.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Turn;
use crate::thoughts::MARKERS;
use crate::tool::is_name_character;
use crate::{FunctionCall, FunctionDefinition, Result, Role, Tool, ToolCall, ToolKind};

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
        const ARGUMENTS: &str = r#"{"key": 1}"#;
        let parameters = json!({"type": "object", "properties": {}}).as_object().cloned();
        let tools = NAMES.map(|name| {
            let description = Some("A sample.".to_owned());
            let function =
                FunctionDefinition { name: name.to_owned(), description, parameters: parameters.clone(), strict: None };
            Tool { r#type: ToolKind::Function, function }
        });
        let calls = NAMES.map(|name| {
            let function = FunctionCall { name: name.to_owned(), arguments: ARGUMENTS.to_owned() };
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
        let (middle, rest) = rest.split_once(ARGUMENTS)?;
        let close = &rest[..stops.iter().filter_map(|stop| rest.find(stop)).min()?];
        let joint =
            answer(&calls).and_then(|two| Some(two.split_once(ARGUMENTS)?.1.split_once(NAMES[1])?.0.to_owned()));
        let joint = joint.filter(|joint| !joint.is_empty() && !stops.iter().any(|stop| joint.contains(stop)));
        let [open, middle, close] = [open.trim_start(), middle, close].map(str::to_owned);
        (!open.is_empty() && middle.starts_with(|next| !is_name_character(next))).then_some(Self {
            open,
            middle,
            joint,
            close,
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
        [&self.open, &self.middle, &self.close].into_iter().chain(&self.joint).any(|part| part.contains(token))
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
