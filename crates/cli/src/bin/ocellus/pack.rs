//! `ocellus pack`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;
use ocellus_engine::{ErrorCode, Result};

use crate::{model, terminal};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: model::Arguments,
    /// The folder to write; it must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

/// The folder, within the output, that holds the files until all are there. So a pack that fails leaves none.
const PARTIAL: &str = ".ocellus-partial";
const LOCK: &str = "lock";

/// That folder, while this process has it. One that a killed process has left is taken over.
struct Partial {
    path: PathBuf,
    /// The system releases it when the process ends in any way.
    lock: Option<File>,
}

impl Partial {
    fn claim(out: &Path) -> io::Result<Self> {
        let path = out.join(PARTIAL);
        fs::create_dir_all(&path)?;
        let lock = File::create(path.join(LOCK))?;
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Err(io::Error::other("another `ocellus pack` is writing it"));
        }
        Ok(Self { path, lock: Some(lock) })
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        // Windows removes no file that is open.
        drop(self.lock.take());
        _ = fs::remove_dir_all(&self.path);
    }
}

pub async fn pack(Arguments { model, out }: Arguments) -> Result<()> {
    let failed = |error: io::Error| ErrorCode::Io.with(format!("{} cannot be written: {error}", out.display()));
    if out.read_dir().is_ok_and(|entries| entries.flatten().any(|entry| entry.file_name() != PARTIAL)) {
        return Err(ErrorCode::InvalidRequest.with(format!("{} is not empty; name a new folder", out.display())));
    }
    let partial = Partial::claim(&out).map_err(failed)?;
    let (mut names, mut total) = (Vec::new(), 0);
    let mut write = |name: &str, bytes: &[u8]| {
        names.push(name.to_owned());
        total += bytes.len() as u64;
        fs::write(partial.path.join(name), bytes).map_err(failed)
    };
    model.pack(&mut write).await?;
    names.iter().try_for_each(|name| fs::rename(partial.path.join(name), out.join(name))).map_err(failed)?;
    terminal::print_line(&format!("{} files, {}, in {}", names.len(), DecimalBytes(total), out.display()))
}
