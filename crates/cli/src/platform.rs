//! Where a model comes from, and where it is cached.

use std::fmt;
use std::path::PathBuf;

use ocellus_engine::Result;
use ocellus_native::{DiskStore, Settings};

/// Where a model's files are, and where they are cached. Start from [`platform`].
#[derive(Clone)]
pub struct Platform {
    pub(crate) settings: Settings,
    /// Whether the token is from [`Platform::with_token`], and not from the environment.
    has_own_token: bool,
}

/// The platform for `model`: a folder or GGUF file, the URL of one, or a Hugging Face id (`owner/name[@revision][:TYPE]`).
///
/// The token, the mirror and the cache folder start as `HF_TOKEN`, `HF_ENDPOINT` and `OCELLUS_CACHE` give them.
pub fn platform(model: &str) -> Result<Platform> {
    let settings = Settings::new(model);
    settings.open()?;
    Ok(Platform { settings, has_own_token: false })
}

impl Platform {
    /// Names the vision projector of a GGUF model: a path, a URL, `owner/name:FILE`, or a file beside the model.
    #[must_use]
    pub fn with_projector(mut self, projector: impl Into<String>) -> Self {
        self.settings.projector = Some(projector.into());
        self
    }

    /// Sets the Hugging Face access token. It is sent to the hub alone.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.settings.hub.token = Some(token.into());
        self.has_own_token = true;
        self
    }

    /// Has ids looked up at this address, in place of `https://huggingface.co`. The user's token was not meant for it, so it
    /// gets only one from [`Platform::with_token`].
    #[must_use]
    pub fn with_mirror(mut self, url: impl Into<String>) -> Self {
        self.settings.hub.url = Some(url.into());
        self.settings.hub.token.take_if(|_| !self.has_own_token);
        self
    }

    /// Keeps the cache in this folder, which is made when it is first needed.
    #[must_use]
    pub fn with_cache_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.store = DiskStore::new(folder);
        self
    }
}

/// It shows no field, since a token or a URL may be a secret.
impl fmt::Debug for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Platform").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mirror_gets_the_programs_token_and_not_the_users() {
        let mut users = super::platform("owner/name").unwrap();
        users.settings.hub.token = Some("from the environment".to_owned());
        let mirror = "https://mirror.example";
        assert_eq!(users.clone().with_mirror(mirror).settings.hub.token, None);
        for platform in
            [users.clone().with_token("own").with_mirror(mirror), users.with_mirror(mirror).with_token("own")]
        {
            assert_eq!(platform.settings.hub.token.as_deref(), Some("own"));
        }
    }
}
