//! Reading requests, within the limits on their size, their time and the memory of all that waits.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use ocellus_engine::chat::{ChatRequest, EmbeddingRequest, Image, Message, Responder};
use ocellus_engine::{ErrorCode, Result};
use tokio::time::{Instant, timeout_at};

use super::Server;
use super::budget::Claim;
use super::queue::Place;

/// An upload is dropped once it has been silent for so long, or is that far behind [`LEAST_BYTES_A_SECOND`].
const PATIENCE: Duration = Duration::from_secs(20);
const LEAST_BYTES_A_SECOND: f64 = 16_384.0;

/// Which of OpenAI's APIs a request is written for.
#[derive(Clone, Copy)]
pub enum Api {
    Chat,
    Responses,
}

/// What a request holds while it waits.
pub struct Waiting {
    /// The place of its model in the catalog.
    pub model: usize,
    pub claim: Claim,
    pub place: Place,
}

pub async fn read_body(server: &Server, body: Body, limit: usize) -> Result<(Vec<u8>, Claim)> {
    let too_large = || ErrorCode::TooLarge.with(format!("the request is larger than the limit of {limit} bytes"));
    // Before the body is asked for, so that a client that waits for `100 Continue` sends none.
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut frames, mut bytes, mut claim) = (body.into_data_stream(), Vec::new(), server.budget.claim(0)?);
    let start = Instant::now();
    loop {
        let due = start + Duration::from_secs_f64(bytes.len() as f64 / LEAST_BYTES_A_SECOND);
        let frame = match timeout_at(due.min(Instant::now()) + PATIENCE, frames.next()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => return Ok((bytes, claim)),
            Ok(Some(Err(_))) => return Err(ErrorCode::InvalidRequest.with("the request was cut short")),
            Err(_) => return Err(ErrorCode::InvalidRequest.with("the request's body stalled, or came too slowly")),
        };
        if bytes.len() + frame.len() > limit {
            return Err(too_large());
        }
        claim.make_room(&mut bytes, frame.len())?;
        bytes.extend_from_slice(&frame);
    }
}

/// Reads a request and fetches its pictures. It takes a place in the queue only once it has arrived, so a stalled
/// upload holds none.
async fn read_request<T: Send + 'static>(
    server: &Arc<Server>,
    body: Body,
    parse: impl FnOnce(&Server, &[u8]) -> Result<T> + Send + 'static,
    images: fn(&mut T) -> Vec<&mut Image>,
) -> Result<(T, Waiting)> {
    let (body, mut claim) = read_body(server, body, server.request_limit).await?;
    let (place, server) = (server.queue.join()?, Arc::clone(server));
    let read = move || -> Result<_> {
        claim.grow(ChatRequest::memory_for(&body))?;
        let mut request = parse(&server, &body)?;
        let model = server.catalog.find_for(&body)?;
        claim.shrink(body.capacity());
        drop(body);
        server.fetcher.inline((1..).zip(images(&mut request)), |buffer, more| claim.make_room(buffer, more))?;
        Ok((request, model, claim))
    };
    let (request, model, claim) = blocking::unblock(read).await?;
    Ok((request, Waiting { model, claim, place }))
}

/// A request of the Responses API comes with what writes its answer.
pub async fn read_chat(
    server: &Arc<Server>,
    body: Body,
    api: Api,
) -> Result<((ChatRequest, Option<Responder>), Waiting)> {
    let parse = move |server: &Server, body: &[u8]| {
        let (request, responder) = match api {
            Api::Chat => (ChatRequest::from_json_at(body, server.detail)?, None),
            Api::Responses => {
                server.responses.read(body, server.detail).map(|(request, responder)| (request, Some(responder)))?
            }
        };
        request.validate()?;
        Ok((request, responder))
    };
    read_request(server, body, parse, |(request, _)| {
        request.messages.iter_mut().flat_map(Message::images_mut).collect()
    })
    .await
}

pub async fn read_embedding(server: &Arc<Server>, body: Body) -> Result<(EmbeddingRequest, Waiting)> {
    let parse = |_: &Server, body: &[u8]| {
        let request = EmbeddingRequest::from_json(body)?;
        request.validate()?;
        Ok(request)
    };
    read_request(server, body, parse, |request| request.images_mut().collect()).await
}
