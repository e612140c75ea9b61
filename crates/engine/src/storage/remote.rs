//! A model on the Hugging Face hub or under a base URL.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::SystemTime;

use async_trait::async_trait;

use super::address::{Address, without_secrets};
use super::hub::{self, Pin};
use super::signed::{Route, Routes};
use super::transfer::{Transfer, failed};
use crate::{Choice, Clock, Error, ErrorCode, FileInfo, Http, HttpResponse, Hub, Result, Source, Visit};

const HTML: &str = "the server answers with an HTML page; check the address, and whether the network wants a login";

/// How often a range is tried at a signed address, each time a newer one, before the file's own is used.
const SIGNED_TRIES: usize = 3;
/// Any failure at an address older than this may mean that it has expired, since CORS can hide the refusal.
const FRESH_MS: f64 = 60_000.0;

/// The files under a URL. It serves one load, since it keeps to the revision that it first finds.
pub struct Remote {
    name: String,
    place: Place,
    /// A GGUF file's name or type.
    wanted: Option<String>,
    hub: Hub,
    transfer: Transfer,
    pin: OnceCell<Pin>,
    routes: Routes,
    /// What the headers said of each file when it was looked up.
    seen: RefCell<HashMap<String, FileInfo>>,
}

enum Place {
    /// The folder, and what follows the names of its files.
    Url {
        base: String,
        query: String,
    },
    Hub {
        url: String,
        id: String,
        revision: String,
    },
}

/// Whether `name` is safe as one segment of a path or a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub(crate) fn changed(file: &str) -> Error {
    ErrorCode::DownloadFailed
        .with(format!("{} changed while it was being read; load the model again", without_secrets(file)))
}

/// What a response's headers say of the whole file.
fn describe(response: &HttpResponse) -> FileInfo {
    let size = match response.status {
        206 => response.content_range().and_then(|[.., size]| size),
        _ if response.header("content-encoding").is_some() => None,
        _ => response.header("content-length").and_then(|length| length.parse().ok()).filter(|&size| size > 0),
    };
    // Servers that compress mark the tag as weak, or append the encoding to it.
    let tag = |name| {
        let tag = response.header(name)?.trim_start_matches("W/").trim_matches('"');
        Some(["-gzip", "-br", "-zstd", "-df"].iter().find_map(|encoding| tag.strip_suffix(encoding)).unwrap_or(tag))
    };
    let date = response.header("last-modified");
    let age = date.and_then(|date| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok());
    // Servers make their tags from the date, so those say no more than it does.
    let version = tag("etag").or(date).filter(|_| age.is_none_or(FileInfo::is_real_date)).map(str::to_owned);
    let linked = tag("x-linked-etag");
    let git_sha1 = hub::hash(linked.or(response.header("x-repo-commit").and(tag("etag"))), 40);
    FileInfo { size, version, sha256: hub::hash(linked, 64), git_sha1, touched: None }
}

fn http_address(url: &str) -> Option<Address<'_>> {
    Address::parse(url).filter(|_| url.starts_with("http://") || url.starts_with("https://"))
}

/// The id, the revision and the GGUF file or type in `owner/name[@revision][:TYPE]`.
fn split_id(model: &str) -> Result<(&str, &str, Option<&str>)> {
    let (id, wanted) = model.split_once(':').map_or((model, None), |(id, wanted)| (id, Some(wanted)));
    let (id, revision) = id.split_once('@').unwrap_or((id, "main"));
    let more = wanted.into_iter().flat_map(|wanted| wanted.split('/'));
    if id.split('/').count() == 2 && id.split('/').chain(revision.split('/')).chain(more).all(is_plain_name) {
        return Ok((id, revision, wanted));
    }
    let folder = if cfg!(target_arch = "wasm32") { "" } else { "an existing folder, " };
    let shown = without_secrets(model);
    Err(ErrorCode::NotFound
        .with(format!("{shown:?} is not {folder}an http(s) URL or a Hugging Face id such as owner/name")))
}

impl Remote {
    /// Reads `model` as a base URL, or as a hub id: `owner/name[@revision][:TYPE]`. A URL may be that of a GGUF file.
    pub fn new(model: &str, hub: Hub, http: Rc<dyn Http>, clock: Rc<dyn Clock>) -> Result<Self> {
        let (place, wanted, transfer) = match http_address(model) {
            Some(address) => {
                let (folder, file) = match address.path.rsplit_once('/').filter(|(_, file)| file.ends_with(".gguf")) {
                    Some((folder, file)) => (folder, Some(file.to_owned())),
                    None => (address.path.trim_end_matches('/'), None),
                };
                let place = Place::Url { base: format!("{}{folder}", address.origin), query: address.query.to_owned() };
                (place, file, Transfer::new(http, clock, &address, None))
            }
            None => {
                let (id, revision, wanted) = split_id(model)?;
                let no_url = || ErrorCode::InvalidRequest.with("the hub's address must start with https:// or http://");
                let address =
                    http_address(hub.url.as_deref().unwrap_or("https://huggingface.co")).ok_or_else(no_url)?;
                let token = hub.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
                if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
                    return Err(ErrorCode::InvalidRequest.with("the access token has a character that no token has"));
                }
                let url = format!("{}{}", address.origin, address.path.trim_end_matches('/'));
                let place = Place::Hub { url, id: id.to_owned(), revision: revision.replace('/', "%2F") };
                (place, wanted.map(str::to_owned), Transfer::new(http, clock, &address, token))
            }
        };
        let (pin, routes, seen) = Default::default();
        Ok(Self { name: Self::cache_name(model), place, wanted, hub, transfer, pin, routes, seen })
    }

    /// The name that a URL or a hub id has in answers and in the cache. It has no password and no query.
    pub fn cache_name(model: &str) -> String {
        let name = without_secrets(model);
        name.strip_suffix("@main").unwrap_or(&name).trim_end_matches('/').to_owned()
    }

    /// The hub id of an adapter's base model. An adapter from elsewhere must not lead to any address that it likes.
    pub fn base_id(name: &str, revision: Option<&str>) -> Result<String> {
        let id = revision.map_or_else(|| name.to_owned(), |revision| format!("{name}@{revision}"));
        match split_id(&id) {
            Ok((_, _, None)) => Ok(id),
            _ => Err(ErrorCode::NotFound.with(format!("{:.200?} is not a Hugging Face id", without_secrets(name)))),
        }
    }

    /// For a model on the hub, its id and the revision that was asked for.
    pub fn revision(&self) -> Option<(&str, String)> {
        let Place::Hub { id, revision, .. } = &self.place else { return None };
        Some((id, revision.replace("%2F", "/")))
    }

    /// For a model on the hub, its id and the commit that is being read, once that is known.
    pub fn commit(&self) -> Option<(&str, &str)> {
        let Place::Hub { id, .. } = &self.place else { return None };
        Some((id, self.pin.get()?.commit.as_deref()?))
    }

    /// What is known of a file that has been looked up.
    pub fn known(&self, file: &str) -> Option<FileInfo> {
        match self.pin.get().and_then(|pin| pin.files.as_ref()) {
            Some(files) => files.get(file).cloned(),
            None => self
                .seen
                .borrow()
                .get(file)
                .cloned()
                .map(|info| FileInfo { version: info.sha256.clone().or(info.version), ..info }),
        }
    }

    fn url(&self, file: &str) -> String {
        match &self.place {
            Place::Url { base, query } => format!("{base}/{file}{query}"),
            Place::Hub { url, id, revision } => {
                format!("{url}/{id}/resolve/{}/{file}", self.commit().map_or(revision.as_str(), |(_, commit)| commit))
            }
        }
    }

    fn refused(&self, file: &str, status: u16) -> Error {
        let (name, url, on_hub) =
            (&self.name, without_secrets(&self.url(file)), matches!(self.place, Place::Hub { .. }));
        let token = if cfg!(target_arch = "wasm32") { "the `token` option" } else { "HF_TOKEN" };
        ErrorCode::AccessDenied.with(match status {
            401 if on_hub && self.transfer.had_token() => {
                format!("the hub does not accept the access token (401). Set {token} to a valid one that may read {name}")
            }
            401 if on_hub => format!(
                "the hub has no public model {name} (401). Check the spelling; for a gated or private model, set {token} to a valid access token"
            ),
            403 if on_hub => {
                format!("the hub refuses access to {name} (403). Accept its terms on its page, and set {token} to your access token")
            }
            401 | 403 => format!("the server refuses access to {url} ({status}); a missing file must be a 404"),
            _ => return failed(&url, &format!("the server answered {status}")),
        })
    }

    async fn ask_hub(&self) -> Result<()> {
        if let (Place::Hub { url, id, revision }, None) = (&self.place, self.pin.get()) {
            let pin =
                hub::pin(&self.transfer, &format!("{url}/api/models/{id}"), revision, self.wanted.is_some()).await?;
            if pin.commit.is_some() {
                _ = self.pin.set(pin);
            }
        }
        Ok(())
    }

    async fn head(&self, file: &str) -> Result<HttpResponse> {
        let url = self.url(file);
        match self.transfer.look_up("HEAD", &url, None, 0).await? {
            // Some servers lack HEAD, and a signed address behind a redirect may be good for GET only.
            response if matches!(response.status, 403 | 405 | 501) => {
                self.transfer.look_up("GET", &url, Some(0..1), 1).await
            }
            response => Ok(response),
        }
    }

    fn route_in(&self, response: &HttpResponse) -> Route {
        response
            .redirected_to
            .clone()
            .map_or(Route::Direct, |url| Route::Signed { url, given: self.transfer.clock.now() })
    }

    async fn resolve(&self, file: &str) -> Result<Route> {
        let response = self.head(file).await?;
        // After a refusal, reading the file at its own address shows whether that lasts.
        Ok(if matches!(response.status, 200 | 206) { self.route_in(&response) } else { Route::Direct })
    }

    async fn get(&self, file: &str, route: &Route, range: Range<u64>, whole: bool) -> Result<Vec<u8>> {
        let url = match route {
            Route::Direct => self.url(file),
            Route::Signed { url, .. } => url.clone(),
        };
        let vet = |response: &HttpResponse| {
            match response.status {
                200 | 206 => {}
                _ if *route != Route::Direct => return Err(ErrorCode::AccessDenied.with("the address has expired")),
                status => return Err(self.refused(file, status)),
            }
            if response.is_html() {
                return Err(failed(&url, HTML));
            }
            let (now, seen) = (describe(response), self.seen.borrow());
            let Some(before) = seen.get(file) else { return Ok(()) };
            // CORS may hide that a whole file's length is that of its compressed form.
            let resized = response.status == 206 && !whole && now.size.zip(before.size).is_some_and(|(a, b)| a != b);
            let replaced = now.version.as_ref().zip(before.version.as_ref()).is_some_and(|(a, b)| a != b);
            if resized || replaced { Err(changed(&url)) } else { Ok(()) }
        };
        self.transfer.read(&url, range, whole, vet).await
    }
}

#[async_trait(?Send)]
impl Source for Remote {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_local(&self) -> bool {
        false
    }

    fn choice(&self) -> Choice {
        Choice { model: self.wanted.clone(), projector: None }
    }

    fn begin(&self, visit: &Visit) {
        self.transfer.visit.replace(visit.clone());
    }

    fn base(&self, name: &str, revision: Option<&str>) -> Result<Rc<dyn Source>> {
        let (http, clock) = (Rc::clone(&self.transfer.http), Rc::clone(&self.transfer.clock));
        Ok(Rc::new(Self::new(&Self::base_id(name, revision)?, self.hub.clone(), http, clock)?))
    }

    async fn list(&self) -> Result<Vec<String>> {
        self.ask_hub().await?;
        if self.pin.get().is_none() && matches!(self.place, Place::Hub { .. }) {
            // The API gave no list. A request for any file tells whether the hub is away, or refuses.
            self.info("config.json").await?;
        }
        Ok(self.pin.get().map(|pin| pin.names.clone()).unwrap_or_default())
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        self.ask_hub().await?;
        if self.pin.get().is_some_and(|pin| pin.files.is_some()) {
            return Ok(self.known(file));
        }
        let response = self.head(file).await?;
        match response.status {
            404 | 410 => return Ok(None),
            // Hosts of single-page apps answer with their page for every file that they lack.
            _ if response.is_html() && !self.seen.borrow().is_empty() => return Ok(None),
            _ if response.is_html() => return Err(failed(&self.url(file), HTML)),
            200 | 206 => {}
            status => return Err(self.refused(file, status)),
        }
        self.pin.get_or_init(|| Pin { commit: hub::hash(response.header("x-repo-commit"), 40), ..Pin::default() });
        self.seen.borrow_mut().insert(file.to_owned(), describe(&response));
        self.routes.set(file, self.route_in(&response)).await;
        Ok(self.known(file))
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let mut failed = None;
        for _ in 0..SIGNED_TRIES {
            let route = self.routes.get(file, failed.as_ref(), self.resolve(file)).await?;
            let Route::Signed { given, .. } = route else { break };
            match self.get(file, &route, range.clone(), false).await {
                Err(error) if error.code == ErrorCode::AccessDenied || self.transfer.clock.now() > given + FRESH_MS => {
                    failed = Some(route)
                }
                outcome => return outcome,
            }
        }
        self.routes.set(file, Route::Direct).await;
        self.get(file, &Route::Direct, range, false).await
    }

    async fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>> {
        self.get(file, &Route::Direct, 0..limit.saturating_add(1), true).await
    }
}
