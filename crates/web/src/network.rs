//! `fetch` and timers in a worker.

use std::pin::pin;
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use futures_util::future::{Either, select};
use gloo::net::http::{Method, RequestBuilder};
use gloo::timers::future::TimeoutFuture;
use js_sys::Uint8Array;
use ocellus_engine::{Clock, Http, HttpRequest, HttpResponse, Hub, Remote, Source};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{
    AbortController, Performance, ReadableStream, ReadableStreamDefaultReader, ReadableStreamReadResult, RequestCache,
    WorkerGlobalScope,
};

/// A browser does not tell these apart.
const CAUSES: &str = "the server is unreachable, sends no CORS headers, or is not in the connect-src of the page's \
    Content-Security-Policy";
/// Milliseconds of silence after which a connection counts as dead: before a response, and within one.
const PATIENCE: [u32; 2] = [120_000, 30_000];

/// The files under a URL or a hub id.
pub fn remote(model: &str, hub: &Hub) -> ocellus_engine::Result<Rc<dyn Source>> {
    Ok(Rc::new(Remote::new(model, hub.clone(), Rc::new(Fetch), Rc::new(WorkerClock::new()))?))
}

struct Fetch;

/// Ends its request when dropped.
struct Abort(AbortController);

impl Drop for Abort {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn within<T>(milliseconds: u32, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    match select(pin!(work), TimeoutFuture::new(milliseconds)).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right(_) => Err(format!("the server sent nothing for {} seconds", milliseconds / 1000)),
    }
}

#[async_trait(?Send)]
impl Http for Fetch {
    async fn fetch(&self, request: HttpRequest) -> Result<HttpResponse, String> {
        let abort = Abort(AbortController::new().map_err(|_| "this runtime has no AbortController")?);
        // The browser's own cache would keep a second copy, and makes ranges of one file wait for each other.
        let mut builder =
            RequestBuilder::new(&request.url).cache(RequestCache::NoStore).abort_signal(Some(&abort.0.signal()));
        builder = builder.method(if request.method == "HEAD" { Method::HEAD } else { Method::GET });
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        let sent = builder.send().map_err(|error| format!("{error} ({CAUSES})"));
        let patience = PATIENCE.map(|usual| request.patience.unwrap_or(usual));
        let response = within(patience[0], sent).await?;
        // Growing by doubling would take up to twice the memory of a range.
        let mut body =
            Vec::with_capacity(if response.status() == 206 { request.limit.min(64 << 20) as usize } else { 0 });
        let cut = match response.body() {
            Some(stream) => read(&stream, request.limit, patience[1], &mut body).await.err(),
            None => None,
        };
        let (redirected_to, headers) =
            (response.redirected().then(|| response.url()), response.headers().entries().collect());
        Ok(HttpResponse { status: response.status(), redirected_to, headers, body, cut })
    }
}

async fn read(stream: &ReadableStream, limit: u64, patience: u32, body: &mut Vec<u8>) -> Result<(), String> {
    let cut = |_| "the connection was cut".to_owned();
    let reader = ReadableStreamDefaultReader::new(stream).map_err(cut)?;
    while body.len() as u64 <= limit {
        let next: ReadableStreamReadResult =
            within(patience, JsFuture::from(reader.read()).map_err(cut)).await?.unchecked_into();
        if next.get_done() == Some(true) {
            break;
        }
        let (piece, start) = (next.get_value().unchecked_into::<Uint8Array>(), body.len());
        body.resize(start + piece.length() as usize, 0);
        piece.copy_to(&mut body[start..]);
    }
    Ok(())
}

pub struct WorkerClock(Option<Performance>);

impl WorkerClock {
    pub fn new() -> Self {
        Self(js_sys::global().unchecked_into::<WorkerGlobalScope>().performance())
    }
}

#[async_trait(?Send)]
impl Clock for WorkerClock {
    fn now(&self) -> f64 {
        self.0.as_ref().map_or_else(js_sys::Date::now, |performance| performance.time_origin() + performance.now())
    }

    async fn sleep(&self, milliseconds: u32) {
        TimeoutFuture::new(milliseconds).await;
    }
}
