//! What a platform supplies: files, a cache, HTTP, a clock, a back end and modules.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use ocellus_plan::Driver;
use serde::{Deserialize, Serialize};

use crate::{ErrorCode, Modules, Result, Visit};

/// A model's files and the services that loading them needs.
#[derive(Clone)]
pub struct Platform {
    /// Where the model's files are.
    pub source: Rc<dyn Source>,
    /// Where packed weights are kept between loads, if anywhere.
    pub store: Option<Rc<dyn Store>>,
    /// The clock.
    pub clock: Rc<dyn Clock>,
    /// What opens the device that the model runs on.
    pub driver: Rc<dyn Driver>,
    /// The code that few requests need.
    pub modules: Rc<dyn Modules>,
}

/// What tells one version of a file from another.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its size, if known.
    pub size: Option<u64>,
    /// An ETag or a time of modification, if known.
    pub version: Option<String>,
    /// The SHA-256 that its publisher gives, in lower-case hexadecimal. A load checks it.
    pub sha256: Option<String>,
    /// The same for git's SHA-1, which the hub gives for small files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git_sha1: Option<String>,
    /// When the file system last saw it change, which a program cannot set as it can the time of modification.
    #[serde(skip)]
    pub touched: Option<String>,
}

impl FileInfo {
    /// A file of this size and version.
    pub fn new(size: Option<u64>, version: Option<String>) -> Self {
        Self { size, version, ..Self::default() }
    }

    /// Whether a time of modification, counted from 1970, can tell versions apart. Reproducible builds give all files
    /// one early date.
    pub fn is_real_date(date: Duration) -> bool {
        date > Duration::from_secs(20 * 365 * 24 * 3600)
    }
}

/// The GGUF files that a model's name asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// A file's name, or the type that it ends in, such as `Q4_K_M`.
    pub model: Option<String>,
    /// The name of an mmproj file.
    pub projector: Option<String>,
}

/// The files of one model.
#[async_trait(?Send)]
pub trait Source {
    /// The model's name in the cache and in errors.
    fn name(&self) -> &str;

    /// The model's name in answers, which go to people who need not know where its files are.
    fn title(&self) -> &str {
        self.name()
    }

    /// Whether reading the files is as quick as reading the cache.
    fn is_local(&self) -> bool;

    /// Which of its files were asked for.
    fn choice(&self) -> Choice {
        Choice::default()
    }

    /// Hears of a new try at reading the model. A source that wraps others passes it on.
    fn begin(&self, _visit: &Visit) {}

    /// A copy of the model that other software keeps on this machine, to use when this source fails.
    fn spare(&self) -> Option<Rc<dyn Source>> {
        None
    }

    /// The files of the model that an adapter in this source was trained on, by the name that the adapter gives.
    fn base(&self, name: &str, _revision: Option<&str>) -> Result<Rc<dyn Source>> {
        Err(ErrorCode::NotFound.with(format!("there is no way to look up {name:.200?}")))
    }

    /// The names of its files, if it can tell them.
    async fn list(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Looks a file up. `None` means that there is no such file.
    async fn info(&self, file: &str) -> Result<Option<FileInfo>>;

    /// Reads a range, or as much of it as the file has.
    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>>;

    /// Reads a whole file, but may stop once it has more than `limit` bytes.
    async fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>> {
        self.read_range(file, 0..limit.saturating_add(1)).await
    }
}

/// Persistent storage. A key is a path of ASCII letters, digits and `/`. Errors are messages.
#[async_trait(?Send)]
pub trait Store {
    /// The value under `key`, if it is there and can be read.
    async fn get(&self, key: &str) -> Option<Vec<u8>>;

    /// Stores a value, whole or not at all.
    async fn put(&self, key: &str, value: &[u8]) -> std::result::Result<(), String>;

    /// The key and size of each value under `folder`, a path that ends in `/`.
    async fn list(&self, folder: &str) -> std::result::Result<Vec<(String, u64)>, String>;

    /// Removes each value under `folder`.
    async fn remove(&self, folder: &str) -> std::result::Result<(), String>;
}

/// Time.
#[async_trait(?Send)]
pub trait Clock {
    /// Milliseconds since 1970. It does not go backwards.
    fn now(&self) -> f64;

    /// Waits.
    async fn sleep(&self, milliseconds: u32);
}

/// An HTTP client that follows redirects, and sends `Authorization` to no other host than the first.
#[async_trait(?Send)]
pub trait Http {
    /// Makes a request. An error says why no response came.
    async fn fetch(&self, request: HttpRequest) -> std::result::Result<HttpResponse, String>;
}

/// A request without a body.
#[derive(Clone, Debug)]
pub struct HttpRequest {
    /// `GET` or `HEAD`.
    pub method: &'static str,
    /// The address.
    pub url: String,
    /// Names and values.
    pub headers: Vec<(&'static str, String)>,
    /// The client stops reading the body once it has more bytes than this.
    pub limit: u64,
    /// Milliseconds after which a silent server is given up, if that is sooner than usual.
    pub patience: Option<u32>,
}

/// A response.
#[derive(Clone, Debug)]
pub struct HttpResponse {
    /// Its status.
    pub status: u16,
    /// Where redirects led, if there were any.
    pub redirected_to: Option<String>,
    /// Lower-case names, and values.
    pub headers: Vec<(String, String)>,
    /// Its body, up to a little past the request's limit.
    pub body: Vec<u8>,
    /// Why the body ended early, if it did.
    pub cut: Option<String>,
}
