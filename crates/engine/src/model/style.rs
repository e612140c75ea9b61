//! What a family's prompts look like, beyond the chat template.

use ocellus_chat::{Shield, Turn, TurnPart};
use serde_json::{Value, json};

use super::VideoStyle;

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
    /// It is absent if the model gets a clip's frames as pictures.
    pub video: Option<VideoStyle>,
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
            video: None,
            stops: &[],
            grounding: &[],
        }
    }

    /// What stands for a picture or a clip in the rendered template.
    pub fn placeholders(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.placeholder).chain(self.video.map(|video| video.placeholder))
    }

    /// A turn as the template expects it.
    pub(crate) fn for_template(&self, content: Content, turn: &Turn<'_>, shield: &Shield<'_>) -> Value {
        let has_picture = turn.parts.iter().any(|part| part.text().is_none());
        let text_part = |text: &str| json!({"type": "text", "text": text});
        // Each part as the template gets it in a list, and as it stands in a string.
        let mut parts: Vec<(Value, String)> = Vec::new();
        let after = if let Content::Joined { after_picture, .. } = content { after_picture } else { "" };
        let picture = (json!({"type": "image"}), [self.placeholder, after].concat());
        for part in &turn.parts {
            match (part, self.video) {
                (TurnPart::Text(text), _) => {
                    let text =
                        shield.protect(&if has_picture { self.without_placeholders(text) } else { text.to_string() });
                    parts.extend((!text.is_empty()).then(|| (text_part(&text), text)));
                }
                (TurnPart::Picture, _) => parts.push(picture.clone()),
                (TurnPart::Video(frames), None) => parts.extend(std::iter::repeat_n(picture.clone(), *frames)),
                (TurnPart::Video(_), Some(video)) => {
                    parts.push((
                        video.text.map_or(json!({"type": "video"}), text_part),
                        [video.placeholder, after].concat(),
                    ));
                }
            }
        }
        let (listed, texts): (Vec<Value>, Vec<String>) = parts.into_iter().unzip();
        let content = match content {
            Content::Joined { between, .. } => json!(texts.join(between)),
            Content::PartsOrText if !has_picture => json!(texts.concat()),
            _ if listed.is_empty() => json!([text_part("")]),
            _ => listed.into(),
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
