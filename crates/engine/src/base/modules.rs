//! Code that few requests need. A platform supplies it, so that a browser can fetch each part on first use.

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_chat::{AnswerForm, Lexicon, Recipe, Splitter};
use ocellus_pictures::Decoders;

use crate::{Error, Result};

/// The parts of the engine that may have to be fetched. A call that fails may work when it is made again.
#[async_trait(?Send)]
pub trait Modules {
    /// The decoders of the formats that [are rare](ocellus_pictures::is_rare).
    async fn rare_decoder(&self) -> Result<Rc<dyn Decoder>>;

    /// Makes a PNG file of rows of RGB bytes.
    async fn to_png(&self, width: u32, height: u32, rgb: &[u8]) -> Result<Vec<u8>>;

    /// The grammar engine, set up for one model.
    async fn grammars(&self, lexicon: Lexicon) -> Result<Box<dyn Grammars>>;

    /// The splitter for a tokenizer that has no [common one](Recipe::common_splitter).
    async fn general_splitter(&self, recipe: &Recipe) -> Result<Box<dyn Splitter>>;

    /// Renders a PDF file. After `cancel`, its outcome may be any.
    #[cfg(not(target_arch = "wasm32"))]
    async fn pdf_pages(&self, file: Vec<u8>, room: ocellus_pdf::Room, cancel: crate::Cancel) -> ocellus_pdf::Outcome;
}

/// Reads picture files.
pub trait Decoder {
    /// The width and the height. It decodes no pixel.
    fn upright_size(&self, file: &[u8]) -> std::result::Result<[u32; 2], DecoderFault>;

    /// Rows of RGB bytes, with transparency laid over white.
    fn upright_rgb(&self, file: &[u8]) -> std::result::Result<Vec<u8>, DecoderFault>;
}

/// Why a [`Decoder`] has no result.
#[derive(Debug)]
pub enum DecoderFault {
    /// It refuses the file. The text completes a sentence about the picture.
    Refused(String),
    /// It has panicked, or run out of memory.
    Stopped(Error),
}

impl Decoder for Decoders {
    fn upright_size(&self, file: &[u8]) -> std::result::Result<[u32; 2], DecoderFault> {
        Decoders::upright_size(self, file).map_err(DecoderFault::Refused)
    }

    fn upright_rgb(&self, file: &[u8]) -> std::result::Result<Vec<u8>, DecoderFault> {
        Decoders::upright_rgb(self, file).map_err(DecoderFault::Refused)
    }
}

/// Makes constraints for one model.
pub trait Grammars {
    /// The constraint that holds an answer to `form`.
    fn constraint(&self, form: AnswerForm) -> Result<Box<dyn Constraint>>;
}

/// What may come next in one answer.
pub trait Constraint {
    /// What the schemas ask for and is not enforced.
    fn warnings(&self) -> &[String];

    /// A copy that goes on by itself.
    fn fork(&self) -> Result<Box<dyn Constraint>>;

    /// A bit for each token that may come next, lowest first. Once the answer is whole, only stop tokens may.
    fn allowed(&mut self) -> Result<Vec<u32>>;

    /// Takes a token that was allowed, and is no stop token.
    fn push(&mut self, token: u32) -> Result<()>;
}
