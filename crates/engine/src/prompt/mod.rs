//! From a request's messages to token ids and a plan for each picture. No GPU work and no decoded pixel.

mod defaults;
mod generation_config;
mod pictures;
mod render;
mod text;

use std::cell::OnceCell;
use std::ops::Deref;
use std::rc::Rc;

use ocellus_chat::{ChatRequest, Lexicon, Shield, Template, ThoughtFormat, Tokenizer, ToolFormat, Turn};
use serde_json::{Value, json};

use crate::checkpoint::Checkpoint;
use crate::model::{Item, Model, Style};
use crate::storage::Files;
use crate::{Cancel, Error, ErrorCode, Grammars, Limits, Modules, Result};
pub(crate) use defaults::Defaults;
pub(crate) use generation_config::GenerationConfig;
use pictures::Arranger;
use pictures::items_of;
pub(crate) use pictures::{PictureKey, PromptPicture};
use render::{Chat, Ending, Rendered, end_of_turn};
pub(crate) use text::TextFiles;

/// Tokenizing takes a hundred times a text's size in memory. So text is refused uncounted beyond this many bytes,
/// and this many more for each token of context, which is four times what prose takes.
const COUNTED_BYTES: (usize, usize) = (2 << 20, 16);

pub(crate) struct Prompt<'a> {
    pub text: String,
    pub ids: Vec<u32>,
    /// What the decoder is given for each of them.
    pub items: Vec<Item>,
    pub pictures: Vec<PromptPicture<'a>>,
    /// The lengths at which later prompts may part from it, the likeliest first. Only some models need them.
    pub partings: Vec<u32>,
    /// A later prompt that has so many of its tokens goes on with its conversation.
    pub question_end: u32,
    /// What was done otherwise than the request asked.
    pub warnings: Vec<String>,
}

impl<'a> Prompt<'a> {
    /// One that comes from no request, for a measurement.
    pub fn of_ids(model: &Model, ids: Vec<u32>, pictures: Vec<PromptPicture<'a>>) -> Self {
        let items = items_of(model, &ids, &pictures);
        let (text, partings, warnings) = Default::default();
        Self { text, question_end: ids.len() as u32, ids, items, pictures, partings, warnings }
    }
}

pub(crate) struct Prompter {
    pub tokenizer: Tokenizer,
    pub tool_format: ToolFormat,
    pub thought_format: Option<ThoughtFormat>,
    /// Made for the first request that needs it, since that takes a tenth of a second.
    grammars: OnceCell<Box<dyn Grammars>>,
    pub modules: Rc<dyn Modules>,
    template: Template,
    /// What takes its place in a chat with tools, if the checkpoint has such a template.
    tool_template: Option<Template>,
    /// The checkpoint's settings for pictures, and those for video.
    preprocessors: [Value; 2],
    limits: Limits,
}

impl Prompter {
    /// Reads a checkpoint's tokenizer and template.
    pub async fn open(
        files: &Files<'_>,
        checkpoint: &Checkpoint,
        (style, generation): (&Style, &GenerationConfig),
        modules: &Rc<dyn Modules>,
        limits: Limits,
    ) -> Result<(Self, Defaults)> {
        let text = TextFiles::open(files, checkpoint, style.picture_token, modules).await?;
        let mut defaults = Defaults::new(checkpoint, generation.clone(), &text, style);
        Ok((Self::new(text, style, &mut defaults, checkpoint, limits)?, defaults))
    }

    /// It adds the token that ends a turn to the stop tokens of `defaults`, since not every config lists it.
    fn new(
        text: TextFiles,
        style: &Style,
        defaults: &mut Defaults,
        checkpoint: &Checkpoint,
        limits: Limits,
    ) -> Result<Self> {
        let (template, tool_template, tokenizer) = (text.template(style)?, text.tool_template()?, text.tokenizer);
        let unlisted = end_of_turn(&template, style, &tokenizer).filter(|id| !defaults.stop_tokens.contains(id));
        defaults.stop_tokens.extend(unlisted);
        let stops = defaults.stop_tokens.iter().filter_map(|&id| String::from_utf8(tokenizer.bytes(id)).ok());
        let tool_format = ToolFormat::of_template(
            |turns, tools, asks| {
                let (template, ending) = (
                    tool_template.as_ref().unwrap_or(&template),
                    if asks { Ending::NextTurn } else { Ending::LastTurn },
                );
                Chat { template, style, turns, tools, variables: None, ending }.render(&Shield::default())
            },
            &stops.filter(|stop| !stop.is_empty()).collect::<Vec<_>>(),
        );
        let (tool_format, preprocessors) =
            (tool_format.unwrap_or_default(), [checkpoint.preprocessor.clone(), checkpoint.video_settings()]);
        Ok(Self {
            thought_format: ThoughtFormat::of(&tokenizer, &template),
            tokenizer,
            tool_format,
            grammars: OnceCell::new(),
            modules: text.modules,
            template,
            tool_template,
            preprocessors,
            limits,
        })
    }

    /// The grammar engine for a model with `vocabulary` logits.
    pub async fn grammars(&self, vocabulary: u32, defaults: &Defaults) -> Result<&dyn Grammars> {
        if let Some(grammars) = self.grammars.get() {
            return Ok(grammars.as_ref());
        }
        let lexicon = Lexicon::new(&self.tokenizer, vocabulary, &defaults.stop_tokens, &self.tool_format)?;
        let grammars = self.modules.grammars(lexicon).await?;
        Ok(self.grammars.get_or_init(|| grammars).as_ref())
    }

    /// The request with pages in the place of each PDF file, and the warnings about those.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn with_pages<'a>(
        &self,
        request: &'a ChatRequest,
        cancel: &Cancel,
    ) -> Result<(impl Deref<Target = ChatRequest> + use<'a>, Vec<String>)> {
        crate::document::with_pages(request, &self.limits, &*self.modules, cancel).await
    }

    /// A browser renders none, so there a PDF file is refused as a picture.
    #[cfg(target_arch = "wasm32")]
    pub async fn with_pages<'a>(
        &self,
        request: &'a ChatRequest,
        _: &Cancel,
    ) -> Result<(impl Deref<Target = ChatRequest> + use<'a>, Vec<String>)> {
        Ok((request, Vec::new()))
    }

    /// Builds a prompt that leaves room for at least one token in `context`.
    pub async fn prompt<'a>(&self, model: &Model, request: &'a ChatRequest, context: u32) -> Result<Prompt<'a>> {
        self.prompt_within(model, request, context, context).await
    }

    /// The prompt for a model with this `context`, if it has fewer than `limit` tokens.
    pub async fn prompt_within<'a>(
        &self,
        model: &Model,
        request: &'a ChatRequest,
        context: u32,
        limit: u32,
    ) -> Result<Prompt<'a>> {
        let (turns, tools) = self.tool_format.turns(request);
        let variables = request.template_variables();
        let tool_text = json!(tools).to_string();
        let variable_text = if variables.is_empty() { String::new() } else { json!(variables).to_string() };
        let texts = || turns.iter().flat_map(Turn::texts).chain([tool_text.as_str(), &variable_text]);
        let text_bytes: usize = texts().map(str::len).sum();
        let most_bytes = COUNTED_BYTES.0 + COUNTED_BYTES.1 * limit as usize;
        if text_bytes > most_bytes || request.messages.len() > limit as usize {
            let size = format!("{text_bytes} bytes of text in {} messages", request.messages.len());
            let message = format!("the prompt has {size}, far more than the context of {limit} tokens holds");
            return Err(ErrorCode::ContextLengthExceeded.with(message));
        }

        let style = &model.style;
        let specials = self.tokenizer.special_tokens().filter(|token| !style.grounding.contains(token));
        let no_marker = || ErrorCode::InvalidRequest.with("the messages use every private-use character of Unicode");
        let mut reserved: Vec<&str> = style.placeholders().chain([style.picture_token]).collect();
        reserved.extend(specials);
        let shield = Shield::new(reserved, texts()).ok_or_else(no_marker)?;
        let ending = match request.add_generation_prompt {
            _ if request.continues() => Ending::LastText,
            Some(false) => Ending::LastTurn,
            _ => Ending::NextTurn,
        };
        let has_tools = !tools.is_empty()
            || request
                .messages
                .iter()
                .any(|message| message.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty()));
        let template = self.tool_template.as_ref().filter(|_| has_tools).unwrap_or(&self.template);
        let chat = Chat { template, style, turns: &turns, tools, variables: Some(&variables), ending };
        let Rendered { mut text, warning } = chat.render_safely(&shield, &self.tokenizer, most_bytes)?;
        let endings = chat.passing_endings(&text, &shield);
        let mut pictures = self.pictures(model, request, (&text, &shield), context).await?;
        if model.vision.is_some() {
            text = expand(&text, style, &pictures)?;
        }
        let scaled = pictures.iter().filter_map(|picture| picture.plan.warning.clone());
        let warnings = warning.into_iter().chain(self.unheeded_effort(request, template)).chain(scaled).collect();

        let mut ids = self.tokenizer.encode(&text, &shield)?;
        let leading = self.tokenizer.leading_tokens();
        if style.leading_tokens && !ids.starts_with(leading) {
            ids.splice(..0, leading.iter().copied());
            text.insert_str(
                0,
                &String::from_utf8_lossy(&leading.iter().flat_map(|&id| self.tokenizer.bytes(id)).collect::<Vec<u8>>()),
            );
        }

        self.place_pictures(&ids, &mut pictures)?;
        if ids.len() >= limit as usize {
            return Err(too_long(ids.len(), &pictures, limit));
        }
        let start_of =
            |ending: &String| Ok(ids.len().saturating_sub(self.tokenizer.encode(ending, &shield)?.len().max(1)));
        let ending_starts: Vec<usize> = endings.iter().map(start_of).collect::<Result<_>>()?;
        let partings = ending_starts.iter().map(|&start| self.parting(&ids, start)).collect();
        // What follows may change the token before it.
        let question_end = ending_starts.into_iter().min().unwrap_or(ids.len()).saturating_sub(1) as u32;
        let items = items_of(model, &ids, &pictures);
        // A token that a picture's row replaces needs no embedding of its own.
        match items.iter().filter(|item| item.picture_row.is_none()).map(|item| item.token).max() {
            None => Err(ErrorCode::InvalidRequest.with("the messages give an empty prompt; add a user message")),
            Some(id) if id >= model.decoder.known_tokens() => {
                Err(Error::in_file("the tokenizer", format!("gives the id {id}, which the model has no embedding for")))
            }
            Some(_) => {
                Ok(Prompt { text: shield.reveal(&text), ids, items, pictures, partings, question_end, warnings })
            }
        }
    }

    /// The place of the last special token up to the `start` of a prompt's ending. Before it, what follows changes no token.
    fn parting(&self, ids: &[u32], start: usize) -> u32 {
        ids.iter().take(start + 1).rposition(|&id| self.tokenizer.is_special(id)).unwrap_or(start) as u32
    }

    /// A warning, if the request switches thinking and the model has no such switch.
    fn unheeded_effort(&self, request: &ChatRequest, template: &Template) -> Option<String> {
        let thinks = self.thought_format.is_some_and(|format| format.is_expected());
        let is_unheeded = request.wants_thoughts() == Some(!thinks) && !template.mentions("enable_thinking");
        is_unheeded.then(|| "reasoning_effort has no effect, since this model has no switch for thinking".to_owned())
    }

    /// The request's pictures, scaled to fit the context beside the rendered `text` if the model can do that.
    async fn pictures<'a>(
        &self,
        model: &Model,
        request: &'a ChatRequest,
        (text, shield): (&str, &Shield<'_>),
        context: u32,
    ) -> Result<Vec<PromptPicture<'a>>> {
        let Some(vision) = model.vision.as_deref() else {
            return match request.messages.iter().any(|message| message.images().next().is_some()) {
                true => {
                    Err(ErrorCode::InvalidRequest.with("this model reads only text; for pictures, load a vision model"))
                }
                false => Ok(Vec::new()),
            };
        };
        let arranger = Arranger { vision, style: &model.style, preprocessors: &self.preprocessors, request };
        let media = arranger.open(&self.limits, &*self.modules).await?;
        let pictures = arranger.arrange(&media, None)?;
        if !vision.scales_to_fit() || pictures.is_empty() {
            return Ok(pictures);
        }
        // The text still has its placeholders, and lacks the words between a clip's frames.
        let count = |text: &str| self.tokenizer.encode(text, shield).map(|ids| ids.len() as u32);
        let mut text_tokens = count(text)?;
        for picture in &pictures {
            text_tokens += count(&picture.plan.text.replace(picture.token, ""))?;
            text_tokens = text_tokens.saturating_sub(count(picture.placeholder.unwrap_or_default())?);
        }
        let picture_tokens: u64 = pictures.iter().map(|picture| u64::from(picture.plan.rows())).sum();
        let is_scaled = pictures.iter().any(|picture| picture.plan.warning.is_some());
        let must_fit = is_scaled || u64::from(text_tokens) + picture_tokens >= context.into();
        match arranger.share(&pictures, text_tokens, context).filter(|_| must_fit) {
            Some(share) => arranger.arrange(&media, Some(share)),
            None => Ok(pictures),
        }
    }

    fn place_pictures(&self, ids: &[u32], pictures: &mut [PromptPicture<'_>]) -> Result<()> {
        let mut places = (0..).zip(ids);
        for picture in pictures {
            let (id, count) = (self.tokenizer.id(picture.token), picture.plan.text.matches(picture.token).count());
            picture.token_indices =
                places.by_ref().filter(|(_, own)| Some(**own) == id).map(|(place, _)| place).take(count).collect();
            if picture.token_indices.len() != count {
                return Err(Error::in_file(
                    "the tokenizer",
                    format!("lacks the model's picture token {}", picture.token),
                ));
            }
        }
        Ok(())
    }
}

/// Puts the text of each picture in the place of its placeholder.
fn expand(text: &str, style: &Style, pictures: &[PromptPicture<'_>]) -> Result<String> {
    let found: usize = style.placeholders().map(|placeholder| text.matches(placeholder).count()).sum();
    let wanted = pictures.iter().filter(|picture| picture.placeholder.is_some()).count();
    let misplaced = || {
        let counts = format!("the chat template made room for {found} of the {wanted} pictures");
        ErrorCode::InvalidRequest.with(format!("{counts}; put pictures in user messages"))
    };
    if found != wanted {
        return Err(misplaced());
    }
    let (mut expanded, mut rest) = (String::new(), text);
    for picture in pictures {
        let (before, after) = rest.split_once(picture.placeholder.unwrap_or_default()).ok_or_else(misplaced)?;
        expanded.extend([before, &picture.plan.text]);
        rest = after;
    }
    Ok(expanded + rest)
}

fn too_long(tokens: usize, pictures: &[PromptPicture<'_>], context: u32) -> Error {
    let (share, remedy) = match pictures.iter().map(|picture| picture.token_indices.len()).sum::<usize>() {
        0 => (String::new(), "shorten it"),
        rows => (format!(" ({rows} of them for pictures)"), "shorten it, give pictures detail \"low\","),
    };
    let message = format!("the prompt has {tokens} tokens{share}, which leaves no room in the context of {context}");
    ErrorCode::ContextLengthExceeded.with(format!("{message}; {remedy} or load the model with a larger context"))
}
