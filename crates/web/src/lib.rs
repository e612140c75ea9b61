//! The engine's WebAssembly surface. Only the npm package calls it.
#![cfg(target_arch = "wasm32")]

mod bundled;
mod disk;
mod driver;
mod modules;
mod network;
mod picked;
mod request;
mod store;

use std::cell::OnceCell;
use std::rc::Rc;

use js_sys::{Function, Reflect};
use ocellus_engine::chat::{ChatChunk, Detail, Responses};
use ocellus_engine::{
    Cancel, Error, ErrorCode, Event, Hub, Limits, LoadOptions, ModelOptions, Platform, Remote, Source, Store,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

use modules::FetchedModules;
use network::WorkerClock;
use picked::Picked;
use request::Request;
use store::IndexedStore;

thread_local! {
    static PANIC_LISTENER: OnceCell<Function> = const { OnceCell::new() };
}

/// Has `listener(error)` called on a panic, with the error for the call that ran into it. WebAssembly cannot unwind,
/// so after that nothing in this module may be called but [`restart`].
#[wasm_bindgen(js_name = onPanic)]
pub fn on_panic(listener: Function) {
    PANIC_LISTENER.with(|slot| _ = slot.set(listener));
    std::panic::set_hook(Box::new(|panic| {
        console_error_panic_hook::hook(panic);
        let error = Failure(ocellus_engine::error_for_panic(panic.payload_as_str().unwrap_or("a panic"))).into();
        PANIC_LISTENER.with(|slot| _ = slot.get().map(|listener| listener.call1(&JsValue::NULL, &error)));
    }));
}

/// Has the next call start on a fresh instance of this module.
#[wasm_bindgen]
pub fn restart() {
    wasm_bindgen::handler::schedule_reinit();
}

/// An engine error on its way to JavaScript, where it has `code`, `status` and `message`.
pub struct Failure(Error);

impl<T: Into<Error>> From<T> for Failure {
    fn from(error: T) -> Self {
        Self(error.into())
    }
}

impl From<Failure> for JsValue {
    fn from(Failure(error): Failure) -> Self {
        let value = js_sys::Error::new(&error.message);
        _ = Reflect::set(&value, &"code".into(), &error.code.name().into());
        _ = Reflect::set(&value, &"status".into(), &error.code.status().into());
        value.into()
    }
}

fn to_js(value: &impl Serialize) -> JsValue {
    value
        .serialize(&serde_wasm_bindgen::Serializer::json_compatible().serialize_bytes_as_arrays(false))
        .unwrap_or_else(JsValue::from)
}

fn read_options<T: DeserializeOwned>(options: JsValue) -> Result<T, Error> {
    serde_wasm_bindgen::from_value(options)
        .map_err(|error| ErrorCode::InvalidRequest.with(format!("the options cannot be read: {error}")))
}

/// The files under a path, a hub id or a URL of any scheme.
fn source_of(name: &str, hub: &Hub) -> Result<Rc<dyn Source>, Error> {
    if let Some(folder) = disk::folder(name, hub)? {
        return Ok(folder);
    }
    match name.split_once("://") {
        None | Some(("http" | "https", _)) => network::remote(name, hub),
        Some(_) => Ok(Rc::new(bundled::Bundled::new(name, hub.clone()))),
    }
}

/// A model, and how to load it.
#[wasm_bindgen]
pub struct Order {
    platform: Platform,
    options: LoadOptions,
    detail: Detail,
    listener: Function,
}

#[wasm_bindgen]
impl Order {
    /// `model` is a name, or `{ name, files }` with a `Map` from a file's name to its `File`.
    pub async fn place(
        model: JsValue,
        options: JsValue,
        cancellation: &Cancellation,
        listener: Function,
    ) -> Result<Order, Failure> {
        let given: ModelOptions = read_options(options)?;
        let (mmproj, detail) = (given.mmproj.clone(), given.detail.unwrap_or_default());
        let (mut options, hub) = given.resolve()?;
        options.cancel = cancellation.0.clone();
        let source: Rc<dyn Source> = match model.as_string() {
            Some(name) => source_of(&name, &hub)?,
            None => Rc::new(Picked::new(model.unchecked_ref(), hub.clone())),
        };
        let warn =
            |error: &String| tell(&listener, "warning", &format!("the model will not be cached: {error}").into());
        let store = store().await.inspect_err(warn).ok();
        let mut platform = Platform {
            source,
            store,
            clock: Rc::new(WorkerClock::new()),
            driver: driver::driver(),
            modules: Rc::new(FetchedModules),
        };
        if let Some(file) = mmproj {
            let elsewhere = if file.contains(':') { Some(source_of(&file, &hub)?) } else { disk::folder(&file, &hub)? };
            platform = platform.with_projector(&file, elsewhere)?;
        }
        Ok(Self { platform, options, detail, listener })
    }

    /// The model's name in the cache, if its files have to be downloaded.
    #[wasm_bindgen(getter)]
    pub fn download(&self) -> Option<String> {
        let source = &self.platform.source;
        (self.platform.store.is_some() && !source.is_local()).then(|| source.name().to_owned())
    }
}

fn tell(listener: &Function, kind: &str, value: &JsValue) {
    _ = listener.call2(&JsValue::NULL, &kind.into(), value);
}

/// Calls `listener("progress", progress)` and `listener("warning", text)`.
fn forward(listener: &Function) -> impl Fn(Event) {
    /// Chunks come from the cache faster than a page could show them, and each message slows the load.
    const QUIET_MS: f64 = 50.0;
    let last = std::cell::Cell::new(0.0);
    move |event| match event {
        Event::Progress(news)
            if (1..news.total).contains(&news.cached)
                && news.cached == news.loaded
                && (js_sys::Date::now() - last.get()).abs() < QUIET_MS => {}
        Event::Progress(progress) => {
            last.set(js_sys::Date::now());
            tell(listener, "progress", &to_js(&progress));
        }
        Event::Warning(text) => tell(listener, "warning", &text.into()),
        _ => {}
    }
}

/// Stops a call.
#[wasm_bindgen]
#[derive(Default)]
pub struct Cancellation(Cancel);

#[wasm_bindgen]
impl Cancellation {
    /// One that has not been cancelled.
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the call to stop.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

/// A loaded model. `free()` destroys its buffers and its device.
#[wasm_bindgen]
pub struct Engine {
    inner: ocellus_engine::Engine,
    limits: Limits,
    detail: Detail,
    responses: Responses,
}

#[wasm_bindgen]
impl Engine {
    /// Loads a model.
    pub async fn load(order: Order) -> Result<Engine, Failure> {
        let inner = ocellus_engine::Engine::load(&order.platform, &order.options, &forward(&order.listener)).await?;
        Ok(Self { inner, limits: order.options.limits, detail: order.detail, responses: Responses::default() })
    }

    /// The model's family, context and memory.
    pub fn info(&self) -> JsValue {
        to_js(&*self.inner.info())
    }

    /// Answers a request, or streams it in `listener("chunk", chunk)` calls. Warnings go to the listener too.
    /// Calls may overlap.
    pub async fn chat(
        &self,
        request: Request,
        cancellation: &Cancellation,
        listener: Function,
    ) -> Result<JsValue, Failure> {
        let request = request.as_chat(&self.limits, self.detail)?;
        let is_stream = request.stream == Some(true);
        let on_chunk = |chunk: ChatChunk| {
            chunk.warnings.iter().for_each(|text| tell(&listener, "warning", &text.into()));
            if is_stream {
                tell(&listener, "chunk", &to_js(&chunk));
            }
        };
        Ok(match is_stream {
            true => self.inner.stream(&request, &cancellation.0, on_chunk).await.map(|_| JsValue::UNDEFINED)?,
            false => to_js(&self.inner.chat(&request, &cancellation.0, on_chunk).await?),
        })
    }

    /// The same for a request of the Responses API, whose events are the chunks. Both they and the response are JSON.
    pub async fn respond(
        &self,
        request: Request,
        cancellation: &Cancellation,
        listener: Function,
    ) -> Result<String, Failure> {
        let (request, mut responder) = request.as_response(&self.responses, &self.limits, self.detail)?;
        let on_chunk = |chunk: ChatChunk| {
            chunk.warnings.iter().for_each(|text| tell(&listener, "warning", &text.into()));
            for event in responder.push(&chunk).iter().filter(|_| request.stream == Some(true)) {
                tell(&listener, "chunk", &event.to_string().into());
            }
        };
        self.inner.stream(&request, &cancellation.0, on_chunk).await?;
        Ok(responder.into_response().to_string())
    }

    /// Answers a request for embeddings, as JSON. Warnings go to the listener too.
    pub async fn embed(
        &self,
        request: Request,
        cancellation: &Cancellation,
        listener: Function,
    ) -> Result<String, Failure> {
        let request = request.as_embedding(&self.limits)?;
        let embeddings = self.inner.embed(&request, &cancellation.0).await?;
        embeddings.warnings.iter().for_each(|text| tell(&listener, "warning", &text.into()));
        Ok(embeddings.to_json(&request).to_string())
    }

    /// Tries other kernels until `cancellation` says that a call has come.
    pub async fn tune(&self, cancellation: &Cancellation) {
        self.inner.tune(&cancellation.0).await;
    }

    /// Shows what the model is given for a request.
    pub async fn prompt(&self, request: Request, with_pngs: bool) -> Result<JsValue, Failure> {
        Ok(to_js(&self.inner.preview(&request.as_chat(&self.limits, self.detail)?, with_pngs).await?))
    }
}

/// Plans a load without fetching weights.
#[wasm_bindgen]
pub async fn inspect(order: Order) -> Result<JsValue, Failure> {
    Ok(to_js(&ocellus_engine::inspect(&order.platform, &order.options, &forward(&order.listener)).await?))
}

/// Shows what a model is given for a request, without fetching weights.
#[wasm_bindgen]
pub async fn preview(order: Order, request: Request, with_pngs: bool) -> Result<JsValue, Failure> {
    let (request, notify) = (request.as_chat(&order.options.limits, order.detail)?, forward(&order.listener));
    Ok(to_js(&ocellus_engine::preview(&order.platform, &order.options, &request, with_pngs, &notify).await?))
}

/// Loads a model and times it.
#[wasm_bindgen]
pub async fn bench(order: Order, what: JsValue) -> Result<JsValue, Failure> {
    let (what, notify) = (read_options(what)?, forward(&order.listener));
    Ok(to_js(&ocellus_engine::bench(&order.platform, &order.options, &what, &notify).await?))
}

/// Tests each kernel that a model would use.
#[wasm_bindgen(js_name = selfTest)]
pub async fn self_test(order: Order, synthetic: bool) -> Result<JsValue, Failure> {
    let notify = forward(&order.listener);
    Ok(to_js(&ocellus_engine::self_test(&order.platform, &order.options, synthetic, &notify).await?))
}

/// The cache: on the disk if there is one, and else in IndexedDB.
async fn store() -> Result<Rc<dyn Store>, String> {
    Ok(match disk::disk() {
        Some(disk) => Rc::new(disk.store()),
        None => Rc::new(IndexedStore::open().await?),
    })
}

async fn open_store() -> Result<Rc<dyn Store>, Error> {
    store().await.map_err(|error| ErrorCode::Io.with(format!("the model cache cannot be opened: {error}")))
}

/// The models in the cache.
#[wasm_bindgen(js_name = listCache)]
pub async fn list_cache() -> Result<JsValue, Failure> {
    Ok(to_js(&ocellus_engine::cached_models(&*open_store().await?).await?))
}

/// Removes a model from the cache, and says whether it was there.
#[wasm_bindgen(js_name = removeFromCache)]
pub async fn remove_from_cache(model: String) -> Result<bool, Failure> {
    // A folder that is gone can still be named as the list names it.
    let folder = disk::folder(&model, &Hub::default()).ok().flatten();
    let name = folder.map_or_else(|| Remote::cache_name(&model), |folder| folder.name().to_owned());
    Ok(ocellus_engine::remove_cached_model(&*open_store().await?, &name).await?)
}
