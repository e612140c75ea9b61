//! `ocellus run`: one answer, or a chat.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use ocellus::chat::{ChatCompletion, ChatRequest, Detail, Image, ImageSource, Message, Part, Role};
use ocellus::{Cancel, Engine, ErrorCode, Result};

use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// What to ask. Without it, each line of the input is a turn of a chat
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

impl Pictures {
    /// Reads no more of a file than shows that it is past `limit`.
    fn part(&self, path: &Path, limit: u64) -> Result<Part> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes))
            .map_err(|error| ErrorCode::InvalidImage.with(format!("{} cannot be read: {error}", path.display())))?;
        let detail = if self.detail == "low" { Detail::Low } else { Detail::High };
        Ok(Part::Image(Image { source: ImageSource::Bytes(bytes), detail }))
    }

    pub fn parts(&self, model: &model::Arguments) -> Result<Vec<Part>> {
        self.images.iter().map(|path| self.part(path, model.options().limits.picture_bytes)).collect()
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut pictures = arguments.pictures.parts(&arguments.model)?;
    let mut request = ChatRequest::default();
    (request.max_tokens, request.temperature) = (arguments.max_tokens, arguments.temperature);
    let mut engine = arguments.model.load().await?;

    if let Some(prompt) = arguments.prompt {
        request.messages.push(Message::new(Role::User, pictures.into_iter().chain([Part::Text(prompt)])));
        return answer(&mut engine, &request).await.map(drop);
    }
    while let Some(line) = read_turn()? {
        request.messages.push(Message::new(Role::User, pictures.drain(..).chain([Part::Text(line)])));
        match answer(&mut engine, &request).await {
            Ok(text) => request.messages.push(Message::new(Role::Assistant, [Part::Text(text)])),
            Err(error) if error.code.status() < 500 => {
                terminal::report(&error);
                request.messages.pop();
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The next line that is not blank, or `None` at the end of the input.
fn read_turn() -> Result<Option<String>> {
    loop {
        if io::stdin().is_terminal() {
            eprint!("> ");
        }
        let mut line = String::new();
        match io::stdin().read_line(&mut line) {
            Ok(0) => return Ok(None),
            Ok(_) if line.trim().is_empty() => {}
            Ok(_) => return Ok(Some(line.trim().to_owned())),
            Err(error) => return Err(ErrorCode::Io.with(format!("the input cannot be read: {error}"))),
        }
    }
}

/// Streams an answer to stdout and returns it, without the space that many models start with.
async fn answer(engine: &mut Engine, request: &ChatRequest) -> Result<String> {
    let (cancel, mut started, mut printed) = (Cancel::default(), false, Ok(()));
    let completion = engine.chat(request, &cancel, |chunk| {
        for text in chunk.choices.iter().filter_map(|choice| choice.delta.content.as_deref()) {
            let text = if started { text } else { text.trim_start_matches(' ') };
            started |= !text.is_empty();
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
    terminal::note(&statistics(&completion));
    Ok(completion.choices[0].message.content.trim_start_matches(' ').to_owned())
}

fn statistics(ChatCompletion { usage, timings, .. }: &ChatCompletion) -> String {
    let speed = |tokens: u32, milliseconds: f64| format!("{:.1} tokens/s", 1e3 * f64::from(tokens) / milliseconds);
    let mut phases = Vec::new();
    if timings.picture_ms >= 1.0 {
        phases.push(format!("pictures {:.2} s", timings.picture_ms / 1e3));
    }
    phases.push(format!(
        "prefill {} tokens at {}",
        usage.prompt_tokens,
        speed(usage.prompt_tokens, timings.prefill_ms)
    ));
    if usage.completion_tokens > 1 {
        phases.push(format!(
            "decode {} tokens at {}",
            usage.completion_tokens,
            speed(usage.completion_tokens - 1, timings.decode_ms)
        ));
    }
    format!("({})", phases.join(", "))
}
