//! `ocellus self-test`.

use ocellus_engine::{ErrorCode, Result};
use serde_json::json;

use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// Read only MODEL's config.json. MODEL may then be that file
    #[arg(long)]
    synthetic: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub async fn self_test(arguments: Arguments) -> Result<()> {
    let report = arguments.model.self_test(arguments.synthetic).await?;
    terminal::print_line(&if arguments.json { format!("{:#}", json!(report)) } else { report.to_string() })?;
    match report.failures() {
        0 => Ok(()),
        count => Err(ErrorCode::GpuFailure.with(format!("{count} of the checks failed on {}", report.adapter.name))),
    }
}
