//! The `ocellus` command.

mod answer;
mod batch;
mod bench;
mod cache;
mod chat;
mod compare;
mod fetcher;
mod input;
mod model;
mod pack;
mod pdf;
mod prompt;
mod question;
mod run;
mod self_test;
mod serve;
mod terminal;
mod tune;
mod video;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ocellus_engine::Result;

/// Runs vision-language and text models on your own GPU or CPU, straight from the published checkpoint.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer a prompt, or chat if there is none
    Run(run::Arguments),
    /// Ask one question about every picture in a folder, or get a vector for each
    Batch(batch::Arguments),
    /// Serve OpenAI's Chat Completions, Responses and Embeddings APIs
    Serve(serve::Arguments),
    /// Show a model's download size and memory plan, and whether it fits
    Inspect {
        #[command(flatten)]
        model: model::Arguments,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what the model is given: the exact prompt, token counts and tiles
    Prompt(prompt::Arguments),
    /// Measure loading, picture encoding, prefill and decode
    Bench(bench::Arguments),
    /// Check each of a model's kernels on this GPU, without fetching weights
    SelfTest(self_test::Arguments),
    /// Find the fastest kernel parameters for this GPU
    Tune(tune::Arguments),
    /// Write a model quantized, in small files that any static host serves
    Pack(pack::Arguments),
    /// Measure how far quantizing moves a model's predictions
    Compare(compare::Arguments),
    /// List or remove cached models
    #[command(subcommand)]
    Cache(cache::Command),
    #[command(name = pdf::COMMAND, hide = true)]
    RenderPdf(pdf::Arguments),
}

impl Command {
    fn prints_json(&self) -> bool {
        match self {
            Self::Run(run::Arguments { json, .. })
            | Self::Inspect { json, .. }
            | Self::Prompt(prompt::Arguments { json, .. })
            | Self::Bench(bench::Arguments { json, .. })
            | Self::SelfTest(self_test::Arguments { json, .. }) => *json,
            _ => false,
        }
    }
}

async fn execute(command: Command) -> Result<ExitCode> {
    let outcome = match command {
        Command::Batch(arguments) => return batch::batch(arguments).await,
        Command::Run(arguments) => run::run(arguments).await,
        Command::Serve(arguments) => serve::serve(arguments).await,
        Command::Inspect { model, json } => {
            let inspection = model.inspect().await?;
            terminal::print_line(&if json {
                format!("{:#}", serde_json::json!(inspection))
            } else {
                inspection.to_string()
            })
        }
        Command::Prompt(arguments) => prompt::show(arguments).await,
        Command::Bench(arguments) => bench::bench(arguments).await,
        Command::SelfTest(arguments) => self_test::self_test(arguments).await,
        Command::Tune(arguments) => tune::tune(arguments).await,
        Command::Pack(arguments) => pack::pack(arguments).await,
        Command::Compare(arguments) => compare::compare(arguments).await,
        Command::Cache(command) => cache::execute(command).await,
        Command::RenderPdf(arguments) => pdf::execute(arguments),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let prints_json = command.prints_json();
    match pollster::block_on(execute(command)) {
        Ok(status) => status,
        Err(_) if terminal::reader_has_left() => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            if prints_json && !terminal::has_printed() {
                _ = terminal::print_line(&error.body().to_string());
            }
            ExitCode::FAILURE
        }
    }
}
