//! The modules of a native program, which has all of its code from the start.

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_chat::{AnswerForm, Lexicon, Recipe, Splitter};
use ocellus_pictures::Decoders;

use crate::{Constraint, Decoder, Grammars, Modules, Result};

/// [`Modules`] that are part of this program.
pub struct LinkedModules;

#[async_trait(?Send)]
impl Modules for LinkedModules {
    async fn rare_decoder(&self) -> Result<Rc<dyn Decoder>> {
        Ok(Rc::new(Decoders::RARE))
    }

    async fn grammars(&self, lexicon: Lexicon) -> Result<Box<dyn Grammars>> {
        Ok(Box::new(ocellus_grammar::Grammars::new(lexicon)?))
    }

    async fn general_splitter(&self, recipe: &Recipe) -> Result<Box<dyn Splitter>> {
        Ok(recipe.general_splitter()?)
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
