//! A hub on the loopback address, with its API, its signed addresses on a second origin, and its faults.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use sha2::Digest;
use tempfile::TempDir;

use crate::command::{ocellus, succeeds};
use crate::host::listen;
use crate::support::{copy_of, refuse_fallback};

#[derive(Default)]
pub struct State {
    /// Every request gets a 503.
    pub is_down: bool,
    /// No request gets an answer.
    pub is_silent: bool,
    /// No API, hashes or versions.
    pub is_bare: bool,
    pub is_gated: bool,
    /// So many of the next requests to `/resolve/` get a 429, with these seconds to wait.
    pub limited: (u32, u32),
    /// This byte of this file arrives changed, once.
    pub damage: Option<(&'static str, usize)>,
    /// With the storage's request of this number, all addresses expire.
    pub expires_at: Option<usize>,
    /// Its answer of this number is cut half way.
    pub cuts_at: Option<usize>,
    /// From this number on, it fails.
    pub fails_from: Option<usize>,
    pub requests: usize,
    /// The file of each request to `/resolve/`.
    pub resolves: Vec<String>,
    /// The size of each answer of the storage.
    pub stored: Vec<usize>,
    folder: PathBuf,
    storage: String,
    signature: u32,
}

pub struct Hub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn is_stored(name: &str) -> bool {
    name.ends_with(".safetensors") || name.ends_with(".gguf")
}

/// The hash that the hub has for a file.
pub fn hash(name: &str, bytes: &[u8]) -> String {
    match is_stored(name) {
        true => hex(&sha2::Sha256::digest(bytes)),
        false => hex(&sha1::Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat())),
    }
}

impl State {
    fn tree(&self) -> Value {
        let mut names: Vec<String> =
            self.folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        let entry = |name: &String| {
            let bytes = std::fs::read(self.folder.join(name)).unwrap();
            let hash = hash(name, &bytes);
            json!({"type": "file", "path": name, "size": bytes.len(), "oid": hash[..40], "lfs": is_stored(name).then(|| json!({"oid": hash}))})
        };
        names.iter().map(entry).collect()
    }

    pub fn commit(&self) -> String {
        hash("tree", self.tree().to_string().as_bytes())
    }

    fn hub(&mut self, request: &Request) -> Response {
        let (path, token) = (request.uri().path(), request.headers().get(header::AUTHORIZATION));
        let (name, is_api) = (path.rsplit('/').next().unwrap(), path.starts_with("/api/"));
        self.requests += 1;
        self.resolves.extend((!is_api).then(|| name.to_owned()));
        let is_wrong = token.is_some_and(|token| token != "Bearer valid" && token != "Basic bWU6U0VDUkVU");
        match () {
            () if self.is_down => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            () if is_wrong || (self.is_gated && token.is_none() && !is_api) => StatusCode::UNAUTHORIZED.into_response(),
            () if is_api && self.is_bare => StatusCode::NOT_FOUND.into_response(),
            () if is_api && path.contains("/tree/") => self.tree().to_string().into_response(),
            () if is_api => json!({"sha": self.commit()}).to_string().into_response(),
            () if self.limited.0 > 0 => {
                self.limited.0 -= 1;
                (StatusCode::TOO_MANY_REQUESTS, [("ratelimit", format!("\"resolvers\";r=0;t={}", self.limited.1))])
                    .into_response()
            }
            () if !self.folder.join(name).exists() => StatusCode::NOT_FOUND.into_response(),
            () if is_stored(name) => {
                assert!(!request.headers().contains_key(header::RANGE), "the signature would be for that range alone");
                (StatusCode::FOUND, [(header::LOCATION, format!("{}/{name}?{}", self.storage, self.signature))])
                    .into_response()
            }
            () => self.file(name, request, false),
        }
    }

    fn storage(&mut self, request: &Request) -> Response {
        assert!(!request.headers().contains_key(header::AUTHORIZATION), "the storage must get no token");
        let number = Some(self.stored.len());
        self.signature += u32::from(self.expires_at.take_if(|at| Some(*at) == number).is_some());
        match () {
            () if request.uri().query() != Some(&self.signature.to_string()) => StatusCode::FORBIDDEN.into_response(),
            () if self.fails_from.is_some() && number >= self.fails_from => StatusCode::BAD_GATEWAY.into_response(),
            () => self.file(&request.uri().path()[1..], request, number == self.cuts_at),
        }
    }

    fn file(&mut self, name: &str, request: &Request, is_cut: bool) -> Response {
        let file = std::fs::read(self.folder.join(name)).unwrap();
        let (mut response, mut range) = (Response::builder(), 0..file.len());
        if !self.is_bare {
            response = response.header(
                header::ETAG,
                format!("\"{:x}\"", file.iter().fold(0_u32, |sum, &byte| sum.wrapping_mul(31) ^ u32::from(byte))),
            );
        }
        if let Some((first, last)) = request
            .headers()
            .get(header::RANGE)
            .and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.split_once('-'))
        {
            range = first.parse().unwrap()..file.len().min(last.parse::<usize>().unwrap() + 1);
            response = response
                .status(206)
                .header(header::CONTENT_RANGE, format!("bytes {}-{}/{}", range.start, range.end - 1, file.len()));
        }
        let (response, mut body) = (response.header(header::CONTENT_LENGTH, range.len()), file[range.clone()].to_vec());
        if request.method() == "GET" {
            self.stored.extend(is_stored(name).then_some(body.len()));
            if let Some((_, at)) = self.damage.take_if(|(damaged, at)| *damaged == name && range.contains(at)) {
                body[at - range.start] ^= 1;
            }
        }
        if !is_cut {
            return response.body(body.into()).unwrap();
        }
        body.truncate(body.len() / 2);
        let cut = async {
            tokio::task::yield_now().await;
            Err(std::io::Error::other("cut"))
        };
        response.body(Body::from_stream(stream::iter([Ok(Bytes::from(body))]).chain(stream::once(cut)))).unwrap()
    }
}

impl Hub {
    /// Serves a folder as any model.
    pub fn start(folder: &Path) -> Self {
        let state = Arc::new(Mutex::new(State { folder: folder.to_owned(), ..State::default() }));
        let [url, storage] = [State::hub, State::storage].map(|answer| {
            let state = Arc::clone(&state);
            listen(axum::Router::new().fallback(async move |request: Request| {
                if state.lock().unwrap().is_silent {
                    std::future::pending::<()>().await;
                }
                answer(&mut state.lock().unwrap(), &request)
            }))
        });
        state.lock().unwrap().storage = storage;
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// A hub with a copy of a tiny checkpoint as `owner/name`, and a user who has cached nothing yet.
pub struct Setup {
    pub hub: Hub,
    pub model: TempDir,
    pub home: TempDir,
}

pub struct Answer {
    pub text: String,
    /// All that went to stderr.
    pub notes: String,
}

pub const QUESTION: [&str; 5] = ["--temperature", "0", "--max-tokens", "8", "Hi"];

#[track_caller]
pub fn answer_of(command: &mut Command) -> Answer {
    let output = command.output().unwrap();
    let [text, notes] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{notes}");
    refuse_fallback(&notes);
    Answer { text, notes }
}

impl Setup {
    pub fn new(model: &str) -> Self {
        let model = copy_of(&format!("models/{model}"));
        Self { hub: Hub::start(model.path()), model, home: tempfile::tempdir().unwrap() }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = ocellus(&self.home.path().join("ocellus"), arguments);
        for (name, _) in
            std::env::vars().filter(|(name, _)| name.starts_with("HF_") || name.starts_with("HUGGINGFACE_"))
        {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &self.hub.url).env("HF_HOME", self.home.path());
        command
    }

    #[track_caller]
    pub fn ask(&self, model: &str) -> Answer {
        answer_of(self.command(&["run", model]).args(QUESTION))
    }

    /// The answer that the hub's model has now.
    pub fn right_answer(&self) -> String {
        self.ask_uncached(self.model.path().to_str().unwrap())
    }

    pub fn ask_uncached(&self, folder: &str) -> String {
        let cache = tempfile::tempdir().unwrap();
        succeeds(self.command(&["run", folder]).args(QUESTION).env("OCELLUS_CACHE", cache.path()))
    }

    pub fn weights(&self) -> PathBuf {
        self.model.path().join("model.safetensors")
    }
}
