//! From a request's messages to token ids and picture layouts. No GPU work and no decoded pixel.

mod report;
mod style;

use std::cell::OnceCell;

use ocellus_chat::{ChatRequest, Constraint, Grammars, Message, Shield, Template, Tokenizer, Tool, ToolFormat, Turn};
use serde_json::{Value, json};

use crate::answer::Defaults;
use crate::load::{Checkpoint, TextFiles};
use crate::model::{Layout, Model, PictureOptions, Vision};
use crate::picture::PictureFile;
use crate::{Error, ErrorCode, Limits, Result};
pub use report::{PictureReport, PromptReport, TileReport, preview};
pub(crate) use style::{Content, Style};

/// Tokenizing takes a hundred times a text's size in memory. So text is refused uncounted beyond this many bytes,
/// and this many more for each token of context, which is four times what prose takes.
const COUNTED_BYTES: (u64, u64) = (2 << 20, 16);

pub(crate) struct Prompt<'a> {
    pub text: String,
    pub ids: Vec<u32>,
    pub pictures: Vec<PromptPicture<'a>>,
}

pub(crate) struct PromptPicture<'a> {
    pub file: PictureFile<'a>,
    pub layout: Layout,
    /// The places in `ids` that stand for it. There is at least one.
    pub slots: Vec<u32>,
    pub key: PictureKey,
}

/// The SHA-256 of a picture's content and preprocessing. A server's clients share the caches, so no two may collide.
pub(crate) type PictureKey = [u8; 32];

pub(crate) struct Prompter {
    pub tokenizer: Tokenizer,
    pub tool_format: ToolFormat,
    /// Made for the first request that needs it, since that takes a tenth of a second.
    grammars: OnceCell<ocellus_chat::Result<Grammars>>,
    template: Template,
    preprocessor: Value,
    limits: Limits,
}

fn render(
    template: &Template,
    style: &Style,
    (turns, tools): (&[Turn<'_>], &[Tool]),
    shield: &Shield<'_>,
    asks: bool,
) -> ocellus_chat::Result<String> {
    let content = if template.needs_parts() { Content::Parts } else { style.content };
    let messages: Vec<Value> = turns.iter().map(|turn| style.for_template(content, turn, shield)).collect();
    template.render(&messages, &tools.iter().map(|tool| shield.protect_json(json!(tool))).collect::<Vec<_>>(), asks)
}

impl Prompter {
    pub fn new(
        text: TextFiles,
        style: &Style,
        defaults: &Defaults,
        checkpoint: &Checkpoint,
        limits: Limits,
    ) -> Result<Self> {
        let (template, tokenizer) = (text.template(style)?, text.tokenizer);
        let stops = defaults.stop_tokens.iter().filter_map(|&id| String::from_utf8(tokenizer.bytes(id)).ok());
        let tool_format = ToolFormat::of_template(
            |turns, tools, asks| render(&template, style, (turns, tools), &Shield::default(), asks),
            &stops.filter(|stop| !stop.is_empty()).collect::<Vec<_>>(),
        );
        let (tool_format, preprocessor) = (tool_format.unwrap_or_default(), checkpoint.preprocessor.clone());
        Ok(Self { tokenizer, tool_format, grammars: OnceCell::new(), template, preprocessor, limits })
    }

    /// The grammar of a request that has one.
    pub fn constraint(&self, request: &ChatRequest, vocabulary: u32, defaults: &Defaults) -> Result<Constraint> {
        let make = || Grammars::new(&self.tokenizer, vocabulary, &defaults.stop_tokens, &self.tool_format);
        Ok(self.grammars.get_or_init(make).as_ref().map_err(Clone::clone)?.constraint(request)?)
    }

    /// Builds a prompt that leaves room for at least one token in `context`.
    pub fn prompt<'a>(&self, model: &Model, request: &'a ChatRequest, context: u32) -> Result<Prompt<'a>> {
        let (turns, tools) = self.tool_format.turns(request);
        let tool_text = json!(tools).to_string();
        let texts = || turns.iter().flat_map(Turn::texts).chain([tool_text.as_str()]);
        let text_bytes: usize = texts().map(str::len).sum();
        if text_bytes as u64 > COUNTED_BYTES.0 + COUNTED_BYTES.1 * u64::from(context) || turns.len() > context as usize
        {
            let size = format!("{text_bytes} bytes of text in {} messages", turns.len());
            let message = format!("the prompt has {size}, far more than the context of {context} tokens holds");
            return Err(ErrorCode::ContextLengthExceeded.with(message));
        }
        let (style, mut pictures) = (&model.style, self.pictures(model.vision.as_deref(), request)?);

        let specials = self.tokenizer.special_tokens().filter(|token| !style.grounding.contains(token));
        let control_tokens =
            specials.chain([style.placeholder, style.slot]).filter(|token| !token.is_empty()).collect();
        let no_marker = || ErrorCode::InvalidRequest.with("the messages use every private-use character of Unicode");
        let shield = Shield::new(control_tokens, texts()).ok_or_else(no_marker)?;
        let mut text = render(&self.template, style, (&turns, tools), &shield, true)?;
        if model.vision.is_some() {
            text = expand(&text, style.placeholder, &pictures)?;
        }
        let mut ids = self.tokenizer.encode(&text, &shield)?;
        let leading = self.tokenizer.leading_tokens();
        if style.leading_tokens && !ids.starts_with(leading) {
            ids.splice(..0, leading.iter().copied());
            text.insert_str(
                0,
                &String::from_utf8_lossy(&leading.iter().flat_map(|&id| self.tokenizer.bytes(id)).collect::<Vec<u8>>()),
            );
        }

        self.assign_slots(&ids, style.slot, &mut pictures)?;
        if ids.len() >= context as usize {
            return Err(too_long(ids.len(), &pictures, context));
        }
        // A slot that a picture's row fills needs no embedding of its own.
        let filled = self.tokenizer.id(style.slot).filter(|_| !model.decoder.attends_to_pictures());
        match ids.iter().filter(|&&id| Some(id) != filled).max() {
            None => Err(ErrorCode::InvalidRequest.with("the messages give an empty prompt; add a user message")),
            Some(&id) if id >= model.decoder.embedding.rows => {
                Err(Error::in_file("the tokenizer", format!("gives the id {id}, which the model has no embedding for")))
            }
            Some(_) => Ok(Prompt { text: shield.reveal(&text), ids, pictures }),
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
            let options = PictureOptions { detail: image.detail, index, preprocessor: &self.preprocessor, overrides };
            let key = file.digest(&format!("{:?} {}", image.detail, json!(overrides)));
            Ok(PromptPicture { layout: vision.layout(file.size, &options)?, file, slots: Vec::new(), key })
        });
        pictures.collect()
    }

    fn assign_slots(&self, ids: &[u32], slot: &str, pictures: &mut [PromptPicture<'_>]) -> Result<()> {
        let slot_id = self.tokenizer.id(slot);
        let mut places = (0..).zip(ids).filter(|(_, id)| Some(**id) == slot_id).map(|(place, _)| place);
        for picture in pictures {
            let count = picture.layout.text.matches(slot).count();
            picture.slots = places.by_ref().take(count).collect();
            if picture.slots.len() != count {
                return Err(Error::in_file("the tokenizer", format!("lacks the model's picture token {slot}")));
            }
        }
        Ok(())
    }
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

fn too_long(tokens: usize, pictures: &[PromptPicture<'_>], context: u32) -> Error {
    let (share, remedy) = match pictures.iter().map(|picture| picture.slots.len()).sum::<usize>() {
        0 => (String::new(), "shorten it"),
        rows => (format!(" ({rows} of them for pictures)"), "shorten it, give pictures detail \"low\","),
    };
    let message = format!("the prompt has {tokens} tokens{share}, which leaves no room in the context of {context}");
    ErrorCode::ContextLengthExceeded.with(format!("{message}; {remedy} or load the model with a larger context"))
}
