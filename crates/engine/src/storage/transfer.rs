//! HTTP requests that outlast a host's bad moments.

use std::ops::Range;
use std::rc::Rc;
use std::time::SystemTime;

use crate::{Clock, Error, ErrorCode, Http, HttpRequest, HttpResponse, Result};

/// Milliseconds to wait before each further try. A look-up gives up early, as the cache may answer it.
const READ_DELAYS: &[u32] = &[250, 1000, 3000, 8000];
const LOOKUP_DELAYS: &[u32] = &[250, 750];
/// The hub's rate limits are counted over five minutes.
const LONGEST_RETRY_AFTER_SECONDS: f64 = 300.0;

pub(super) struct Transfer {
    pub http: Rc<dyn Http>,
    pub clock: Rc<dyn Clock>,
    pub token: Option<String>,
}

pub(super) fn failed(url: &str, fault: &str) -> Error {
    ErrorCode::DownloadFailed.with(format!("{url} could not be fetched: {fault}"))
}

impl HttpResponse {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The first byte, last byte and file size that `Content-Range` gives. CORS may hide it.
    pub(super) fn content_range(&self) -> Option<[Option<u64>; 3]> {
        let mut numbers = self.header("content-range")?.strip_prefix("bytes ")?.split(['-', '/']);
        Some([(); 3].map(|()| numbers.next()?.parse().ok()))
    }

    pub(super) fn is_html(&self) -> bool {
        self.status < 300 && self.header("content-type").is_some_and(|kind| kind.starts_with("text/html"))
    }

    fn may_pass(&self) -> bool {
        matches!(self.status, 408 | 429 | 500 | 502..)
    }

    /// `Retry-After` in milliseconds. It is a number of seconds, or a date.
    fn retry_after(&self, now: f64) -> Option<u32> {
        let value = self.header("retry-after")?.trim();
        let date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
        let seconds = value.parse().ok().or_else(|| Some(date()?.as_secs_f64() - now / 1e3))?;
        Some((1e3 * f64::min(seconds, LONGEST_RETRY_AFTER_SECONDS)) as u32)
    }
}

impl Transfer {
    pub async fn once(
        &self,
        method: &'static str,
        url: &str,
        range: Option<Range<u64>>,
        limit: u64,
    ) -> std::result::Result<HttpResponse, String> {
        let mut headers = Vec::new();
        headers.extend(range.map(|range| ("range", format!("bytes={}-{}", range.start, range.end - 1))));
        headers.extend(self.token.as_ref().map(|token| ("authorization", format!("Bearer {token}"))));
        self.http.fetch(HttpRequest { method, url: url.to_owned(), headers, limit }).await
    }

    /// Waits before another try, or fails if there is none left.
    async fn pause(
        &self,
        url: &str,
        outcome: std::result::Result<HttpResponse, String>,
        delay: Option<&u32>,
    ) -> Result<()> {
        let asked = outcome.as_ref().ok().and_then(|response| response.retry_after(self.clock.now()));
        let Some(&delay) = delay else {
            let fault =
                |response: HttpResponse| response.cut.unwrap_or(format!("the server answered {}", response.status));
            return Err(failed(url, &outcome.map_or_else(|fault| fault, fault)));
        };
        self.clock.sleep(delay.max(asked.unwrap_or(0))).await;
        Ok(())
    }

    /// Waits before the second try of a request that was made with `once`.
    pub async fn wait_as_told(&self, response: &HttpResponse) {
        self.clock.sleep(response.retry_after(self.clock.now()).unwrap_or(LOOKUP_DELAYS[0])).await;
    }

    /// A small request, tried a few times.
    pub async fn look_up(
        &self,
        method: &'static str,
        url: &str,
        range: Option<Range<u64>>,
        limit: u64,
    ) -> Result<HttpResponse> {
        let mut delays = LOOKUP_DELAYS.iter();
        loop {
            match self.once(method, url, range.clone(), limit).await {
                Ok(response) if !response.may_pass() && response.cut.is_none() => return Ok(response),
                outcome => self.pause(url, outcome, delays.next()).await?,
            }
        }
    }

    /// Reads `range` of a file, or as much of it as there is, going on where a connection is cut. With `whole`,
    /// the first request names no range, which lets the server compress. `vet` sees each response before its bytes count.
    pub async fn read(
        &self,
        url: &str,
        range: Range<u64>,
        whole: bool,
        vet: impl Fn(&HttpResponse) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let (mut bytes, mut delays) = (Vec::new(), READ_DELAYS.iter());
        loop {
            let (had, start) = (bytes.len(), range.start + bytes.len() as u64);
            let asked = Some(start..range.end).filter(|_| !whole || had > 0);
            // A server that ignores the range sends the file from its start.
            let limit = range.end - range.start;
            let mut response = match self.once("GET", url, asked, limit).await {
                Ok(response) if response.status == 416 => return Ok(bytes),
                Ok(response) if !response.may_pass() => response,
                outcome => {
                    self.pause(url, outcome, delays.next()).await?;
                    continue;
                }
            };
            vet(&response)?;
            let place = response.content_range();
            match response.status {
                206 if place.is_some_and(|[first, ..]| first != Some(start)) => {
                    return Err(failed(url, "the server sent another range than was asked for"));
                }
                206 if had > 0 => bytes.append(&mut response.body),
                200 if range.start > 0 => {
                    return Err(failed(url, "the server ignores Range requests; use one that supports them"));
                }
                _ => bytes = std::mem::take(&mut response.body),
            }
            bytes.truncate(limit.try_into().unwrap_or(usize::MAX));
            // A server may send less than was asked for. Without `Content-Range`, only a further request shows the end.
            let end = range.start + bytes.len() as u64;
            let more = response.status == 206 && place.is_none_or(|[.., size]| size.is_none_or(|size| end < size));
            if end == range.end || !(more || response.cut.is_some()) {
                return Ok(bytes);
            }
            if bytes.len() > had && (response.status == 206 || had == 0) {
                delays = READ_DELAYS.iter();
            } else {
                response.cut.get_or_insert_with(|| "the server sent no data".to_owned());
                self.pause(url, Ok(response), delays.next()).await?;
            }
        }
    }
}
