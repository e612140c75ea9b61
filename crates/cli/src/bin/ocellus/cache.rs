//! `ocellus cache`.

use indicatif::DecimalBytes;
use ocellus_engine::{ErrorCode, Remote, Result, cached_models, remove_cached_model};
use ocellus_native::DiskStore;

use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each cached model, its size, and if it is not whole
    List,
    /// Remove a model from the cache
    Remove {
        /// The model, as it was named for loading
        model: String,
    },
}

pub async fn execute(command: Command) -> Result<()> {
    let store = DiskStore::for_user();
    match command {
        Command::List => cached_models(&store).await?.iter().try_for_each(|entry| {
            let state = if entry.whole { "" } else { "  (not whole)" };
            terminal::print_line(&format!("{:>10}  {}{state}", DecimalBytes(entry.bytes).to_string(), entry.model))
        }),
        Command::Remove { model } => {
            // A folder that is gone can still be removed by the name that the list shows.
            let name = ocellus_native::platform(&model)
                .map_or_else(|_| Remote::cache_name(&model), |platform| platform.source.name().to_owned());
            if remove_cached_model(&store, &name).await? {
                Ok(())
            } else {
                Err(ErrorCode::NotFound.with(format!("{name} is not in the cache; see `ocellus cache list`")))
            }
        }
    }
}
