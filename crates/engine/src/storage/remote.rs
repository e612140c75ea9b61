//! A model on the Hugging Face hub or under a base URL.

use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;

use crate::{Clock, Error, ErrorCode, FileInfo, Http, HttpRequest, HttpResponse, Result, Source};

/// Where hub ids are looked up.
#[derive(Clone, Default)]
pub struct Hub {
    /// Its address, if it is not `https://huggingface.co`.
    pub url: Option<String>,
    /// An access token. It is sent to the hub alone.
    pub token: Option<String>,
}

/// The files under a URL.
pub struct Remote {
    name: String,
    /// Ends in `/`.
    base: String,
    on_hub: bool,
    token: Option<String>,
    http: Rc<dyn Http>,
    clock: Rc<dyn Clock>,
}

/// Milliseconds to wait before each further try. A look-up gives up early, as the cache may answer it.
const READ_DELAYS: &[u32] = &[250, 1000, 3000, 8000];
const LOOKUP_DELAYS: &[u32] = &[250, 750];
const LONGEST_RETRY_AFTER_SECONDS: u32 = 60;

impl HttpResponse {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The first byte, last byte and file size that `Content-Range` gives. CORS may hide it.
    fn content_range(&self) -> Option<[Option<u64>; 3]> {
        let mut numbers = self.header("content-range")?.strip_prefix("bytes ")?.split(['-', '/']);
        Some([(); 3].map(|()| numbers.next()?.parse().ok()))
    }
}

impl Remote {
    /// Reads `model` as a base URL, or as a hub id: `owner/name` or `owner/name@revision`.
    pub fn new(model: &str, hub: Hub, http: Rc<dyn Http>, clock: Rc<dyn Clock>) -> Result<Self> {
        let name = Self::cache_name(model).to_owned();
        if model.starts_with("http://") || model.starts_with("https://") {
            return Ok(Self { base: format!("{name}/"), name, on_hub: false, token: None, http, clock });
        }
        let (id, revision) = model.split_once('@').unwrap_or((model, "main"));
        if !(id.split('/').count() == 2 && id.split('/').chain(revision.split('/')).all(is_plain_name)) {
            let folder = if cfg!(target_arch = "wasm32") { "" } else { "an existing folder, " };
            let message = format!("{model:?} is not {folder}an http(s) URL or a Hugging Face id such as owner/name");
            return Err(ErrorCode::NotFound.with(message));
        }
        let url = hub.url.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/');
        let base = format!("{url}/{id}/resolve/{}/", revision.replace('/', "%2F"));
        Ok(Self { name, base, on_hub: true, token: hub.token.filter(|token| !token.is_empty()), http, clock })
    }

    /// The name that a URL or a hub id has in the cache.
    pub fn cache_name(model: &str) -> &str {
        model.strip_suffix("@main").unwrap_or(model).trim_end_matches('/')
    }

    /// Makes a request, again after each delay while the failure may pass.
    async fn request(
        &self,
        method: &'static str,
        file: &str,
        range: Option<&Range<u64>>,
        limit: u64,
        delays: &[u32],
    ) -> Result<HttpResponse> {
        let mut headers = Vec::new();
        headers.extend(range.map(|range| ("range", format!("bytes={}-{}", range.start, range.end - 1))));
        headers.extend(self.token.as_ref().map(|token| ("authorization", format!("Bearer {token}"))));
        let request = HttpRequest { method, url: format!("{}{file}", self.base), headers, limit };
        let mut delays = delays.iter();
        loop {
            let (fault, seconds) = match self.http.fetch(request.clone()).await {
                Ok(response) if matches!(response.status, 408 | 429 | 500 | 502..) => {
                    let seconds = response.header("retry-after").and_then(|value| value.parse::<u32>().ok());
                    (format!("the server answered {}", response.status), seconds.unwrap_or(0))
                }
                Ok(response) => return Ok(response),
                Err(fault) => (fault, 0),
            };
            let Some(&delay) = delays.next() else { return Err(self.failed(file, &fault)) };
            self.clock.sleep(delay.max(1000 * seconds.min(LONGEST_RETRY_AFTER_SECONDS))).await;
        }
    }

    fn failed(&self, file: &str, fault: &str) -> Error {
        ErrorCode::DownloadFailed.with(format!("{}{file} could not be fetched: {fault}", self.base))
    }

    fn refused(&self, file: &str, status: u16) -> Error {
        let name = &self.name;
        let token = if cfg!(target_arch = "wasm32") { "the `token` option" } else { "HF_TOKEN" };
        ErrorCode::AccessDenied.with(match status {
            401 if self.on_hub => format!(
                "the hub has no public model {name} (401). Check the spelling; for a gated or private model, set {token} to a valid access token"
            ),
            403 if self.on_hub => {
                format!("the hub refuses access to {name} (403). Accept its terms on its page, and set {token} to your access token")
            }
            401 | 403 => format!("the server refuses access to {}{file} ({status}); a missing file must be a 404", self.base),
            _ => return self.failed(file, &format!("the server answered {status}")),
        })
    }
}

/// Whether `name` is safe as one segment of a path or a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

#[async_trait(?Send)]
impl Source for Remote {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_local(&self) -> bool {
        false
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        let mut response = self.request("HEAD", file, None, 0, LOOKUP_DELAYS).await?;
        // Some servers lack HEAD, and a signed address behind a redirect may be good for GET only.
        if matches!(response.status, 403 | 405 | 501) {
            response = self.request("GET", file, Some(&(0..1)), 1, LOOKUP_DELAYS).await?;
        }
        let size = match response.status {
            404 | 410 => return Ok(None),
            // Hosts of single-page apps answer with their page for every file that they lack.
            200 if response.header("content-type").is_some_and(|kind| kind.starts_with("text/html")) => {
                return Ok(None);
            }
            200 if response.header("content-encoding").is_some() => None,
            200 => response.header("content-length").and_then(|length| length.parse().ok()).filter(|&size| size > 0),
            206 => response.content_range().and_then(|[_, _, size]| size),
            status => return Err(self.refused(file, status)),
        };
        let version = response.header("etag").or(response.header("last-modified")).map(str::to_owned);
        Ok(Some(FileInfo { size, version }))
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let length = range.end - range.start;
        let mut response = self.request("GET", file, Some(&range), length, READ_DELAYS).await?;
        match response.status {
            206 if response.content_range().is_some_and(|[first, ..]| first != Some(range.start)) => {
                return Err(self.failed(file, "the server sent another range than was asked for"));
            }
            206 => {}
            200 if range.start == 0 => {}
            200 => return Err(self.failed(file, "the server ignores Range requests; use one that supports them")),
            416 => return Ok(Vec::new()),
            status => return Err(self.refused(file, status)),
        }
        response.body.truncate(length as usize);
        Ok(response.body)
    }

    async fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>> {
        let response = self.request("GET", file, None, limit, READ_DELAYS).await?;
        if response.status == 200 { Ok(response.body) } else { Err(self.refused(file, response.status)) }
    }
}
