//! `ocellus bench`.

use ocellus_engine::{BenchOptions, Result};
use serde_json::json;

use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    #[command(flatten)]
    sizes: Sizes,
    /// Use random weights. MODEL then needs only its config.json, and may be that file
    #[arg(long)]
    synthetic: bool,
    /// Also give the time of each kernel
    #[arg(long)]
    profile: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Sizes {
    /// The lengths of the prompts, with commas between [default: 128, and 2048 if it fits]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    prompt_tokens: Option<Vec<u32>>,
    /// Decode steps after each
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().decode_tokens)]
    decode_tokens: u32,
    /// Pictures of one tile to encode at once; 0 leaves pictures out
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().tiles)]
    tiles: u32,
    /// Timed runs, after one that warms up; the median is shown
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().runs)]
    runs: u32,
}

impl Sizes {
    pub fn options(&self) -> BenchOptions {
        let mut options = BenchOptions::default();
        (options.prompt_tokens, options.decode_tokens) = (self.prompt_tokens.clone(), self.decode_tokens);
        (options.tiles, options.runs) = (self.tiles, self.runs);
        options
    }
}

pub async fn bench(arguments: Arguments) -> Result<()> {
    let mut options = arguments.sizes.options();
    (options.synthetic, options.profile) = (arguments.synthetic, arguments.profile);
    let report = arguments.model.bench(&options).await?;
    terminal::print_line(&if arguments.json { format!("{:#}", json!(report)) } else { report.to_string() })
}
