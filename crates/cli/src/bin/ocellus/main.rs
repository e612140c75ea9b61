//! The `ocellus` command.

mod bench;
mod cache;
mod chat;
mod compare;
mod model;
mod pack;
mod prompt;
mod run;
mod self_test;
mod serve;
mod terminal;
mod tune;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ocellus::Result;

/// Runs vision-language and text models on your own GPU, straight from the published checkpoint.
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
    /// Serve OpenAI's chat API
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
}

async fn execute(command: Command) -> Result<()> {
    match command {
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
    }
}

fn main() -> ExitCode {
    match pollster::block_on(execute(Arguments::parse().command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::report(&error);
            ExitCode::FAILURE
        }
    }
}
