//! Models in folders, and the cache on disk. Node.js and Bun have them, through the package's `node/` folder.

use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;
use js_sys::{Array, Promise, Uint8Array};
use ocellus_engine::{Choice, Error, ErrorCode, FileInfo, Hub, Remote, Source, Store};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::network;

// The package's `disk.ts` describes each of these.
#[wasm_bindgen(raw_module = "../disk.js")]
extern "C" {
    pub type Disk;

    /// `None` in a browser.
    pub fn disk() -> Option<Disk>;

    #[wasm_bindgen(method, catch, js_name = openFolder)]
    fn open_folder(this: &Disk, path: &str) -> Result<Option<FolderObject>, JsValue>;

    #[wasm_bindgen(method, getter)]
    pub fn store(this: &Disk) -> DiskStore;

    pub type DiskStore;

    #[wasm_bindgen(method, js_name = get)]
    fn get_value(this: &DiskStore, key: &str) -> Promise;

    #[wasm_bindgen(method, js_name = put)]
    fn put_value(this: &DiskStore, key: &str, value: Uint8Array) -> Promise;

    #[wasm_bindgen(method, js_name = list)]
    fn list_values(this: &DiskStore, folder: &str) -> Promise;

    #[wasm_bindgen(method, js_name = remove)]
    fn remove_values(this: &DiskStore, folder: &str) -> Promise;

    type FolderObject;

    #[wasm_bindgen(method, getter)]
    fn name(this: &FolderObject) -> String;

    #[wasm_bindgen(method, getter)]
    fn title(this: &FolderObject) -> String;

    #[wasm_bindgen(method, getter)]
    fn gguf(this: &FolderObject) -> Option<String>;

    #[wasm_bindgen(method, catch)]
    fn base(this: &FolderObject, name: &str) -> Result<Option<FolderObject>, JsValue>;

    #[wasm_bindgen(method)]
    fn list(this: &FolderObject) -> Vec<String>;

    #[wasm_bindgen(method, catch)]
    fn describe(this: &FolderObject, file: &str) -> Result<Option<Description>, JsValue>;

    #[wasm_bindgen(method)]
    fn read(this: &FolderObject, file: &str, start: f64, end: f64) -> Promise;

    type Description;

    #[wasm_bindgen(method, getter)]
    fn size(this: &Description) -> f64;

    #[wasm_bindgen(method, getter)]
    fn modified(this: &Description) -> String;

    #[wasm_bindgen(method, getter)]
    fn touched(this: &Description) -> String;

    /// An `OcellusError`, or an error of the file system.
    type Thrown;

    #[wasm_bindgen(method, getter)]
    fn code(this: &Thrown) -> JsValue;

    #[wasm_bindgen(method, getter)]
    fn message(this: &Thrown) -> String;
}

fn message_of(thrown: JsValue) -> String {
    thrown.unchecked_into::<Thrown>().message()
}

fn error_of(thrown: JsValue) -> Error {
    let is_not_found = thrown.unchecked_ref::<Thrown>().code() == ErrorCode::NotFound.name();
    if is_not_found { ErrorCode::NotFound } else { ErrorCode::Io }.with(message_of(thrown))
}

/// The model at `path`, if there is a disk and it has something there.
pub fn folder(path: &str, hub: &Hub) -> Result<Option<Rc<dyn Source>>, Error> {
    let Some(disk) = disk() else { return Ok(None) };
    Ok(disk.open_folder(path).map_err(error_of)?.map(|object| Folder::source(object, hub)))
}

struct Folder {
    object: FolderObject,
    name: String,
    title: String,
    /// Where an adapter's base model is looked up.
    hub: Hub,
}

impl Folder {
    fn source(object: FolderObject, hub: &Hub) -> Rc<dyn Source> {
        Rc::new(Self { name: object.name(), title: object.title(), object, hub: hub.clone() })
    }
}

#[async_trait(?Send)]
impl Source for Folder {
    fn name(&self) -> &str {
        &self.name
    }

    fn title(&self) -> &str {
        &self.title
    }

    fn is_local(&self) -> bool {
        true
    }

    fn choice(&self) -> Choice {
        Choice { model: self.object.gguf(), projector: None }
    }

    fn base(&self, name: &str, revision: Option<&str>) -> Result<Rc<dyn Source>, Error> {
        match self.object.base(name).map_err(error_of)? {
            Some(object) => Ok(Self::source(object, &self.hub)),
            None => network::remote(&Remote::base_id(name, revision)?, &self.hub),
        }
    }

    async fn list(&self) -> Result<Vec<String>, Error> {
        Ok(self.object.list())
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>, Error> {
        let Some(description) = self.object.describe(file).map_err(error_of)? else { return Ok(None) };
        let is_real = |nanoseconds: &String| {
            nanoseconds.parse().is_ok_and(|count| FileInfo::is_real_date(std::time::Duration::from_nanos(count)))
        };
        let mut info = FileInfo::new(Some(description.size() as u64), Some(description.modified()).filter(is_real));
        info.touched = Some(description.touched());
        Ok(Some(info))
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let bytes = JsFuture::from(self.object.read(file, range.start as f64, range.end as f64)).await;
        Ok(bytes.map_err(error_of)?.unchecked_into::<Uint8Array>().to_vec())
    }
}

#[async_trait(?Send)]
impl Store for DiskStore {
    async fn get(&self, key: &str) -> Option<Vec<u8>> {
        Some(JsFuture::from(self.get_value(key)).await.ok()?.unchecked_into::<Uint8Array>().to_vec())
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<(), String> {
        JsFuture::from(self.put_value(key, value.into())).await.map(drop).map_err(message_of)
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, String> {
        let entries: Array = JsFuture::from(self.list_values(folder)).await.map_err(message_of)?.unchecked_into();
        let read = |entry: Array| Some((entry.get(0).as_string()?, entry.get(1).as_f64()? as u64));
        Ok(entries.iter().filter_map(|entry| read(entry.unchecked_into())).collect())
    }

    async fn remove(&self, folder: &str) -> Result<(), String> {
        JsFuture::from(self.remove_values(folder)).await.map(drop).map_err(message_of)
    }
}
