//! The demo page, and the routes that only it needs.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use include_dir::{Dir, include_dir};
use ocellus_engine::chat::{ChatRequest, parse_scaled_boxes};
use ocellus_engine::{ErrorCode, PromptReport, Result, cached_models, remove_cached_model};
use ocellus_native::DiskStore;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Server;
use super::answers::{held_json, json_response};
use super::bodies::{Api, Waiting, read_body, read_chat};
use super::queue::{Task, shutting_down};
use super::routes::{Shared, refusal};

/// For an answer whose boxes are asked for.
const LONGEST_ANSWER: usize = 1 << 20;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../web/src");
/// The one file of the npm package that the page needs here.
static FRAMES: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../npm/src/pictures/frames.js"));

/// The page's file at this address, if there is one.
pub fn file(uri: &Uri) -> Option<Response> {
    let name = match uri.path() {
        "/" => "index.html",
        "/backend.js" => "backend-native.js",
        path => path.strip_prefix('/')?,
    };
    let kind = match name.rsplit_once('.').unwrap_or_default().1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "jpg" => "image/jpeg",
        "webp" => "image/webp",
        _ => "text/plain; charset=utf-8",
    };
    let headers =
        [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache"), (header::X_FRAME_OPTIONS, "DENY")];
    let contents = if name == "frames.js" { FRAMES } else { FILES.get_file(name)?.contents() };
    Some((headers, contents).into_response())
}

pub fn routes() -> Router<Arc<Server>> {
    let reply = |outcome: Result<Value>| outcome.map_or_else(refusal, |value| Json(value).into_response());
    Router::new()
        .route("/api/info", get(async move |State(server): Shared| reply(info(&server).await)))
        .route("/api/prompt", post(async move |State(server), body| prompt(server, body).await.unwrap_or_else(refusal)))
        .route("/api/boxes", post(async move |State(server), body| boxes(server, body).await.unwrap_or_else(refusal)))
        .route(
            "/api/cache",
            get(async move || reply(cache(None).await)).delete(async move |uri| reply(forget(uri).await)),
        )
}

/// The page talks to the first model, which is loaded for it.
async fn info(server: &Server) -> Result<Value> {
    let first = &server.catalog.0[0];
    server.ready.wait().await;
    if let Some(info) = &*first.info.borrow() {
        return Ok(json!(info));
    }
    let waiting = Waiting { model: 0, claim: server.budget.claim(0)?, place: server.queue.join()? };
    let (sender, receiver) = oneshot::channel();
    server.queue.submit(&server.catalog, waiting, Task::Describe(sender)).await?;
    let mut info = receiver.await.map_err(|_| shutting_down())??;
    info.model.clone_from(&first.name);
    Ok(json!(info))
}

/// An engine with a free turn is quickest. Beside a full one, the model's tokenizer is read again and its weights are not.
async fn preview(server: &Server, request: ChatRequest, waiting: Waiting) -> Result<PromptReport> {
    let offer = &server.catalog.0[waiting.model];
    let context = offer.info.borrow().as_ref().map(|info| info.context);
    if let Some(context) = context.filter(|_| !offer.has_room()) {
        let (alone, model) = (Arc::clone(&server.spare).lock_owned().await, offer.model.with_context(context));
        let work = move || {
            let report = pollster::block_on(model.preview(&request, true));
            // Its place and its memory count until now, even if the client has left.
            drop((waiting, alone));
            report
        };
        return blocking::unblock(work).await;
    }
    let (sender, receiver) = oneshot::channel();
    server.queue.submit(&server.catalog, waiting, Task::Prompt(request.into(), sender)).await?;
    receiver.await.map_err(|_| shutting_down())?
}

async fn prompt(server: Arc<Server>, body: Body) -> Result<Response> {
    let ((request, _), waiting) = read_chat(&server, body, Api::Chat).await?;
    let mut report = preview(&server, request, waiting).await?;
    let tiles = report.pictures.iter_mut().flat_map(|picture| &mut picture.tiles);
    let pngs: Vec<_> = tiles.map(|tile| BASE64_STANDARD.encode(tile.png.take().unwrap_or_default())).collect();
    let mut report = json!(report);
    let pictures = report["pictures"].as_array_mut().into_iter().flatten();
    for (tile, png) in pictures.filter_map(|picture| picture["tiles"].as_array_mut()).flatten().zip(pngs) {
        tile["png"] = png.into();
    }
    held_json(&server.budget, &report).map(json_response)
}

async fn boxes(server: Arc<Server>, body: Body) -> Result<Response> {
    #[derive(Deserialize)]
    struct Question {
        answer: String,
        width: u32,
        height: u32,
        scale: [u32; 2],
    }
    let (body, _claim) = read_body(&server, body, LONGEST_ANSWER.min(server.request_limit)).await?;
    let Question { answer, width, height, scale } = serde_json::from_slice(&body)
        .map_err(|error| ErrorCode::InvalidRequest.with(format!("the request cannot be read: {error}")))?;
    held_json(&server.budget, &parse_scaled_boxes(&answer, [width, height], scale)).map(json_response)
}

async fn forget(uri: Uri) -> Result<Value> {
    #[derive(Deserialize)]
    struct Which {
        model: String,
    }
    let Query(Which { model }) = Query::try_from_uri(&uri)
        .map_err(|_| ErrorCode::InvalidRequest.with("name the model to remove, as /api/cache?model=NAME"))?;
    cache(Some(model)).await
}

/// Lists the cache, or removes a model from it. The store's futures are not `Send`, so they get a thread.
async fn cache(remove: Option<String>) -> Result<Value> {
    let work = async |store: DiskStore| match remove {
        Some(model) => Ok(json!(remove_cached_model(&store, &model).await?)),
        None => Ok(json!(cached_models(&store).await?)),
    };
    blocking::unblock(move || pollster::block_on(work(DiskStore::for_user()))).await
}
