//! A line on standard error for each request. It has nothing that a client wrote, and nothing that a model did.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::http::{Method, StatusCode};
use ocellus_engine::ErrorCode;

use crate::terminal;

/// Past so many lines that standard error has not taken, further ones are dropped. No answer waits for a log.
const MOST_WAITING: usize = 1024;

pub struct Log(SyncSender<String>);

/// What is known of one request. Its line is written when the last part of the server is done with it.
pub struct Entry {
    lines: SyncSender<String>,
    start: Instant,
    route: String,
    pub status: OnceLock<StatusCode>,
    pub model: OnceLock<String>,
    /// How many tokens it took.
    pub tokens: OnceLock<String>,
    pub error: OnceLock<ErrorCode>,
}

impl Log {
    pub fn start() -> Self {
        let (sender, lines) = mpsc::sync_channel::<String>(MOST_WAITING);
        std::thread::spawn(move || lines.iter().for_each(|line| terminal::note(&line)));
        Self(sender)
    }

    /// `route` is the server's own pattern that the request has matched, if any.
    pub fn entry(&self, method: &Method, route: Option<&str>) -> Arc<Entry> {
        let known = [Method::GET, Method::HEAD, Method::POST, Method::DELETE, Method::OPTIONS].contains(method);
        let route =
            format!("{} {}", if known { method.as_str() } else { "(method)" }, route.unwrap_or("(no such route)"));
        let (status, model, tokens, error) = Default::default();
        Arc::new(Entry { lines: self.0.clone(), start: Instant::now(), route, status, model, tokens, error })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let status = self.status.get().map_or("left", StatusCode::as_str);
        let details = [
            self.model.get().map(|name| format!(" model={name}")),
            self.tokens.get().map(|counts| format!(" {counts}")),
            self.error.get().map(|code| format!(" error={}", code.name())),
        ];
        let details: String = details.into_iter().flatten().collect();
        _ = self.lines.try_send(format!("{} {status} {} ms{details}", self.route, self.start.elapsed().as_millis()));
    }
}
