//! The engine's modules in a browser. Each is a WebAssembly file of its own, from `crates/side-*`.

mod grammar;
mod pictures;
mod side;
mod splitter;

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_engine::chat::{Lexicon, Recipe, Splitter};
use ocellus_engine::{Decoder, Grammars, Modules, Result};

use side::Side;

/// Fetches each module when it is first asked for.
pub struct FetchedModules;

#[async_trait(?Send)]
impl Modules for FetchedModules {
    async fn rare_decoder(&self) -> Result<Rc<dyn Decoder>> {
        Ok(Rc::new(pictures::SideDecoder(Side::load("pictures").await?)))
    }

    async fn to_png(&self, width: u32, height: u32, rgb: &[u8]) -> Result<Vec<u8>> {
        pictures::to_png(&Side::load("pictures").await?, width, height, rgb)
    }

    async fn grammars(&self, lexicon: Lexicon) -> Result<Box<dyn Grammars>> {
        Ok(Box::new(grammar::SideGrammars::new(Side::load("grammar").await?, &lexicon)?))
    }

    async fn general_splitter(&self, recipe: &Recipe) -> Result<Box<dyn Splitter>> {
        Ok(Box::new(splitter::SideSplitter::new(Side::load("splitter").await?, recipe)?))
    }
}
