//! `fetch` and timers in a worker.

use async_trait::async_trait;
use gloo::net::http::{Method, RequestBuilder};
use js_sys::Uint8Array;
use ocellus_engine::{Clock, Http, HttpRequest, HttpResponse};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{
    Performance, ReadableStream, ReadableStreamDefaultReader, ReadableStreamReadResult, RequestCache, WorkerGlobalScope,
};

pub struct Fetch;

#[async_trait(?Send)]
impl Http for Fetch {
    async fn fetch(&self, request: HttpRequest) -> Result<HttpResponse, String> {
        // The browser's own cache would keep a second copy, and makes ranges of one file wait for each other.
        let mut builder = RequestBuilder::new(&request.url).cache(RequestCache::NoStore);
        builder = builder.method(if request.method == "HEAD" { Method::HEAD } else { Method::GET });
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        let response = builder
            .send()
            .await
            .map_err(|error| format!("{error} (the server is unreachable, or sends no CORS headers)"))?;
        let body = match response.body() {
            Some(stream) => read(&stream, request.limit).await.map_err(|_| "the connection was cut".to_owned())?,
            None => Vec::new(),
        };
        Ok(HttpResponse { status: response.status(), headers: response.headers().entries().collect(), body })
    }
}

async fn read(stream: &ReadableStream, limit: u64) -> Result<Vec<u8>, JsValue> {
    let (reader, mut body) = (ReadableStreamDefaultReader::new(stream)?, Vec::new());
    while body.len() as u64 <= limit {
        let next: ReadableStreamReadResult = JsFuture::from(reader.read()).await?.unchecked_into();
        if next.get_done() == Some(true) {
            return Ok(body);
        }
        let (piece, start) = (next.get_value().unchecked_into::<Uint8Array>(), body.len());
        body.resize(start + piece.length() as usize, 0);
        piece.copy_to(&mut body[start..]);
    }
    _ = JsFuture::from(reader.cancel()).await;
    Ok(body)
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
        gloo::timers::future::TimeoutFuture::new(milliseconds).await;
    }
}
