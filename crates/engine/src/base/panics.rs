//! A panic while a request is answered becomes that request's error.
//!
//! Natively it is caught here. WebAssembly cannot unwind, so there the panic hook asks [`error_for_panic`] what to
//! report, and the package starts a new worker.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures_util::FutureExt;

use crate::{Error, ErrorCode, Result};

thread_local! {
    /// What a panic would mean just now.
    static MEANING: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// The error for a panic with this message, on the calling thread. It is for panic hooks.
#[doc(hidden)]
pub fn error_for_panic(message: &str) -> Error {
    let unforeseen = || ErrorCode::Internal.with("Ocellus has a fault that this request ran into; please report it");
    let meaning = MEANING.take().unwrap_or_else(unforeseen);
    meaning.code.with(format!("{meaning} ({message:.200})"))
}

fn caught(payload: Box<dyn Any + Send>) -> Error {
    let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    error_for_panic(message.unwrap_or("a panic"))
}

/// Runs a library on outside input. If it panics, the result is `meaning`.
pub(crate) fn contain<T>(meaning: Error, work: impl FnOnce() -> Result<T>) -> Result<T> {
    MEANING.set(Some(meaning));
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(caught(payload)));
    MEANING.set(None);
    outcome
}

/// Runs all of a request. If it panics, the result is an internal error.
pub(crate) async fn contain_future<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|payload| Err(caught(payload)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_has_the_meaning_of_its_place_and_none_after_it() {
        let meaning = || ErrorCode::InvalidImage.with("picture 1 is odd");
        let decoded: Result<()> = contain(meaning(), || panic!("index {} is out of range", 7));
        assert_eq!(decoded, Err(ErrorCode::InvalidImage.with("picture 1 is odd (index 7 is out of range)")));

        let later = pollster::block_on(contain_future::<()>(async {
            contain(meaning(), || Ok(()))?;
            panic!("later")
        }));
        assert!(later.is_err_and(|error| error.code == ErrorCode::Internal && error.message.ends_with("(later)")));
    }
}
