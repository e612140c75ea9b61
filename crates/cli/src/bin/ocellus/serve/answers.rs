//! An answer's way from the engine to its client.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use ocellus_engine::chat::{ChatChunk, ChatRequest, Responder};
use ocellus_engine::{Cancel, Engine, Error, ErrorCode, Result};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Server;
use super::bodies::{Api, read_request};
use super::budget::Budget;
use super::queue::{Task, shutting_down};
use crate::terminal;

/// The engine does not wait for a stream's reader. One that is this far behind is dropped.
const LONGEST_BACKLOG: usize = 4 << 20;

enum Update {
    /// A stream's next event.
    Event(Bytes),
    StreamEnd,
    /// A completion's JSON.
    Whole(Bytes),
    Failed(Error),
}

/// The engine's end.
pub struct Reply {
    pub cancel: Cancel,
    updates: mpsc::UnboundedSender<Update>,
    budget: Budget,
    /// Present for a request of the Responses API.
    responder: Option<Responder>,
}

/// The client's end. It is dropped when the client disconnects, which cancels the work.
struct Updates {
    receiver: mpsc::UnboundedReceiver<Update>,
    cancel: Cancel,
    server: Arc<Server>,
}

/// JSON that counts against the budget until it has been sent.
pub fn held_json(budget: &Budget, value: &impl Serialize) -> Result<Bytes> {
    budget.hold(serde_json::to_vec(value).unwrap_or_default().into_boxed_slice())
}

pub fn json_response(json: Bytes) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

fn event(value: &impl Serialize) -> Bytes {
    format!("data: {}\n\n", serde_json::to_string(value).unwrap_or_default()).into_boxed_str().into_boxed_bytes().into()
}

/// An event of the Responses API, which has its type as its name.
fn named_event(value: &Value) -> Bytes {
    let name = value["type"].as_str().unwrap_or_default();
    format!("event: {name}\ndata: {value}\n\n").into_boxed_str().into_boxed_bytes().into()
}

/// What ends a stream after `count` events, if anything does.
fn last_event(api: Api, failure: Option<Error>, count: u64) -> Option<Bytes> {
    match (api, failure) {
        (Api::Chat, None) => Some(Bytes::from("data: [DONE]\n\n")),
        (Api::Chat, Some(error)) => Some(event(&error.body())),
        (Api::Responses, None) => None,
        (Api::Responses, Some(Error { code, message, .. })) => Some(named_event(
            &json!({"type": "error", "sequence_number": count, "code": code.name(), "message": message, "param": null}),
        )),
    }
}

fn log_warnings(chunk: &ChatChunk) {
    chunk.warnings.iter().for_each(|text| terminal::warn(text));
}

impl Reply {
    pub async fn give(mut self, engine: &mut Engine, request: &ChatRequest) {
        let last = match request.stream {
            Some(true) => self.stream(engine, request).await.map(|()| Update::StreamEnd),
            _ => self.whole(engine, request).await.map(Update::Whole),
        };
        _ = self.updates.send(last.unwrap_or_else(Update::Failed));
    }

    async fn whole(&mut self, engine: &mut Engine, request: &ChatRequest) -> Result<Bytes> {
        let Some(mut responder) = self.responder.take() else {
            return held_json(&self.budget, &engine.chat(request, &self.cancel, |chunk| log_warnings(&chunk)).await?);
        };
        let gather = |chunk| {
            log_warnings(&chunk);
            responder.push(&chunk);
        };
        engine.stream(request, &self.cancel, gather).await?;
        held_json(&self.budget, &responder.into_response())
    }

    async fn stream(&mut self, engine: &mut Engine, request: &ChatRequest) -> Result<()> {
        let (backlog, mut failure) = (Budget::new(LONGEST_BACKLOG), None);
        let too_slow = |_| ErrorCode::Aborted.with("the stream was not read, and the server keeps no more of it");
        let send = |chunk| {
            log_warnings(&chunk);
            let events = match &mut self.responder {
                Some(responder) => responder.push(&chunk).iter().map(named_event).collect(),
                None => vec![event(&chunk)],
            };
            for event in events {
                match backlog.hold(event).map_err(too_slow).and_then(|event| self.budget.hold(event)) {
                    _ if failure.is_some() => {}
                    Ok(event) => _ = self.updates.send(Update::Event(event)),
                    Err(error) => {
                        failure = Some(error);
                        self.cancel.cancel();
                    }
                }
            }
        };
        let outcome = engine.stream(request, &self.cancel, send).await;
        failure.map_or(outcome, Err)
    }
}

impl Updates {
    async fn next(&mut self) -> Update {
        let update = self.server.queue.unless_stopping(self.receiver.recv()).await;
        update.ok().flatten().unwrap_or_else(|| Update::Failed(shutting_down()))
    }
}

impl Drop for Updates {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

pub async fn answer(server: Arc<Server>, body: Body, api: Api) -> Result<Response> {
    let (waiting, responder) = read_request(&server, body, api).await?;
    let (cancel, (sender, receiver)) = (Cancel::default(), mpsc::unbounded_channel());
    let reply = Reply { cancel: cancel.clone(), updates: sender, budget: server.budget.clone(), responder };
    server.queue.submit(waiting, Task::Chat(reply.into())).await?;
    let mut updates = Updates { receiver, cancel, server };

    // The status waits for the first update, so that a refusal has its own even when streaming.
    let first = match updates.next().await {
        Update::Event(event) => event,
        Update::Whole(json) => return Ok(json_response(json)),
        Update::Failed(error) => return Err(error),
        Update::StreamEnd => return Err(ErrorCode::Internal.with("the answer has no chunk")),
    };
    let rest = stream::unfold((Some(updates), 1), move |(updates, count)| async move {
        let mut updates = updates?;
        let (event, updates) = match updates.next().await {
            Update::Event(event) => (event, Some(updates)),
            Update::Failed(error) => (last_event(api, Some(error), count)?, None),
            Update::StreamEnd | Update::Whole(_) => (last_event(api, None, count)?, None),
        };
        Some((event, (updates, count + 1)))
    });
    let events = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")], events).into_response())
}
