//! What the side modules share. They are the WebAssembly modules that the npm package fetches on first use.
//!
//! Only `crates/web/src/modules` calls them. A function that refuses its input throws a string, and the module goes on.
//! Whatever else is thrown means that it has stopped, and the caller starts it again.
#![cfg(target_arch = "wasm32")]

use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

/// Has a panic throw an `Error` with its message. It is the first call to each instance.
#[wasm_bindgen]
pub fn prepare() {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(panic.payload_as_str().unwrap_or("a panic"))));
}

/// Has the next call start on a fresh instance of this module.
#[wasm_bindgen]
pub fn restart() {
    wasm_bindgen::handler::schedule_reinit();
}

/// Reads an argument. It comes as MessagePack, since JSON could change the last bit of a schema's numbers.
pub fn read<T: DeserializeOwned>(message: &[u8]) -> T {
    rmp_serde::from_slice(message).expect("the package's WebAssembly files must be of one version")
}

/// The string to throw for an error: its JSON.
pub fn refusal(error: impl Serialize) -> String {
    serde_json::to_string(&error).unwrap_or_default()
}
