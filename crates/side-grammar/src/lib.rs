//! The side module with the grammar engine.
#![cfg(target_arch = "wasm32")]

use ocellus_side::{read, refusal};
use wasm_bindgen::prelude::*;

/// See [`ocellus_grammar::Grammars`].
#[wasm_bindgen]
pub struct Grammars(ocellus_grammar::Grammars);

/// The grammars for a `Lexicon`.
#[wasm_bindgen]
pub fn grammars(lexicon: &[u8]) -> Result<Grammars, String> {
    ocellus_grammar::Grammars::new(read(lexicon)).map(Grammars).map_err(refusal)
}

#[wasm_bindgen]
impl Grammars {
    /// The constraint for an `AnswerForm`.
    pub fn constraint(&self, form: &[u8]) -> Result<Constraint, String> {
        self.0.constraint(read(form)).map(Constraint).map_err(refusal)
    }
}

/// See [`ocellus_grammar::Constraint`].
#[wasm_bindgen]
pub struct Constraint(ocellus_grammar::Constraint);

#[wasm_bindgen]
impl Constraint {
    /// What is not enforced.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    /// A copy.
    pub fn fork(&self) -> Self {
        Self(self.0.clone())
    }

    /// A bit for each token that may come next.
    pub fn allowed(&mut self) -> Result<Vec<u32>, String> {
        self.0.allowed().map_err(refusal)
    }

    /// Takes a token.
    pub fn push(&mut self, token: u32) -> Result<(), String> {
        self.0.push(token).map_err(refusal)
    }
}
