//! `ocellus compare`.

use std::path::PathBuf;

use ocellus_engine::{Comparison, ErrorCode, Result};

use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// The text to predict
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// The unquantized model [default: MODEL itself]
    #[arg(long, value_name = "MODEL")]
    reference: Option<String>,
    /// The most passages of 512 tokens to use
    #[arg(long, value_name = "N", default_value_t = 4)]
    passages: usize,
}

pub async fn compare(Arguments { model, text, reference, passages }: Arguments) -> Result<()> {
    let unreadable = |error| ErrorCode::Io.with(format!("{} cannot be read: {error}", text.display()));
    let text = std::fs::read_to_string(&text).map_err(unreadable)?;
    let reference = reference.map_or_else(|| model.platform(), |name| ocellus_native::platform(&name))?;
    let Comparison { tokens, kl_divergence, same_top_token, weight_bytes, .. } =
        model.compare(&reference, &text, passages).await?;
    let (share, megabytes) = (100.0 * same_top_token, weight_bytes as f64 / 1e6);
    terminal::print_line(&format!(
        "{megabytes:.1} MB of weights, KL divergence {kl_divergence:.4}, same top token {share:.1}% of {tokens}"
    ))
}
