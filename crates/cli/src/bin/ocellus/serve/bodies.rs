//! Reading requests, within the limits on their size, their time and the memory of all that waits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use ocellus::chat::ChatRequest;
use ocellus::{ErrorCode, Result};
use tokio::time::{Instant, timeout_at};

use super::Server;
use super::budget::Claim;
use super::queue::Place;

/// An upload is dropped once it has been silent for so long, or is that far behind [`LEAST_BYTES_A_SECOND`].
const PATIENCE: Duration = Duration::from_secs(20);
const LEAST_BYTES_A_SECOND: f64 = 16_384.0;

/// A request with its pictures, and what it holds while it waits.
pub struct Waiting {
    pub request: ChatRequest,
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

/// Reads a chat request. It takes a place in the queue only once it has arrived, so a stalled upload holds none.
pub async fn read_request(server: &Server, body: Body) -> Result<Waiting> {
    let (body, mut claim) = read_body(server, body, server.request_limit).await?;
    let (place, fetcher) = (server.queue.join()?, server.fetcher.clone());
    let read = move || -> Result<_> {
        claim.grow(ChatRequest::memory_for(&body))?;
        let mut request = ChatRequest::from_json(&body)?;
        claim.shrink(body.capacity());
        drop(body);
        request.validate()?;
        fetcher.inline(&mut request, &mut claim)?;
        Ok((request, claim))
    };
    let (request, claim) = blocking::unblock(read).await?;
    Ok(Waiting { request, claim, place })
}
