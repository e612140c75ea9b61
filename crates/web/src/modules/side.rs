//! Calling a side module, and going on after it has stopped. `crates/side` has the other end.

use ocellus_engine::{Error, ErrorCode, chat, error_for_panic};
use serde::Serialize;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(raw_module = "../modules.js")]
extern "C" {
    /// The package's `SideModule`.
    #[derive(Clone)]
    pub type Side;

    #[wasm_bindgen(catch, js_name = loadModule)]
    async fn load_module(name: &str) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, getter)]
    fn exports(this: &Side) -> JsValue;

    /// How often it has been restarted.
    #[wasm_bindgen(method, getter)]
    fn instance(this: &Side) -> u32;

    /// Replaces its instance, which frees its memory and ends each of its objects.
    #[wasm_bindgen(method)]
    pub fn restart(this: &Side);
}

#[wasm_bindgen]
extern "C" {
    /// Any object of a side module.
    type Owned;

    #[wasm_bindgen(method, catch)]
    fn free(this: &Owned) -> Result<(), JsValue>;
}

/// Why a call has no result.
pub enum Fault {
    /// The module refuses its input, with this string.
    Refused(String),
    /// The module has stopped, and has been started again.
    Stopped(js_sys::Error),
}

impl Side {
    pub async fn load(name: &str) -> Result<Self, Error> {
        let failed = |error: JsValue| ErrorCode::DownloadFailed.with(error.unchecked_into::<js_sys::Error>().message());
        load_module(name).await.map(JsCast::unchecked_into).map_err(failed)
    }

    /// Calls the functions that the module exports, which `Exports` declares.
    pub fn call<Exports: JsCast, T>(&self, work: impl FnOnce(&Exports) -> Result<T, JsValue>) -> Result<T, Fault> {
        work(self.exports().unchecked_ref()).map_err(|thrown| self.fault(thrown))
    }

    fn fault(&self, thrown: JsValue) -> Fault {
        thrown.as_string().map(Fault::Refused).unwrap_or_else(|| {
            self.restart();
            Fault::Stopped(thrown.unchecked_into())
        })
    }

    /// Takes charge of an object that the module has just made.
    pub fn own<T: JsCast>(&self, object: T) -> Handle<T> {
        Handle { side: self.clone(), instance: self.instance(), object }
    }
}

/// An object in a side module, which is freed with this.
pub struct Handle<T: JsCast> {
    pub side: Side,
    instance: u32,
    object: T,
}

impl<T: JsCast> Handle<T> {
    /// Whether the object has ended with its instance. Engines in one worker share the modules, so the request that
    /// stopped one may have been another engine's.
    pub fn is_lost(&self) -> bool {
        self.instance != self.side.instance()
    }

    pub fn call<R>(&self, work: impl FnOnce(&T) -> Result<R, JsValue>) -> Result<R, Fault> {
        if self.is_lost() {
            return Err(Fault::Stopped(js_sys::RangeError::new("another engine's request stopped its module").into()));
        }
        work(&self.object).map_err(|thrown| self.side.fault(thrown))
    }
}

impl<T: JsCast> Drop for Handle<T> {
    fn drop(&mut self) {
        _ = self.call(|object| object.unchecked_ref::<Owned>().free());
    }
}

/// An argument as a side module reads it.
pub fn message(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("plain data can be written")
}

/// Reads a refusal that is an error of the chat crate.
pub fn chat_error(refusal: &str) -> chat::Error {
    serde_json::from_str(refusal).expect("the package's WebAssembly files must be of one version")
}

/// The error of the request that has stopped a module.
pub fn error_for_stop(thrown: &js_sys::Error) -> Error {
    let reason = String::from(thrown.message());
    // A panic throws a plain `Error`. The other kinds are traps, as when the stack or the memory has run out.
    if thrown.name() == "Error" {
        return error_for_panic(&reason);
    }
    ErrorCode::Internal.with(format!("the engine stopped on this request ({reason}); it may have run out of memory"))
}
