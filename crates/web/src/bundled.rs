//! A model under an extension's or an app shell's own URL scheme.
//!
//! Such a scheme may know no ranges, no `HEAD` and no 404. So each file is fetched as a `Blob`, which the browser
//! keeps outside the engine's memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;
use gloo::net::http::Request;
use ocellus_engine::{Choice, ErrorCode, FileInfo, Hub, Remote, Result, Source};
use wasm_bindgen::JsCast;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Blob, Response};

use crate::network;
use crate::picked::read_blob;

pub struct Bundled {
    name: String,
    folder: String,
    /// Empty, or from the `?` on.
    query: String,
    gguf: Option<String>,
    /// The files that have been asked for, and whether they are there.
    files: RefCell<HashMap<String, Option<Blob>>>,
    /// Where an adapter's base model is looked up.
    hub: Hub,
}

impl Bundled {
    pub fn new(url: &str, hub: Hub) -> Self {
        let name = Remote::cache_name(url);
        let (folder, gguf) = match name.rsplit_once('/').filter(|(_, file)| file.ends_with(".gguf")) {
            Some((folder, file)) => (folder.to_owned(), Some(file.to_owned())),
            None => (name.clone(), None),
        };
        let query = url.find('?').map_or("", |start| &url[start..]).to_owned();
        Self { name, folder, query, gguf, files: RefCell::default(), hub }
    }

    async fn fetch(&self, file: &str) -> Result<Option<Blob>> {
        // An extension fails the request for a file that it lacks, and an app shell may answer with its start page.
        let Ok(response) = Request::get(&format!("{}/{file}{}", self.folder, self.query)).send().await else {
            return Ok(None);
        };
        let is_page = response.headers().get("content-type").is_some_and(|kind| kind.starts_with("text/html"));
        let failed =
            |why: &str| ErrorCode::DownloadFailed.with(format!("{}/{file} cannot be read: {why}", self.folder));
        match response.status() {
            404 => return Ok(None),
            // Some web views give their own files no status.
            0 | 200 if is_page => return Ok(None),
            0 | 200 => {}
            status => return Err(failed(&format!("its status is {status}"))),
        }
        let blob = async { JsFuture::from(Response::from(response).blob()?).await };
        blob.await.map(|blob| Some(blob.unchecked_into())).map_err(|_| failed("it was cut, or the disk is full"))
    }

    async fn file(&self, name: &str) -> Result<Option<Blob>> {
        if !self.files.borrow().contains_key(name) {
            let blob = self.fetch(name).await?;
            self.files.borrow_mut().insert(name.to_owned(), blob);
        }
        Ok(self.files.borrow()[name].clone())
    }
}

#[async_trait(?Send)]
impl Source for Bundled {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_local(&self) -> bool {
        true
    }

    fn choice(&self) -> Choice {
        Choice { model: self.gguf.clone(), projector: None }
    }

    fn base(&self, name: &str, revision: Option<&str>) -> Result<Rc<dyn Source>> {
        network::remote(&Remote::base_id(name, revision)?, &self.hub)
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        Ok(self.file(file).await?.map(|blob| FileInfo::new(Some(blob.size() as u64), None)))
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let unreadable = || ErrorCode::Io.with(format!("{}/{file} cannot be read", self.folder));
        read_blob(&self.file(file).await?.ok_or_else(unreadable)?, range).await.ok_or_else(unreadable)
    }
}
