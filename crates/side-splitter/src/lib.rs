//! The side module that cuts text for any tokenizer.
#![cfg(target_arch = "wasm32")]

use ocellus_chat::Recipe;
use ocellus_side::{read, refusal};
use wasm_bindgen::prelude::*;

/// See [`ocellus_chat::Splitter`].
#[wasm_bindgen]
pub struct Splitter(Box<dyn ocellus_chat::Splitter>);

/// The splitter for a [`Recipe`].
#[wasm_bindgen]
pub fn splitter(recipe: &[u8]) -> Result<Splitter, String> {
    read::<Recipe>(recipe).general_splitter().map(Splitter).map_err(refusal)
}

#[wasm_bindgen]
impl Splitter {
    /// The ids of the added tokens in a text.
    #[wasm_bindgen(js_name = addedTokensIn)]
    pub fn added_tokens_in(&self, text: &str) -> Vec<u32> {
        self.0.added_tokens_in(text)
    }

    /// A text's pieces, as JSON.
    pub fn split(&self, text: &str, marker: char) -> Result<String, String> {
        let pieces = self.0.split(text, marker).map_err(refusal)?;
        Ok(serde_json::to_string(&pieces).expect("numbers and strings can be written"))
    }
}
