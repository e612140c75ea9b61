//! A model's host on the loopback address, which logs requests and misbehaves on demand.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Default)]
pub struct Behaviour {
    /// Each request gets this status.
    pub status: Option<u16>,
    /// So many of the next range requests get a 503.
    pub outages: u32,
    pub ignores_ranges: bool,
    pub hides_versions: bool,
    /// Requests for weights are sent on to this address, with their hash, as the hub does.
    pub redirects_to: Option<String>,
    pub log: Vec<Served>,
    folder: PathBuf,
}

pub struct Served {
    pub path: String,
    pub bytes: usize,
    pub authorized: bool,
}

pub struct Host {
    pub url: String,
    behaviour: Arc<Mutex<Behaviour>>,
}

/// Serves a router on a free port, and returns its origin.
pub fn listen(router: axum::Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await })
    });
    origin
}

impl Host {
    /// Serves the folder's files under any path that ends in their name.
    pub fn start(folder: &Path) -> Self {
        let behaviour = Arc::new(Mutex::new(Behaviour { folder: folder.to_owned(), ..Default::default() }));
        let url = listen(axum::Router::new().fallback(serve).with_state(Arc::clone(&behaviour))) + "/model";
        Self { url, behaviour }
    }

    pub fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.behaviour.lock().unwrap()
    }

    /// The size of each response from a weights file since the last call.
    pub fn weights_served(&self) -> Vec<usize> {
        let log = std::mem::take(&mut self.behaviour().log);
        log.iter()
            .filter(|entry| entry.path.ends_with(".safetensors") && entry.bytes > 0)
            .map(|entry| entry.bytes)
            .collect()
    }
}

async fn serve(State(behaviour): State<Arc<Mutex<Behaviour>>>, request: Request) -> Response {
    let mut behaviour = behaviour.lock().unwrap();
    let (path, range) =
        (request.uri().path(), request.headers().get(header::RANGE).filter(|_| !behaviour.ignores_ranges));
    if range.is_some() && behaviour.outages > 0 {
        behaviour.outages -= 1;
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if let Some(status) = behaviour.status {
        return StatusCode::from_u16(status).unwrap().into_response();
    }
    let file = behaviour.folder.join(path.rsplit('/').next().unwrap());
    let Ok(mut body) = std::fs::read(&file) else { return StatusCode::NOT_FOUND.into_response() };
    let mut response = Response::builder().header("x-repo-commit", COMMIT);
    if let Some(other) = behaviour.redirects_to.as_ref().filter(|_| path.ends_with(".safetensors")) {
        let hash: String = Sha256::digest(&body).iter().map(|byte| format!("{byte:02x}")).collect();
        let response = response.status(302).header(header::LOCATION, format!("{other}{path}"));
        return response.header("x-linked-etag", format!("\"{hash}\"")).body(Default::default()).unwrap();
    }
    if !behaviour.hides_versions {
        response = response.header(header::ETAG, format!("\"{:?}\"", file.metadata().unwrap().modified().unwrap()));
    }
    if let Some((first, last)) = range.and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')) {
        let (first, last) = (first.parse::<usize>().unwrap(), last.parse::<usize>().unwrap().min(body.len() - 1));
        response = response.status(206).header(header::CONTENT_RANGE, format!("bytes {first}-{last}/{}", body.len()));
        body = body[first..=last].to_vec();
    }
    let bytes = if request.method() == "HEAD" { 0 } else { body.len() };
    behaviour.log.push(Served {
        path: path.to_owned(),
        bytes,
        authorized: request.headers().contains_key(header::AUTHORIZATION),
    });
    response.body(body.into()).unwrap()
}
