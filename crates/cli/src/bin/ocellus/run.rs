//! `ocellus run`: one answer, or the start of a chat.

use std::io::Read;
use std::path::{Path, PathBuf};

use ocellus::chat::{ChatCompletion, ChatRequest, Detail, FinishReason, Image, ImageSource, Message, Part, Role};
use ocellus::{Cancel, Engine, ErrorCode, Result};

use crate::chat::chat;
use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// What to ask. Without it, a chat starts
    prompt: Option<String>,
    #[command(flatten)]
    pictures: Pictures,
    /// The most tokens in an answer
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    /// 0 always picks the likeliest token [default: the checkpoint's]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
}

#[derive(clap::Args)]
pub struct Pictures {
    /// A picture to ask about; repeat for several
    #[arg(short, long = "image", value_name = "PICTURE")]
    images: Vec<PathBuf>,
    /// low gives each picture one tile, which is quickest; high follows the checkpoint's rule
    #[arg(long, default_value = "high", value_parser = ["low", "high"])]
    detail: String,
}

/// Reads no more of a file than shows that it is past `limit`.
pub fn read_within(path: &Path, limit: u64, unreadable: ErrorCode) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| unreadable.with(format!("{} cannot be read: {error}", path.display())))?;
    if bytes.len() as u64 > limit {
        return Err(ErrorCode::TooLarge.with(format!("{} is larger than the limit of {limit} bytes", path.display())));
    }
    Ok(bytes)
}

impl Pictures {
    fn part(&self, path: &Path, limit: u64) -> Result<Part> {
        let bytes = read_within(path, limit, ErrorCode::InvalidImage)?;
        let detail = if self.detail == "low" { Detail::Low } else { Detail::High };
        Ok(Part::Image(Image { source: ImageSource::Bytes(bytes), detail }))
    }

    pub fn parts(&self, model: &model::Arguments) -> Result<Vec<Part>> {
        self.images.iter().map(|path| self.part(path, model.options().limits.picture_bytes)).collect()
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let pictures = arguments.pictures.parts(&arguments.model)?;
    let mut request = ChatRequest::default();
    (request.max_tokens, request.temperature) = (arguments.max_tokens, arguments.temperature);
    let mut engine = arguments.model.load().await?;
    let Some(prompt) = arguments.prompt else {
        let picture = |path: PathBuf| arguments.pictures.part(&path, arguments.model.options().limits.picture_bytes);
        return chat(&mut engine, request, pictures, picture).await;
    };
    request.messages.push(Message::new(Role::User, pictures.into_iter().chain([Part::Text(prompt)])));
    answer(&mut engine, &request, &Cancel::default(), &mut String::new()).await
}

/// Streams an answer to stdout and to `said`, without the space that many models start with.
pub async fn answer(engine: &mut Engine, request: &ChatRequest, cancel: &Cancel, said: &mut String) -> Result<()> {
    let mut printed = Ok(());
    let completion = engine.chat(request, cancel, |chunk| {
        chunk.warnings.iter().for_each(|text| terminal::warn(text));
        for text in chunk.choices.iter().filter_map(|choice| choice.delta.content.as_deref()) {
            let text = if said.is_empty() { text.trim_start_matches(' ') } else { text };
            said.push_str(text);
            if let Err(error) = terminal::print(text) {
                printed = Err(error);
                cancel.cancel();
            }
        }
    });
    let completion = completion.await;
    printed?;
    let completion = completion?;
    terminal::print("\n")?;
    let (usage, context) = (completion.usage, engine.info().context);
    let is_cut = completion.choices.iter().any(|choice| choice.finish_reason == FinishReason::Length);
    if is_cut && request.token_limit() != Some(usage.completion_tokens) {
        terminal::warn(&match usage.total_tokens < context {
            true => "the answer was cut at the length that the checkpoint sets; give --max-tokens".to_owned(),
            false => format!("the answer was cut, since the context of {context} tokens is full; raise --context"),
        });
    }
    terminal::note(&statistics(&completion));
    Ok(())
}

fn statistics(ChatCompletion { usage, timings, .. }: &ChatCompletion) -> String {
    let speed = |tokens: u32, milliseconds: f64| format!("{:.1} tokens/s", 1e3 * f64::from(tokens) / milliseconds);
    let mut phases = Vec::new();
    if timings.picture_ms >= 1.0 {
        phases.push(format!("pictures {:.2} s", timings.picture_ms / 1e3));
    }
    let cached = usage.prompt_tokens_details.cached_tokens;
    let (fresh, reuse) =
        (usage.prompt_tokens - cached, if cached > 0 { format!(" after {cached} cached") } else { String::new() });
    phases.push(format!("prefill {fresh} tokens at {}{reuse}", speed(fresh, timings.prefill_ms)));
    if usage.completion_tokens > 1 {
        phases.push(format!(
            "decode {} tokens at {}",
            usage.completion_tokens,
            speed(usage.completion_tokens - 1, timings.decode_ms)
        ));
    }
    format!("({})", phases.join(", "))
}
