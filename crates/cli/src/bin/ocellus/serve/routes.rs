//! OpenAI's routes.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use ocellus_engine::{Error, ErrorCode, Result};
use serde_json::{Value, json};

use super::answers::{answer, embed};
use super::bodies::Api;
use super::catalog::Offer;
use super::{Server, page};

pub type Shared = State<Arc<Server>>;

pub fn router(server: Arc<Server>) -> Router {
    const ROUTES: &str = "POST /v1/chat/completions, POST /v1/responses, POST /v1/embeddings or GET /v1/models";
    let unknown = async || refusal(ErrorCode::NotFound.with(format!("no such route; use {ROUTES}")));
    let answering = |api| {
        post(async move |State(server), Extension(entry), body| {
            answer(server, entry, body, api).await.unwrap_or_else(refusal)
        })
    };
    let embedding =
        async |State(server), Extension(entry), body| embed(server, entry, body).await.unwrap_or_else(refusal);
    page::routes()
        .route("/v1/models", get(list))
        .route("/v1/models/{*name}", get(async |server, name| describe(server, name).await.unwrap_or_else(refusal)))
        .route("/v1/embeddings", post(embedding))
        .route("/v1/chat/completions", answering(Api::Chat))
        .route("/v1/responses", answering(Api::Responses))
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .layer(middleware::from_fn_with_state(Arc::clone(&server), admit))
        .layer(middleware::from_fn_with_state(Arc::clone(&server), log))
        .with_state(server)
}

pub fn refusal(error: Error) -> Response {
    let status = StatusCode::from_u16(error.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let retry = (error.code == ErrorCode::Busy).then_some([(header::RETRY_AFTER, "1")]);
    (status, retry, Extension(error.code), Json(error.body())).into_response()
}

/// Health checks would drown the other lines, so they get none.
async fn log(State(server): Shared, mut request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let route = route.or_else(|| page::file(request.uri()).map(|_| "(a file of the page)"));
    if request.uri().path() == "/health" {
        return next.run(request).await;
    }
    let entry = server.log.entry(request.method(), route);
    request.extensions_mut().insert(Arc::clone(&entry));
    let response = next.run(request).await;
    _ = entry.status.set(response.status());
    _ = response.extensions().get().map(|&code| entry.error.set(code));
    response
}

async fn admit(State(server): Shared, request: Request, next: Next) -> Response {
    if let Err(error) = server.guard.check_site(request.headers()) {
        return refusal(error);
    }
    let guest = server.guard.guest(request.headers());
    let mut response = match (request.method(), request.uri().path()) {
        (&Method::OPTIONS, _) if guest.is_some() => preflight(request.headers()),
        (&Method::GET | &Method::HEAD, "/health") => match server.ready.initialized() {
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

fn description(offer: &Offer) -> Value {
    json!({"id": offer.name, "object": "model", "created": 0, "owned_by": "ocellus"})
}

async fn list(State(server): Shared) -> Json<Value> {
    server.ready.wait().await;
    Json(json!({"object": "list", "data": server.catalog.0.iter().map(description).collect::<Value>()}))
}

async fn describe(State(server): Shared, name: std::result::Result<Path<String>, PathRejection>) -> Result<Response> {
    let Path(name) = name.map_err(|_| ErrorCode::NotFound.with("a model's name is UTF-8"))?;
    server.ready.wait().await;
    Ok(Json(description(&server.catalog.0[server.catalog.find(Some(&name))?])).into_response())
}
