//! A model in files that the user picked.

use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;
use js_sys::{Map, Uint8Array};
use ocellus_engine::{ErrorCode, FileInfo, Hub, Remote, Result, Source};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Blob, File};

use crate::network;

#[wasm_bindgen]
extern "C" {
    pub type PickedFiles;

    #[wasm_bindgen(method, getter)]
    fn name(this: &PickedFiles) -> String;

    #[wasm_bindgen(method, getter)]
    fn files(this: &PickedFiles) -> Map;
}

pub struct Picked {
    name: String,
    files: Map,
    /// Where an adapter's base model is looked up.
    hub: Hub,
}

impl Picked {
    pub fn new(picked: &PickedFiles, hub: Hub) -> Self {
        Self { name: picked.name(), files: picked.files(), hub }
    }

    fn file(&self, name: &str) -> Option<File> {
        self.files.get(&name.into()).dyn_into().ok()
    }
}

#[async_trait(?Send)]
impl Source for Picked {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_local(&self) -> bool {
        true
    }

    fn base(&self, name: &str, revision: Option<&str>) -> Result<Rc<dyn Source>> {
        network::remote(&Remote::base_id(name, revision)?, &self.hub)
    }

    async fn list(&self) -> Result<Vec<String>> {
        Ok(self.files.keys().into_iter().filter_map(|name| name.ok()?.as_string()).collect())
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        Ok(self.file(file).map(|file| FileInfo::new(Some(file.size() as u64), Some(file.last_modified().to_string()))))
    }

    async fn read_range(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let unreadable =
            || ErrorCode::Io.with(format!("{name} cannot be read; if it has changed or moved, pick it again"));
        read_blob(&self.file(name).ok_or_else(unreadable)?.into(), range).await.ok_or_else(unreadable)
    }
}

pub async fn read_blob(blob: &Blob, range: Range<u64>) -> Option<Vec<u8>> {
    let part = blob.slice_with_f64_and_f64(range.start as f64, range.end as f64).ok()?;
    Some(Uint8Array::new(&JsFuture::from(part.array_buffer()).await.ok()?).to_vec())
}
