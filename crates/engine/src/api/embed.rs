//! Answering requests for embeddings with an engine.

use ocellus_chat::{EmbeddingRequest, Embeddings};

use super::Engine;
use crate::{Cancel, Result};

impl Engine {
    /// Gives a vector of length 1 for each text and each picture. A model that chats refuses this.
    pub async fn embed(&self, request: &EmbeddingRequest, cancel: &Cancel) -> Result<Embeddings> {
        request.validate()?;
        let loaded = self.ready(cancel).await?;
        Self::contain(&loaded, loaded.embedder()?.embed(request, self.info().model.clone(), cancel)).await
    }
}
