//! The general splitter in `crates/side-splitter`.

use ocellus_engine::chat::{self, Piece, Recipe, Splitter};
use wasm_bindgen::prelude::*;

use super::side::{Fault, Handle, Side, chat_error, message};

#[wasm_bindgen]
extern "C" {
    type Exports;

    #[wasm_bindgen(method, catch)]
    fn splitter(this: &Exports, recipe: &[u8]) -> Result<SplitterObject, JsValue>;

    type SplitterObject;

    #[wasm_bindgen(method, catch, js_name = addedTokensIn)]
    fn added_tokens_in(this: &SplitterObject, text: &str) -> Result<Vec<u32>, JsValue>;

    #[wasm_bindgen(method, catch)]
    fn split(this: &SplitterObject, text: &str, marker: char) -> Result<String, JsValue>;
}

pub struct SideSplitter(Handle<SplitterObject>);

/// A stop is passed on as a panic, which the common splitter's would be too. The package then loads the engine again.
fn refusal(fault: Fault) -> chat::Error {
    match fault {
        Fault::Refused(json) => chat_error(&json),
        Fault::Stopped(thrown) => panic!("{}", String::from(thrown.message())),
    }
}

impl SideSplitter {
    pub fn new(side: Side, recipe: &Recipe) -> chat::Result<Self> {
        let splitter = side.call(|exports: &Exports| exports.splitter(&message(recipe))).map_err(refusal)?;
        Ok(Self(side.own(splitter)))
    }
}

impl Splitter for SideSplitter {
    fn added_tokens_in(&self, text: &str) -> Vec<u32> {
        self.0.call(|splitter| splitter.added_tokens_in(text)).map_err(refusal).expect("it refuses no text")
    }

    fn split(&self, text: &str, marker: char) -> chat::Result<Vec<Piece>> {
        let pieces = self.0.call(|splitter| splitter.split(text, marker)).map_err(refusal)?;
        Ok(serde_json::from_str(&pieces).expect("the package's WebAssembly files must be of one version"))
    }
}
