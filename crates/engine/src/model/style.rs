//! What a family's prompts look like, beyond the chat template.

use ocellus_chat::{Shield, Turn};
use serde_json::{Value, json};

/// What people type for a picture, whichever model they talk to.
const USUAL_PLACEHOLDER: &str = "<image>";

pub(crate) struct Style {
    pub content: Content,
    /// The chat template to use, given the checkpoint's own if it has one.
    pub template: fn(Option<&str>) -> Option<String>,
    /// Whether the tokenizer's leading tokens, such as BOS, go before the rendered template.
    pub leading_tokens: bool,
    /// What stands for a picture in the rendered template. Empty for a text model.
    pub placeholder: &'static str,
    /// What this model's users type for a picture.
    pub typed: &'static str,
    /// The token that marks where a picture's embeddings go.
    pub picture_token: &'static str,
    /// Tokens that end an answer, whether or not the configs list them.
    pub stops: &'static [&'static str],
    /// The special tokens that a user may type.
    pub grounding: &'static [&'static str],
}

/// How the template takes a message's content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// As a list of parts.
    Parts,
    /// As a list of parts if it has a picture, else as a string.
    PartsOrText,
    /// As a string, with the placeholder for a picture.
    Joined { between: &'static str, after_picture: &'static str },
}

impl Style {
    pub fn text() -> Self {
        Self { content: Content::Joined { between: "\n", after_picture: "" }, ..Self::with_picture("") }
    }

    pub fn with_picture(placeholder: &'static str) -> Self {
        Self {
            content: Content::PartsOrText,
            template: |published| published.map(str::to_owned),
            leading_tokens: false,
            placeholder,
            typed: placeholder,
            picture_token: placeholder,
            stops: &[],
            grounding: &[],
        }
    }

    /// A turn as the template expects it.
    pub(crate) fn for_template(&self, content: Content, turn: &Turn<'_>, shield: &Shield<'_>) -> Value {
        let has_picture = turn.parts.contains(&None);
        let protect =
            |text: &str| shield.protect(&if has_picture { self.without_placeholders(text) } else { text.to_owned() });
        let parts = turn.parts.iter().map(|part| part.as_deref().map(protect));
        let parts: Vec<Option<String>> = parts.filter(|part| part.as_deref() != Some("")).collect();
        let join = |between: &str, after_picture: &str| {
            let picture = [self.placeholder, after_picture].concat();
            json!(parts.iter().map(|part| part.as_deref().unwrap_or(&picture)).collect::<Vec<_>>().join(between))
        };
        let part = |part: &Option<String>| {
            part.as_ref().map_or(json!({"type": "image"}), |text| json!({"type": "text", "text": text}))
        };
        let content = match content {
            Content::Joined { between, after_picture } => join(between, after_picture),
            Content::PartsOrText if !has_picture => join("", ""),
            _ if parts.is_empty() => json!([part(&Some(String::new()))]),
            _ => parts.iter().map(part).collect(),
        };
        let fields = [("role".to_owned(), json!(turn.role.name())), ("content".to_owned(), content)];
        fields.into_iter().chain(turn.other_fields(shield)).collect()
    }

    /// Drops each typed placeholder, and the newline after it.
    fn without_placeholders(&self, text: &str) -> String {
        let drop =
            |text: String, placeholder: &str| text.replace(&format!("{placeholder}\n"), "").replace(placeholder, "");
        [self.typed, self.placeholder, USUAL_PLACEHOLDER].into_iter().fold(text.to_owned(), drop)
    }
}
