//! OpenAI's routes.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use ocellus_engine::{Error, ErrorCode};
use serde_json::{Value, json};

use super::answers::answer;
use super::bodies::Api;
use super::{Server, page};

pub type Shared = State<Arc<Server>>;

pub fn router(server: Arc<Server>) -> Router {
    const ROUTES: &str = "POST /v1/chat/completions, POST /v1/responses or GET /v1/models";
    let unknown = async || refusal(ErrorCode::NotFound.with(format!("no such route; use {ROUTES}")));
    let answering =
        |api| post(async move |State(server), body| answer(server, body, api).await.unwrap_or_else(refusal));
    page::routes()
        .route(
            "/v1/models",
            get(async |State(server): Shared| Json(json!({"object": "list", "data": [describe(&server).await]}))),
        )
        .route("/v1/models/{*any}", get(async |State(server): Shared| Json(describe(&server).await)))
        .route("/v1/chat/completions", answering(Api::Chat))
        .route("/v1/responses", answering(Api::Responses))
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

async fn describe(server: &Server) -> Value {
    json!({"id": server.info.wait().await.model, "object": "model", "created": 0, "owned_by": "ocellus"})
}
