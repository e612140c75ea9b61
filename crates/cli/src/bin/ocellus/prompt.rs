//! `ocellus prompt`: what the model is given.

use std::path::{Path, PathBuf};

use ocellus_engine::{Error, ErrorCode, PromptReport, Result};

use crate::question::Question;
use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    #[command(flatten)]
    question: Question,
    /// Write each tile to this folder as a PNG file
    #[arg(long, value_name = "DIR")]
    tiles: Option<PathBuf>,
    /// Print JSON, with the token ids
    #[arg(long)]
    pub json: bool,
}

fn failed(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| ErrorCode::Io.with(format!("{}: {error}", path.display()))
}

pub async fn show(arguments: Arguments) -> Result<()> {
    let request = arguments.question.request(false, &arguments.model).await?;
    let mut report = arguments.model.preview(&request, arguments.tiles.is_some()).await?;
    report.warnings.iter().for_each(|text| terminal::warn(text));
    if let Some(folder) = &arguments.tiles {
        save_tiles(&mut report, folder)?;
    }
    if arguments.json {
        return terminal::print_line(&serde_json::json!(report).to_string());
    }
    terminal::print_line(&format!("{}\n\n{} prompt tokens", report.text, report.ids.len()))?;
    for (number, picture) in (1..).zip(&report.pictures) {
        let runs = picture.tiles.chunk_by(|a, b| (a.width, a.height) == (b.width, b.height));
        let tiles: Vec<String> =
            runs.map(|run| format!("{} of {}x{}", run.len(), run[0].width, run[0].height)).collect();
        let (width, height, tokens) = (picture.width, picture.height, picture.tokens);
        terminal::print_line(&format!(
            "picture {number} ({width}x{height}): {tokens} tokens; tiles: {}",
            tiles.join(", ")
        ))?;
    }
    Ok(())
}

/// Moves the PNG files out of the report.
fn save_tiles(report: &mut PromptReport, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(failed(folder))?;
    for (picture_number, picture) in (1..).zip(&mut report.pictures) {
        for (tile_number, png) in (1..).zip(picture.tiles.iter_mut().filter_map(|tile| tile.png.take())) {
            let path = folder.join(format!("picture-{picture_number}-tile-{tile_number:02}.png"));
            std::fs::write(&path, png).map_err(failed(&path))?;
        }
    }
    Ok(())
}
