//! The engine's WebAssembly surface. Only the npm package's worker calls it.
#![cfg(target_arch = "wasm32")]

mod network;
mod picked;
mod request;
mod store;

use std::cell::OnceCell;
use std::rc::Rc;

use js_sys::{Function, Reflect};
use ocellus_engine::chat::ChatChunk;
use ocellus_engine::{
    Cancel, Error, ErrorCode, Event, Limits, LoadOptions, ModelOptions, Platform, Remote, Source, Store,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

use network::WorkerClock;
use picked::Picked;
use request::Request;
use store::IndexedStore;

thread_local! {
    static PANIC_LISTENER: OnceCell<Function> = const { OnceCell::new() };
}

/// Has `listener(error)` called on a panic, with the error for the call that ran into it. WebAssembly cannot unwind,
/// so nothing in this module may be called after that.
#[wasm_bindgen(js_name = onPanic)]
pub fn on_panic(listener: Function) {
    PANIC_LISTENER.with(|slot| _ = slot.set(listener));
    std::panic::set_hook(Box::new(|panic| {
        console_error_panic_hook::hook(panic);
        let error = Failure(ocellus_engine::error_for_panic(panic.payload_as_str().unwrap_or("a panic"))).into();
        PANIC_LISTENER.with(|slot| _ = slot.get().map(|listener| listener.call1(&JsValue::NULL, &error)));
    }));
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

/// `model` is a name, or `{ name, files }` with a `Map` from a file's name to its `File`.
async fn prepare(model: &JsValue, options: JsValue, notify: &dyn Fn(Event)) -> Result<(Platform, LoadOptions), Error> {
    let given: ModelOptions = read_options(options)?;
    let (mmproj, (options, hub), clock) = (given.mmproj.clone(), given.resolve()?, Rc::new(WorkerClock::new()));
    let remote = |name: &str| network::remote(name, &hub);
    let source: Rc<dyn Source> = match model.as_string() {
        Some(name) => remote(&name)?,
        None => Rc::new(Picked::new(model.unchecked_ref(), hub.clone())),
    };
    let store = IndexedStore::open().await.map(|store| Rc::new(store) as Rc<dyn Store>);
    let store =
        store.inspect_err(|error| notify(Event::Warning(format!("the model will not be cached: {error}")))).ok();
    let platform = Platform { source, store, clock };
    match mmproj {
        Some(file) => {
            Ok((platform.with_projector(&file, file.contains(':').then(|| remote(&file)).transpose()?)?, options))
        }
        None => Ok((platform, options)),
    }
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
            _ = listener.call2(&JsValue::NULL, &"progress".into(), &to_js(&progress));
        }
        Event::Warning(text) => _ = listener.call2(&JsValue::NULL, &"warning".into(), &text.into()),
        _ => {}
    }
}

/// Stops an answer.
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

    /// Asks the answer to stop.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

/// A loaded model. `free()` destroys its buffers and its device.
#[wasm_bindgen]
pub struct Engine {
    inner: ocellus_engine::Engine,
    limits: Limits,
}

#[wasm_bindgen]
impl Engine {
    /// Loads a model.
    pub async fn load(model: JsValue, options: JsValue, listener: Function) -> Result<Engine, Failure> {
        let notify = forward(&listener);
        let (platform, options) = prepare(&model, options, &notify).await?;
        let inner = ocellus_engine::Engine::load(&platform, &options, &notify).await?;
        Ok(Self { inner, limits: options.limits })
    }

    /// The model's family, context and memory.
    pub fn info(&self) -> JsValue {
        to_js(self.inner.info())
    }

    /// Answers a request, or streams it in `listener("chunk", chunk)` calls. Warnings go to the listener too.
    /// The caller waits for one answer before it asks for the next.
    pub async fn chat(
        &mut self,
        request: Request,
        cancellation: &Cancellation,
        listener: Function,
    ) -> Result<JsValue, Failure> {
        let request = request.read(&self.limits)?;
        let is_stream = request.stream == Some(true);
        let on_chunk = |chunk: ChatChunk| {
            for text in &chunk.warnings {
                _ = listener.call2(&JsValue::NULL, &"warning".into(), &text.into());
            }
            if is_stream {
                _ = listener.call2(&JsValue::NULL, &"chunk".into(), &to_js(&chunk));
            }
        };
        Ok(match is_stream {
            true => self.inner.stream(&request, &cancellation.0, on_chunk).await.map(|()| JsValue::UNDEFINED)?,
            false => to_js(&self.inner.chat(&request, &cancellation.0, on_chunk).await?),
        })
    }

    /// Tries other kernels until `cancellation` says that a call has come.
    pub async fn tune(&mut self, cancellation: &Cancellation) {
        self.inner.tune(&cancellation.0).await;
    }

    /// Shows what the model is given for a request.
    pub async fn prompt(&mut self, request: Request, with_pngs: bool) -> Result<JsValue, Failure> {
        Ok(to_js(&self.inner.preview(&request.read(&self.limits)?, with_pngs).await?))
    }
}

/// Plans a load without fetching weights.
#[wasm_bindgen]
pub async fn inspect(model: JsValue, options: JsValue, listener: Function) -> Result<JsValue, Failure> {
    let notify = forward(&listener);
    let (platform, options) = prepare(&model, options, &notify).await?;
    Ok(to_js(&ocellus_engine::inspect(&platform, &options, &notify).await?))
}

/// Shows what a model is given for a request, without fetching weights.
#[wasm_bindgen]
pub async fn preview(
    model: JsValue,
    options: JsValue,
    request: Request,
    with_pngs: bool,
    listener: Function,
) -> Result<JsValue, Failure> {
    let notify = forward(&listener);
    let (platform, options) = prepare(&model, options, &notify).await?;
    let request = request.read(&options.limits)?;
    Ok(to_js(&ocellus_engine::preview(&platform, &options, &request, with_pngs, &notify).await?))
}

/// Loads a model and times it.
#[wasm_bindgen]
pub async fn bench(model: JsValue, options: JsValue, what: JsValue, listener: Function) -> Result<JsValue, Failure> {
    let (notify, what) = (forward(&listener), read_options(what)?);
    let (platform, options) = prepare(&model, options, &notify).await?;
    Ok(to_js(&ocellus_engine::bench(&platform, &options, &what, &notify).await?))
}

/// Tests each kernel that a model would use.
#[wasm_bindgen(js_name = selfTest)]
pub async fn self_test(
    model: JsValue,
    options: JsValue,
    synthetic: bool,
    listener: Function,
) -> Result<JsValue, Failure> {
    let notify = forward(&listener);
    let (platform, options) = prepare(&model, options, &notify).await?;
    Ok(to_js(&ocellus_engine::self_test(&platform, &options, synthetic, &notify).await?))
}

async fn open_store() -> Result<IndexedStore, Error> {
    IndexedStore::open().await.map_err(|error| ErrorCode::Io.with(format!("the model cache cannot be opened: {error}")))
}

/// The models in IndexedDB.
#[wasm_bindgen(js_name = listCache)]
pub async fn list_cache() -> Result<JsValue, Failure> {
    Ok(to_js(&ocellus_engine::cached_models(&open_store().await?).await?))
}

/// Removes a model from IndexedDB, and says whether it was there.
#[wasm_bindgen(js_name = removeFromCache)]
pub async fn remove_from_cache(model: String) -> Result<bool, Failure> {
    Ok(ocellus_engine::remove_cached_model(&open_store().await?, &Remote::cache_name(&model)).await?)
}
