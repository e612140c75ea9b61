//! OpenAI's routes.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use ocellus::chat::ChatRequest;
use ocellus::{Cancel, Error, ErrorCode, Result};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Job, Server, Update, page};

pub type Shared = State<Arc<Server>>;

pub fn router(server: Arc<Server>) -> Router {
    let unknown =
        async || refusal(ErrorCode::NotFound.with("no such route; use POST /v1/chat/completions or GET /v1/models"));
    page::routes()
        .route(
            "/v1/models",
            get(async |State(server): Shared| Json(json!({"object": "list", "data": [describe(&server).await]}))),
        )
        .route("/v1/models/{*any}", get(async |State(server): Shared| Json(describe(&server).await)))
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
    let retry = (error.code == ErrorCode::Busy).then_some([(header::RETRY_AFTER, "1")]);
    (status, retry, Json(error.body())).into_response()
}

async fn admit(State(server): Shared, request: Request, next: Next) -> Response {
    if let Err(error) = server.guard.check_site(request.headers()) {
        return refusal(error);
    }
    let guest = server.guard.guest(request.headers());
    let mut response = match (request.method(), request.uri().path()) {
        (&Method::OPTIONS, _) if guest.is_some() => preflight(request.headers()),
        (&Method::GET | &Method::HEAD, "/health") => match server.info.initialized() {
            true => Json(json!({"status": "ok"})).into_response(),
            false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "loading"}))).into_response(),
        },
        // The page holds no secret, and asks for the key itself.
        (&Method::GET | &Method::HEAD, _) if let Some(file) = page::file(request.uri()) => file,
        _ => match server.guard.check_key(request.headers()) {
            Ok(()) => next.run(request).await,
            Err(error) => refusal(error),
        },
    };
    response.headers_mut().extend(guest.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    response.headers_mut().insert(header::VARY, header::ORIGIN.into());
    response
}

fn preflight(asked: &HeaderMap) -> Response {
    let allowed = [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"), (header::ACCESS_CONTROL_MAX_AGE, "600")];
    let headers = asked
        .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
        .map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone())]);
    (StatusCode::NO_CONTENT, allowed, headers, ()).into_response()
}

pub fn shutting_down() -> Error {
    ErrorCode::ShuttingDown.with("the server is shutting down")
}

/// Reads a chat request, with its pictures fetched.
pub async fn read_request(server: &Server, body: Body) -> Result<ChatRequest> {
    let (body, fetcher) = (read_body(server, body).await?, server.fetcher.clone());
    let read = move || {
        let mut request = ChatRequest::from_json(&body)?;
        request.validate()?;
        fetcher.inline(&mut request).map(|()| request)
    };
    blocking::unblock(read).await
}

pub async fn read_body(server: &Server, body: Body) -> Result<Bytes> {
    let limit = server.request_limit;
    axum::body::to_bytes(body, limit).await.map_err(|_| {
        ErrorCode::TooLarge.with(format!("the request is larger than the limit of {limit} bytes, or was cut short"))
    })
}

async fn describe(server: &Server) -> Value {
    json!({"id": server.info.wait().await.model, "object": "model", "created": 0, "owned_by": "ocellus"})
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
    let (request, cancel, (sender, receiver)) =
        (read_request(&server, body).await?, Cancel::default(), mpsc::unbounded_channel());
    place.send(Job::Chat(request, cancel.clone(), sender));
    let mut updates = Updates { receiver, cancel };

    // The status waits for the first update, so that a refusal has its own even when streaming.
    let first = match updates.receiver.recv().await {
        Some(Update::Done(outcome)) => return Ok(Json(outcome?).into_response()),
        Some(chunk) => chunk,
        None => return Err(shutting_down()),
    };
    let rest = stream::unfold(updates, async |mut updates| Some((updates.receiver.recv().await?, updates)));
    let events = stream::iter([first]).chain(rest).map(|update| match update {
        Update::Chunk(chunk) => Event::default().json_data(chunk),
        Update::Done(Ok(_)) => Ok(Event::default().data("[DONE]")),
        Update::Done(Err(error)) => Event::default().json_data(error.body()),
    });
    Ok(Sse::new(events).into_response())
}
