//! OpenAI's routes.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use ocellus::chat::ChatRequest;
use ocellus::{Cancel, Error, ErrorCode, Result};
use serde_json::json;
use tokio::sync::mpsc;

use super::{Job, Server, Update, page};

pub fn router(server: Arc<Server>) -> Router {
    let unknown =
        async || refusal(ErrorCode::NotFound.with("no such route; use POST /v1/chat/completions or GET /v1/models"));
    page::routes()
        .route("/v1/models", get(models))
        .route(
            "/v1/chat/completions",
            post(async |State(server), body| chat(server, body).await.unwrap_or_else(refusal)),
        )
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .layer(middleware::from_fn_with_state(Arc::clone(&server), admit))
        .with_state(server)
}

pub fn refusal(error: Error) -> Response {
    let status = StatusCode::from_u16(error.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, Json(error.body())).into_response()
}

async fn admit(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    if let Err(error) = server.guard.check_site(request.headers()) {
        return refusal(error);
    }
    // The page holds no secret, and asks for the key itself.
    if let Some(file) = request.method().is_safe().then(|| page::file(request.uri())).flatten() {
        return file;
    }
    match server.guard.check_key(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => refusal(error),
    }
}

pub fn shutting_down() -> Error {
    ErrorCode::Io.with("the server is shutting down")
}

pub async fn read_body(server: &Server, body: Body) -> Result<Bytes> {
    let limit = server.request_limit;
    axum::body::to_bytes(body, limit).await.map_err(|_| {
        ErrorCode::TooLarge.with(format!("the request is larger than the limit of {limit} bytes, or was cut short"))
    })
}

async fn models(State(server): State<Arc<Server>>) -> Response {
    let model = json!({"id": server.info.model, "object": "model", "created": 0, "owned_by": "ocellus"});
    Json(json!({"object": "list", "data": [model]})).into_response()
}

/// Dropped when the client disconnects, which cancels its job.
struct Updates {
    receiver: mpsc::UnboundedReceiver<Update>,
    cancel: Cancel,
}

impl Drop for Updates {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

async fn chat(server: Arc<Server>, body: Body) -> Result<Response> {
    let place = server.reserve()?;
    let body = read_body(&server, body).await?;
    let (request, cancel, (sender, receiver)) =
        (ChatRequest::from_json(&body)?, Cancel::default(), mpsc::unbounded_channel());
    drop(body);
    place.send(Job::Chat(request, cancel.clone(), sender));
    let mut updates = Updates { receiver, cancel };

    // The status waits for the first update, so that a refusal has its own even when streaming.
    let first = match updates.receiver.recv().await {
        Some(Update::Done(outcome)) => return Ok(Json(outcome?).into_response()),
        Some(chunk) => chunk,
        None => return Err(shutting_down()),
    };
    let rest = stream::unfold(updates, async |mut updates| Some((updates.receiver.recv().await?, updates)));
    let events = stream::iter([first]).chain(rest).map(|update| {
        Ok::<_, Infallible>(Event::default().data(match update {
            Update::Chunk(chunk) => json!(chunk).to_string(),
            Update::Done(Ok(_)) => "[DONE]".to_owned(),
            Update::Done(Err(error)) => error.body().to_string(),
        }))
    });
    Ok(Sse::new(events).into_response())
}
