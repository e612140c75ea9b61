//! The modules of a native program, which has all of its code from the start.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use async_trait::async_trait;
use ocellus_chat::{AnswerForm, Lexicon, Recipe, Splitter};
use ocellus_pdf::{Fault, Outcome, Room};
use ocellus_pictures::Decoders;

use crate::{Cancel, Constraint, Decoder, ErrorCode, Grammars, Modules, Result};

/// [`Modules`] that are part of this program.
pub struct LinkedModules {
    /// It does what [`ocellus_pdf::render`] does, and is called on another thread.
    pub render_pdf: fn(Vec<u8>, Room, &dyn Fn() -> bool) -> Outcome,
}

impl Default for LinkedModules {
    fn default() -> Self {
        Self { render_pdf: ocellus_pdf::render }
    }
}

#[async_trait(?Send)]
impl Modules for LinkedModules {
    async fn rare_decoder(&self) -> Result<Rc<dyn Decoder>> {
        Ok(Rc::new(Decoders::RARE))
    }

    async fn to_png(&self, width: u32, height: u32, rgb: &[u8]) -> Result<Vec<u8>> {
        ocellus_pictures::to_png(width, height, rgb).map_err(|fault| ErrorCode::Io.with(format!("a tile {fault}")))
    }

    async fn grammars(&self, lexicon: Lexicon) -> Result<Box<dyn Grammars>> {
        Ok(Box::new(ocellus_grammar::Grammars::new(lexicon)?))
    }

    async fn general_splitter(&self, recipe: &Recipe) -> Result<Box<dyn Splitter>> {
        Ok(recipe.general_splitter()?)
    }

    async fn pdf_pages(&self, file: Vec<u8>, room: Room, cancel: Cancel) -> Outcome {
        let render = self.render_pdf;
        let work = move || catch_unwind(AssertUnwindSafe(|| render(file, room, &cancel.goes_on())));
        let failure = "is a PDF document that its renderer fails on; save its pages as pictures";
        blocking::unblock(work).await.unwrap_or_else(|_| Err(Fault::Unreadable(failure.to_owned())))
    }
}

impl Grammars for ocellus_grammar::Grammars {
    fn constraint(&self, form: AnswerForm) -> Result<Box<dyn Constraint>> {
        Ok(Box::new(Self::constraint(self, form)?))
    }
}

impl Constraint for ocellus_grammar::Constraint {
    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn fork(&self) -> Result<Box<dyn Constraint>> {
        Ok(Box::new(self.clone()))
    }

    fn allowed(&mut self) -> Result<Vec<u32>> {
        Ok(Self::allowed(self)?)
    }

    fn push(&mut self, token: u32) -> Result<()> {
        Ok(Self::push(self, token)?)
    }
}
