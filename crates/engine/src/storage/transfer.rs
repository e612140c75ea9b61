//! HTTP requests that outlast a host's bad moments.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::SystemTime;

use futures_util::future::{Either, select};

use super::address::{Address, without_secrets};
use crate::{Clock, Error, ErrorCode, Http, HttpRequest, HttpResponse, Result, Visit};

/// Milliseconds to wait before each further try.
const READ_DELAYS: &[u32] = &[250, 1000, 3000, 8000];
const LOOKUP_DELAYS: &[u32] = &[250, 750, 1000];
/// The longest that a request waits as a host tells it to. The hub's rate limits are counted over five minutes.
const LONGEST_WAIT_MS: u32 = 330_000;
/// In a hurried visit, how long a host may be silent in one request.
const HURRIED_SILENCE_MS: u32 = 4000;
/// The time of a request that brings fewer bytes than this was spent waiting, not downloading.
const LEAST_DOWNLOAD: usize = 256 << 10;
const TOO_SLOW: &str = "the server takes too long";

/// A response, or why none came.
type Outcome = std::result::Result<HttpResponse, String>;

pub(super) struct Transfer {
    pub http: Rc<dyn Http>,
    pub clock: Rc<dyn Clock>,
    pub visit: RefCell<Visit>,
    /// The only origin that gets the token or the password.
    origin: String,
    password: Option<String>,
    token: Option<String>,
    token_is_refused: Cell<bool>,
}

/// How large a response may be.
#[derive(Clone, Copy)]
enum Size {
    Small,
    /// It may rightly take long, as long as its bytes keep coming.
    Any,
}

fn request(method: &'static str, url: &str, range: Option<Range<u64>>, limit: u64) -> HttpRequest {
    let range = range.map(|range| ("range", format!("bytes={}-{}", range.start, range.end - 1)));
    HttpRequest { method, url: url.to_owned(), headers: range.into_iter().collect(), limit, patience: None }
}

/// What is left of one request's tries.
struct Tries {
    delays: std::slice::Iter<'static, u32>,
    /// The time spent on a rate limit, which uses up no try.
    limited_ms: u32,
}

impl Tries {
    fn new(delays: &'static [u32]) -> Self {
        Self { delays: delays.iter(), limited_ms: 0 }
    }

    /// The pause at a rate limit. A page may not see for how long the host asks, and then the pauses grow.
    fn at_rate_limit(&mut self, asked: Option<u32>) -> Option<u32> {
        let delay = asked.unwrap_or(self.limited_ms.min(30_000)).max(1000);
        self.limited_ms = self.limited_ms.saturating_add(delay);
        (self.limited_ms <= LONGEST_WAIT_MS).then_some(delay)
    }
}

pub(super) fn failed(url: &str, fault: &str) -> Error {
    // A client's own message may quote the address.
    let query = Address::parse(url).map_or("", |address| address.query);
    let fault = if query.len() > 1 { fault.replace(query, "") } else { fault.to_owned() };
    ErrorCode::DownloadFailed.with(format!("{} could not be fetched: {fault}", without_secrets(url)))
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

    /// The milliseconds that the host asks to wait. The hub says so as `t` in `RateLimit`.
    fn asked_wait(&self, now: f64) -> Option<u32> {
        let limits = self.header("ratelimit").filter(|_| self.status == 429).unwrap_or_default();
        let reset = limits.split([';', ',']).find_map(|field| field.trim().strip_prefix("t=")?.parse().ok());
        let retry_after = || {
            let value = self.header("retry-after")?.trim();
            let date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok();
            value.parse().ok().or_else(|| Some(date()?.as_secs_f64() - now / 1e3))
        };
        reset.or_else(retry_after).map(|seconds: f64| (1e3 * seconds) as u32)
    }

    fn is_final(&self) -> bool {
        !self.may_pass() && self.cut.is_none()
    }
}

impl Transfer {
    pub fn new(http: Rc<dyn Http>, clock: Rc<dyn Clock>, address: &Address<'_>, token: Option<&str>) -> Self {
        let (origin, password, token) = (address.origin.clone(), address.authorization(), token.map(str::to_owned));
        Self { http, clock, visit: RefCell::default(), origin, password, token, token_is_refused: Cell::new(false) }
    }

    pub fn had_token(&self) -> bool {
        self.token.is_some()
    }

    /// One request. If the hub refuses the token, it is made again without, since public models need none.
    async fn once(&self, request: &HttpRequest, size: Size) -> Outcome {
        let is_own = Address::parse(&request.url).is_some_and(|address| address.origin == self.origin);
        loop {
            let token = self.token.as_ref().filter(|_| is_own && !self.token_is_refused.get());
            let credentials = token.map(|token| format!("Bearer {token}")).or(self.password.clone().filter(|_| is_own));
            let mut request = request.clone();
            request.headers.extend(credentials.map(|value| ("authorization", value)));
            let response = self.timed(request, size).await?;
            if response.status != 401 || token.is_none() {
                return Ok(response);
            }
            self.token_is_refused.set(true);
            let remedy =
                if cfg!(target_arch = "wasm32") { "give a valid `token`" } else { "log in again, or set HF_TOKEN" };
            self.visit.borrow().warn(format!("the hub does not accept the access token, so none is sent; {remedy}"));
        }
    }

    /// Makes a request within the time that the visit has left, and counts it against that.
    async fn timed(&self, request: HttpRequest, size: Size) -> Outcome {
        let (visit, start) = (self.visit.borrow().clone(), self.clock.now());
        let outcome = match (visit.time_left(), size) {
            (None, _) => return self.http.fetch(request).await,
            (Some(0), _) => return Err(TOO_SLOW.to_owned()),
            (Some(left), Size::Any) => {
                self.http.fetch(HttpRequest { patience: Some(left.min(HURRIED_SILENCE_MS)), ..request }).await
            }
            (Some(left), Size::Small) => match select(self.http.fetch(request), self.clock.sleep(left)).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(_) => Err(TOO_SLOW.to_owned()),
            },
        };
        if !outcome.as_ref().is_ok_and(|response| response.body.len() >= LEAST_DOWNLOAD) {
            visit.count_wait(start..self.clock.now());
        }
        outcome
    }

    /// Waits before another try, or fails if there is none left.
    async fn pause(&self, url: &str, outcome: Outcome, tries: &mut Tries) -> Result<()> {
        let (visit, start) = (self.visit.borrow().clone(), self.clock.now());
        let asked = outcome.as_ref().ok().and_then(|response| response.asked_wait(start));
        let is_limited = outcome.as_ref().is_ok_and(|response| response.status == 429);
        let delay = match is_limited {
            true => tries.at_rate_limit(asked),
            false => tries.delays.next().map(|&usual| usual.max(asked.unwrap_or(0).min(LONGEST_WAIT_MS))),
        };
        let fault = match outcome {
            Ok(_) if is_limited => "the server has had too many requests from here (429)".to_owned(),
            Ok(response) => response.cut.unwrap_or(format!("the server answered {}", response.status)),
            Err(fault) => fault,
        };
        let Some(delay) = delay.filter(|&delay| visit.time_left().is_none_or(|left| delay < left)) else {
            return Err(failed(url, &fault));
        };
        match asked {
            Some(_) if delay >= 1000 => visit.warn(format!("{fault}; waiting {} s, as it asks", delay.div_ceil(1000))),
            None if is_limited => visit.warn(format!("{fault}; waiting for up to 5 minutes")),
            _ => {}
        }
        self.clock.sleep(delay).await;
        visit.count_wait(start..self.clock.now());
        Ok(())
    }

    /// A small request, tried a few times.
    pub async fn look_up(
        &self,
        method: &'static str,
        url: &str,
        range: Option<Range<u64>>,
        limit: u64,
    ) -> Result<HttpResponse> {
        let mut tries = Tries::new(LOOKUP_DELAYS);
        loop {
            match self.once(&request(method, url, range.clone(), limit), Size::Small).await {
                Ok(response) if response.is_final() => return Ok(response),
                outcome => self.pause(url, outcome, &mut tries).await?,
            }
        }
    }

    /// The same for a GET, but `None` if its first try gets no response at all.
    pub async fn look_up_if_reachable(&self, url: &str, limit: u64) -> Result<Option<HttpResponse>> {
        match self.once(&request("GET", url, None, limit), Size::Small).await {
            Err(_) => Ok(None),
            Ok(response) if response.is_final() => Ok(Some(response)),
            outcome => {
                self.pause(url, outcome, &mut Tries::new(LOOKUP_DELAYS)).await?;
                self.look_up("GET", url, None, limit).await.map(Some)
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
        let (mut bytes, mut tries) = (Vec::new(), Tries::new(READ_DELAYS));
        loop {
            let (had, start) = (bytes.len(), range.start + bytes.len() as u64);
            let asked = Some(start..range.end).filter(|_| !whole || had > 0);
            // A server that ignores the range sends the file from its start.
            let limit = range.end - range.start;
            let mut response = match self.once(&request("GET", url, asked, limit), Size::Any).await {
                Ok(response) if response.status == 416 => return Ok(bytes),
                Ok(response) if !response.may_pass() => response,
                outcome => {
                    self.pause(url, outcome, &mut tries).await?;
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
                tries = Tries::new(READ_DELAYS);
            } else {
                response.cut.get_or_insert_with(|| "the server sent no data".to_owned());
                self.pause(url, Ok(response), &mut tries).await?;
            }
        }
    }
}
