//! From a request's messages to token ids and picture layouts. No GPU work and no decoded pixel.

use ocellus_chat::{ChatRequest, Message, Part, Shield, Template, Tokenizer};
use serde_json::{Value, json};

use crate::load::TextFiles;
use crate::model::{Layout, Model, PictureOptions, Vision};
use crate::picture::PictureFile;
use crate::{Error, ErrorCode, Limits, Result};

/// No token is longer than this, so text beyond `context` times it is refused without tokenizing.
const MAX_TOKEN_BYTES: usize = 256;
/// What people type for a picture, whichever model they talk to.
const TYPED_PLACEHOLDER: &str = "<image>";

pub(crate) struct Prompt<'a> {
    pub ids: Vec<u32>,
    pub pictures: Vec<PromptPicture<'a>>,
}

pub(crate) struct PromptPicture<'a> {
    pub file: PictureFile<'a>,
    pub layout: Layout,
    /// Where in `ids` its rows of embeddings go.
    pub slots: Vec<u32>,
}

pub(crate) struct Prompter {
    pub tokenizer: Tokenizer,
    template: Template,
    preprocessor: Value,
    limits: Limits,
}

impl Prompter {
    pub fn new(text: TextFiles, preprocessor: Value, limits: Limits) -> Result<Self> {
        Ok(Self { template: text.template()?, tokenizer: text.tokenizer, preprocessor, limits })
    }

    /// Builds a prompt that leaves room for at least one token in `context`.
    pub fn prompt<'a>(&self, model: &Model, request: &'a ChatRequest, context: u32) -> Result<Prompt<'a>> {
        let texts = || request.messages.iter().flat_map(Message::texts);
        let text_bytes: usize = texts().map(str::len).sum();
        if text_bytes / MAX_TOKEN_BYTES > context as usize {
            let message = format!(
                "the prompt has {text_bytes} bytes of text, far more than the context of {context} tokens holds"
            );
            return Err(ErrorCode::ContextLengthExceeded.with(message));
        }
        let vision = model.vision.as_deref();
        let mut pictures = self.pictures(vision, request)?;

        let mut control_tokens: Vec<&str> = self.tokenizer.special_tokens().collect();
        control_tokens.extend(vision.iter().flat_map(|vision| [vision.placeholder(), vision.slot_token()]));
        let no_marker = || ErrorCode::InvalidRequest.with("the messages use every private-use character of Unicode");
        let shield = Shield::new(control_tokens, texts()).ok_or_else(no_marker)?;
        let messages: Vec<Value> =
            request.messages.iter().map(|message| for_template(message, vision, &shield)).collect();
        let mut text = self.template.render(&messages)?;
        if let Some(vision) = vision {
            text = expand(&text, vision.placeholder(), &pictures)?;
        }
        let ids = self.tokenizer.encode(&text, &shield)?;

        if ids.len() >= context as usize {
            return Err(too_long(ids.len(), &pictures, context));
        }
        if let Some(vision) = vision {
            assign_slots(&ids, self.tokenizer.id(vision.slot_token()), &mut pictures)?;
        }
        match ids.iter().max() {
            None => Err(ErrorCode::InvalidRequest.with("the messages give an empty prompt; add a user message")),
            Some(&id) if id >= model.decoder.embedding.rows => {
                Err(Error::in_file("the tokenizer", format!("gives the id {id}, which the model has no embedding for")))
            }
            Some(_) => Ok(Prompt { ids, pictures }),
        }
    }

    fn pictures<'a>(&self, vision: Option<&dyn Vision>, request: &'a ChatRequest) -> Result<Vec<PromptPicture<'a>>> {
        let images: Vec<_> = request.messages.iter().flat_map(Message::images).collect();
        if images.len() as u64 > self.limits.pictures {
            let message =
                format!("the request has {} pictures, and the limit is {}", images.len(), self.limits.pictures);
            return Err(ErrorCode::TooLarge.with(message));
        }
        let pictures = images.into_iter().enumerate().map(|(index, image)| {
            let text_only = "this model reads only text; for pictures, load a vision model";
            let vision = vision.ok_or_else(|| ErrorCode::InvalidRequest.with(text_only))?;
            let file = PictureFile::open(image, index + 1, &self.limits)?;
            let overrides = request.mm_processor_kwargs.as_ref();
            let options = PictureOptions { detail: image.detail, preprocessor: &self.preprocessor, overrides };
            Ok(PromptPicture { layout: vision.layout(file.size, &options)?, file, slots: Vec::new() })
        });
        pictures.collect()
    }
}

/// A message as templates expect it: a string for a text model, a list of parts for a vision model.
fn for_template(message: &Message, vision: Option<&dyn Vision>, shield: &Shield<'_>) -> Value {
    let Some(vision) = vision else {
        let content = shield.protect(&message.texts().collect::<Vec<_>>().join("\n"));
        return json!({"role": message.role.name(), "content": content});
    };
    let has_picture = message.images().next().is_some();
    let parts = message.content.iter().filter_map(|part| match part {
        Part::Image(_) => Some(json!({"type": "image"})),
        Part::Text(text) => {
            let text = if has_picture {
                without(&without(text, TYPED_PLACEHOLDER), vision.placeholder())
            } else {
                text.clone()
            };
            (!text.is_empty()).then(|| json!({"type": "text", "text": shield.protect(&text)}))
        }
    });
    let mut parts: Vec<Value> = parts.collect();
    if parts.is_empty() {
        parts.push(json!({"type": "text", "text": ""}));
    }
    json!({"role": message.role.name(), "content": parts})
}

/// Drops a typed placeholder, and the newline after it.
fn without(text: &str, placeholder: &str) -> String {
    text.replace(&format!("{placeholder}\n"), "").replace(placeholder, "")
}

fn expand(text: &str, placeholder: &str, pictures: &[PromptPicture<'_>]) -> Result<String> {
    let found = text.matches(placeholder).count();
    if found != pictures.len() {
        let counts = format!("the chat template made room for {found} of the {} pictures", pictures.len());
        return Err(ErrorCode::InvalidRequest.with(format!("{counts}; put pictures in user messages")));
    }
    let expansions = pictures.iter().map(|picture| picture.layout.text.as_str()).chain([""]);
    Ok(text.split(placeholder).zip(expansions).flat_map(|(text, picture)| [text, picture]).collect())
}

fn assign_slots(ids: &[u32], slot: Option<u32>, pictures: &mut [PromptPicture<'_>]) -> Result<()> {
    let mut places = (0..).zip(ids).filter(|(_, id)| Some(**id) == slot).map(|(place, _)| place);
    for picture in pictures {
        picture.slots = places.by_ref().take(picture.layout.rows() as usize).collect();
        if picture.slots.len() != picture.layout.rows() as usize {
            return Err(Error::in_file("the tokenizer", "lacks the model's picture token"));
        }
    }
    Ok(())
}

fn too_long(tokens: usize, pictures: &[PromptPicture<'_>], context: u32) -> Error {
    let (share, remedy) = match pictures.iter().map(|picture| picture.layout.rows()).sum::<u32>() {
        0 => (String::new(), "shorten it"),
        rows => (format!(" ({rows} of them for pictures)"), "shorten it, give pictures detail \"low\","),
    };
    let message = format!("the prompt has {tokens} tokens{share}, which leaves no room in the context of {context}");
    ErrorCode::ContextLengthExceeded.with(format!("{message}; {remedy} or load the model with a larger context"))
}
