//! The grammar engine in `crates/side-grammar`.

use std::cell::RefCell;

use ocellus_engine::chat::{AnswerForm, Lexicon};
use ocellus_engine::{Constraint, Error, Grammars};
use wasm_bindgen::prelude::*;

use super::side::{Fault, Handle, Side, chat_error, error_for_stop, message};

#[wasm_bindgen]
extern "C" {
    type Exports;

    #[wasm_bindgen(method, catch)]
    fn grammars(this: &Exports, lexicon: &[u8]) -> Result<GrammarsObject, JsValue>;

    type GrammarsObject;

    #[wasm_bindgen(method, catch)]
    fn constraint(this: &GrammarsObject, form: &[u8]) -> Result<ConstraintObject, JsValue>;

    type ConstraintObject;

    #[wasm_bindgen(method, catch)]
    fn warnings(this: &ConstraintObject) -> Result<Vec<String>, JsValue>;

    #[wasm_bindgen(method, catch)]
    fn fork(this: &ConstraintObject) -> Result<ConstraintObject, JsValue>;

    #[wasm_bindgen(method, catch)]
    fn allowed(this: &ConstraintObject) -> Result<Vec<u32>, JsValue>;

    #[wasm_bindgen(method, catch)]
    fn push(this: &ConstraintObject, token: u32) -> Result<(), JsValue>;
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(json) => chat_error(&json).into(),
            Fault::Stopped(thrown) => error_for_stop(&thrown),
        }
    }
}

pub struct SideGrammars {
    /// Kept to set the module up again after a restart.
    lexicon: Vec<u8>,
    handle: RefCell<Handle<GrammarsObject>>,
}

fn set_up(side: &Side, lexicon: &[u8]) -> Result<Handle<GrammarsObject>, Fault> {
    Ok(side.own(side.call(|exports: &Exports| exports.grammars(lexicon))?))
}

impl SideGrammars {
    pub fn new(side: Side, lexicon: &Lexicon) -> Result<Self, Error> {
        let lexicon = message(lexicon);
        Ok(Self { handle: set_up(&side, &lexicon)?.into(), lexicon })
    }
}

impl Grammars for SideGrammars {
    fn constraint(&self, form: AnswerForm) -> Result<Box<dyn Constraint>, Error> {
        let mut grammars = self.handle.borrow_mut();
        if grammars.is_lost() {
            *grammars = set_up(&grammars.side, &self.lexicon)?;
        }
        let handle = grammars.side.own(grammars.call(|grammars| grammars.constraint(&message(&form)))?);
        Ok(Box::new(SideConstraint { warnings: handle.call(ConstraintObject::warnings)?, handle }))
    }
}

struct SideConstraint {
    handle: Handle<ConstraintObject>,
    warnings: Vec<String>,
}

impl Constraint for SideConstraint {
    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn fork(&self) -> Result<Box<dyn Constraint>, Error> {
        let handle = self.handle.side.own(self.handle.call(ConstraintObject::fork)?);
        Ok(Box::new(Self { handle, warnings: self.warnings.clone() }))
    }

    fn allowed(&mut self) -> Result<Vec<u32>, Error> {
        Ok(self.handle.call(ConstraintObject::allowed)?)
    }

    fn push(&mut self, token: u32) -> Result<(), Error> {
        Ok(self.handle.call(|constraint| constraint.push(token))?)
    }
}
