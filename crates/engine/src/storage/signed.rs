//! The addresses that a host sends the readers of its large files on to.
//!
//! The hub rations the requests that it redirects, and not those to its storage. So a file's address is asked for
//! once, without a range, since the signature would then be good for that range alone.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::lock::Mutex;

use crate::Result;

#[derive(Clone, PartialEq)]
pub(super) enum Route {
    /// The file is read at its own address.
    Direct,
    Signed {
        url: String,
        /// The clock's time when it was given out.
        given: f64,
    },
}

/// Each file's route, behind a lock that is held while the host is asked for it.
#[derive(Default)]
pub(super) struct Routes(RefCell<HashMap<String, Rc<Mutex<Option<Route>>>>>);

impl Routes {
    fn slot(&self, file: &str) -> Rc<Mutex<Option<Route>>> {
        Rc::clone(self.0.borrow_mut().entry(file.to_owned()).or_default())
    }

    pub async fn set(&self, file: &str, route: Route) {
        *self.slot(file).lock().await = Some(route);
    }

    /// A file's route. `ask` finds it if it is unknown, or is the one that has just `failed`.
    pub async fn get(
        &self,
        file: &str,
        failed: Option<&Route>,
        ask: impl Future<Output = Result<Route>>,
    ) -> Result<Route> {
        let slot = self.slot(file);
        let mut known = slot.lock().await;
        match known.clone().filter(|route| Some(route) != failed) {
            Some(route) => Ok(route),
            None => Ok(known.insert(ask.await?).clone()),
        }
    }
}
