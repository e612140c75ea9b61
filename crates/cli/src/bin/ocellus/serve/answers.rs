//! An answer's way from the engine to its client.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use ocellus_engine::chat::{ChatChunk, ChatRequest, EmbeddingRequest, Responder, Usage};
use ocellus_engine::{Cancel, Engine, Error, ErrorCode, Result};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Server;
use super::bodies::{Api, Waiting, read_chat, read_embedding};
use super::budget::Budget;
use super::log::Entry;
use super::queue::{Task, shutting_down};
use crate::terminal;

/// The engine does not wait for a stream's reader. One that is this far behind is dropped.
const LONGEST_BACKLOG: usize = 4 << 20;

pub enum Update {
    /// A stream's next event.
    Event(Bytes),
    StreamEnd,
    /// A completion's JSON.
    Whole(Bytes),
    Failed(Error),
}

/// The engine's end.
pub struct Reply {
    cancel: Cancel,
    /// What the answer calls its model.
    model: String,
    entry: Arc<Entry>,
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

/// Readies a chunk for its client.
fn passed_on(mut chunk: ChatChunk, model: &str) -> ChatChunk {
    chunk.warnings.iter().for_each(|text| terminal::warn(text));
    model.clone_into(&mut chunk.model);
    chunk
}

impl Reply {
    pub async fn give(mut self, engine: &Engine, request: &ChatRequest) {
        let last = match request.stream {
            Some(true) => self.stream(engine, request).await.map(|()| Update::StreamEnd),
            _ => self.whole(engine, request).await.map(Update::Whole),
        };
        self.finish(last);
    }

    pub async fn embed(self, engine: &Engine, request: &EmbeddingRequest) {
        let json = engine.embed(request, &self.cancel).await.and_then(|mut embeddings| {
            _ = self.entry.tokens.set(format!("prompt_tokens={}", embeddings.usage.prompt_tokens));
            embeddings.model.clone_from(&self.model);
            held_json(&self.budget, &embeddings.to_json(request))
        });
        self.finish(json.map(Update::Whole));
    }

    pub fn finish(self, last: Result<Update>) {
        let last = last.inspect_err(|error| _ = self.entry.error.set(error.code));
        _ = self.updates.send(last.unwrap_or_else(Update::Failed));
    }

    fn note_usage(&self, Usage { prompt_tokens, prompt_tokens_details, completion_tokens, .. }: Usage) {
        let cached = prompt_tokens_details.cached_tokens;
        _ = self
            .entry
            .tokens
            .set(format!("prompt_tokens={prompt_tokens} cached_tokens={cached} completion_tokens={completion_tokens}"));
    }

    async fn whole(&mut self, engine: &Engine, request: &ChatRequest) -> Result<Bytes> {
        let Some(mut responder) = self.responder.take() else {
            let mut completion = engine.chat(request, &self.cancel, |chunk| _ = passed_on(chunk, &self.model)).await?;
            self.note_usage(completion.usage);
            completion.model.clone_from(&self.model);
            return held_json(&self.budget, &completion);
        };
        let gather = |chunk| _ = responder.push(&passed_on(chunk, &self.model));
        self.note_usage(engine.stream(request, &self.cancel, gather).await?);
        held_json(&self.budget, &responder.into_response())
    }

    async fn stream(&mut self, engine: &Engine, request: &ChatRequest) -> Result<()> {
        let (backlog, mut failure) = (Budget::new(LONGEST_BACKLOG), None);
        let too_slow = |_| ErrorCode::Aborted.with("the stream was not read, and the server keeps no more of it");
        let send = |chunk| {
            let chunk = passed_on(chunk, &self.model);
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
        failure.map_or(outcome, Err).map(|usage| self.note_usage(usage))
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

/// Hands the engine a task with the way to reply, once the request's turn has come.
async fn submit(
    server: Arc<Server>,
    entry: Arc<Entry>,
    waiting: Waiting,
    responder: Option<Responder>,
    task: impl FnOnce(Box<Reply>) -> Task,
) -> Result<Updates> {
    let model = server.catalog.0[waiting.model].name.clone();
    _ = entry.model.set(model.clone());
    let (cancel, (updates, receiver)) = (Cancel::default(), mpsc::unbounded_channel());
    let reply = Reply { cancel: cancel.clone(), model, entry, updates, budget: server.budget.clone(), responder };
    server.queue.submit(&server.catalog, waiting, task(reply.into())).await?;
    Ok(Updates { receiver, cancel, server })
}

pub async fn embed(server: Arc<Server>, entry: Arc<Entry>, body: Body) -> Result<Response> {
    let (request, waiting) = read_embedding(&server, body).await?;
    respond(submit(server, entry, waiting, None, |reply| Task::Embed(request, reply)).await?, Api::Chat).await
}

pub async fn answer(server: Arc<Server>, entry: Arc<Entry>, body: Body, api: Api) -> Result<Response> {
    let ((request, responder), waiting) = read_chat(&server, body, api).await?;
    respond(submit(server, entry, waiting, responder, |reply| Task::Chat(request.into(), reply)).await?, api).await
}

async fn respond(mut updates: Updates, api: Api) -> Result<Response> {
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
