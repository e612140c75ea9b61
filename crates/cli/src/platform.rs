//! Where a model comes from, and where it is cached.

use std::fmt;
use std::path::PathBuf;

use ocellus_engine::Result;
use ocellus_native::{DiskStore, Settings};

/// Where a model's files are, and where they are cached. Start from [`platform`].
#[derive(Clone)]
pub struct Platform(pub(crate) Settings);

/// The platform for `model`: a folder or GGUF file, the URL of one, or a Hugging Face id (`owner/name[@revision][:TYPE]`).
///
/// The token, the mirror and the cache folder start as `HF_TOKEN`, `HF_ENDPOINT` and `OCELLUS_CACHE` give them.
pub fn platform(model: &str) -> Result<Platform> {
    let settings = Settings::new(model);
    settings.open()?;
    Ok(Platform(settings))
}

impl Platform {
    /// Names the vision projector of a GGUF model: a path, a URL, `owner/name:FILE`, or a file beside the model.
    #[must_use]
    pub fn with_projector(mut self, projector: impl Into<String>) -> Self {
        self.0.projector = Some(projector.into());
        self
    }

    /// Sets the Hugging Face access token. It is sent to the hub alone.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.0.hub.token = Some(token.into());
        self
    }

    /// Has ids looked up at this address, in place of `https://huggingface.co`.
    #[must_use]
    pub fn with_mirror(mut self, url: impl Into<String>) -> Self {
        self.0.hub.url = Some(url.into());
        self
    }

    /// Keeps the cache in this folder, which is made when it is first needed.
    #[must_use]
    pub fn with_cache_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.store = DiskStore::new(folder);
        self
    }
}

/// It shows no field, since a token or a URL may be a secret.
impl fmt::Debug for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Platform").finish_non_exhaustive()
    }
}
