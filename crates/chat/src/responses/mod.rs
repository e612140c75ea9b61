//! OpenAI's Responses API, as another spelling of a chat: its request becomes a chat request, and the chat's chunks
//! become its events.

mod events;
mod recent;
mod request;

use crate::request::read_fields;
use crate::{ChatRequest, Detail, Result};
pub use events::Responder;
use recent::Recent;

/// Reads requests to `/v1/responses`. Clones share the texts of recent answers, which the AI SDK refers to by their ids.
#[derive(Clone, Default)]
pub struct Responses {
    recent: Recent,
}

impl Responses {
    /// The chat request that `bytes` stand for, and what turns its chunks into a response.
    /// Pictures that name no detail get `usual_detail`.
    pub fn read(&self, bytes: &[u8], usual_detail: Detail) -> Result<(ChatRequest, Responder)> {
        let fields = read_fields(bytes)?;
        let responder = Responder::new(&fields, self.recent.clone());
        Ok((ChatRequest::from_fields(request::as_chat(fields, &self.recent)?, usual_detail)?, responder))
    }
}
