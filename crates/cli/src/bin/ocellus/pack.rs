//! `ocellus pack`.

use std::path::PathBuf;

use indicatif::DecimalBytes;
use ocellus::{ErrorCode, Result};

use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// The folder to write; it must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub async fn pack(Arguments { model, out }: Arguments) -> Result<()> {
    let failed = |error: std::io::Error| ErrorCode::Io.with(format!("{} cannot be written: {error}", out.display()));
    if out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(ErrorCode::InvalidRequest.with(format!("{} is not empty; name a new folder", out.display())));
    }
    // The files are moved up once all are there, so a pack that fails leaves none.
    let staging = std::fs::create_dir_all(&out).and_then(|()| tempfile::tempdir_in(&out)).map_err(failed)?;
    let (mut names, mut total) = (Vec::new(), 0);
    let mut write = |name: &str, bytes: &[u8]| {
        names.push(name.to_owned());
        total += bytes.len() as u64;
        std::fs::write(staging.path().join(name), bytes).map_err(failed)
    };
    model.pack(&mut write).await?;
    names.iter().try_for_each(|name| std::fs::rename(staging.path().join(name), out.join(name))).map_err(failed)?;
    terminal::print_line(&format!("{} files, {}, in {}", names.len(), DecimalBytes(total), out.display()))
}
