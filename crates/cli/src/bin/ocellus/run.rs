//! `ocellus run`: one answer, or the start of a chat.

use std::io::{self, IsTerminal};

use ocellus_engine::chat::ChatRequest;
use ocellus_engine::{Cancel, Result};

use crate::answer::{answer, warn_if_cut};
use crate::chat::chat;
use crate::question::Question;
use crate::{model, terminal};

#[derive(clap::Args)]
#[command(
    after_help = "Text on standard input is the prompt, or follows PROMPT. In a terminal, no PROMPT starts a chat."
)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    #[command(flatten)]
    question: Question,
    #[command(flatten)]
    settings: Settings,
    /// Print the whole completion as JSON, as the server sends it
    #[arg(long)]
    pub json: bool,
}

/// How answers are generated.
#[derive(clap::Args)]
pub struct Settings {
    /// The most tokens in an answer
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    /// 0 always picks the likeliest token [default: the checkpoint's]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Makes sampling repeatable
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<i64>,
    /// none switches a model's thinking off, and any other value on [default: the checkpoint's]
    #[arg(long, value_name = "EFFORT")]
    reasoning_effort: Option<String>,
}

impl Settings {
    pub fn apply_to(&self, mut request: ChatRequest) -> ChatRequest {
        request.max_completion_tokens = self.max_tokens.or(request.token_limit());
        request.temperature = self.temperature.or(request.temperature);
        request.seed = self.seed.or(request.seed);
        request.reasoning_effort = self.reasoning_effort.clone().or(request.reasoning_effort);
        request
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { model, question, settings, json } = &arguments;
    let (limits, is_typed) = (model.options().limits, io::stdin().is_terminal());
    if is_typed && question.lacks_text() && !json {
        let (pictures, request) = (question.pictures(model).await?, settings.apply_to(question.frame(&limits)?));
        return chat(&model.load().await?, request, pictures, |path, number| question.picture(path, number, &limits))
            .await;
    }
    // All that can be refused without the model is refused before it is loaded.
    let request = settings.apply_to(question.request(!is_typed && question.leaves_stdin(), model).await?);
    request.validate()?;
    let engine = model.load().await?;
    if !json {
        return answer(&engine, &request, &Cancel::default(), &mut String::new()).await;
    }
    let completion = engine.chat(&request, &Cancel::default(), |_| {}).await?;
    completion.warnings.iter().for_each(|text| terminal::warn(text));
    terminal::print_line(&serde_json::to_string(&completion).unwrap_or_default())?;
    warn_if_cut(&completion, &request, engine.info().context);
    Ok(())
}
