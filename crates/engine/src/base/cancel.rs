//! Stopping work from outside it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use event_listener::Event;
use futures_util::future::{Either, select};

use crate::{Error, Result};

/// Stops a load at once, or an answer at its next submission. Clones share one state, and any number of calls may
/// have the same one.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<State>);

#[derive(Debug, Default)]
struct State {
    is_cancelled: AtomicBool,
    cancelled: Event,
}

fn aborted() -> Error {
    ocellus_plan::Error::Stopped.into()
}

impl Cancel {
    /// Asks the work to stop.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::SeqCst);
        self.0.cancelled.notify(usize::MAX);
    }

    /// Fails if this has been cancelled.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        if self.0.is_cancelled.load(Ordering::SeqCst) { Err(aborted()) } else { Ok(()) }
    }

    /// This as a back end's [`GoesOn`](ocellus_plan::GoesOn).
    pub(crate) fn goes_on(&self) -> impl Fn() -> bool {
        || self.check().is_ok()
    }

    /// Waits for something, unless this is cancelled first.
    pub(crate) async fn wait_for<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        self.guard(async { Ok(event.await) }).await
    }

    /// Runs `work`, and drops it wherever it is waiting once this is cancelled.
    #[doc(hidden)]
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // Listening starts before the check, so that a cancellation between the two is not missed.
        let cancelled = self.0.cancelled.listen();
        self.check()?;
        match select(cancelled, pin!(work)).await {
            Either::Left(_) => Err(aborted()),
            Either::Right((outcome, _)) => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_call_that_waits_with_a_clone_is_woken() {
        let cancel = Cancel::default();
        let (sender, news) = mpsc::channel();
        for _ in 0..3 {
            let (cancel, sender) = (cancel.clone(), sender.clone());
            std::thread::spawn(move || {
                let endless = async {
                    sender.send("waiting").unwrap();
                    std::future::pending::<Result<()>>().await
                };
                let error = pollster::block_on(cancel.guard(endless)).unwrap_err();
                sender.send(error.code.name()).unwrap();
            });
        }
        let next_three = || [(); 3].map(|()| news.recv_timeout(Duration::from_secs(60)).unwrap());
        assert_eq!(next_three(), ["waiting"; 3]);
        cancel.cancel();
        assert_eq!(next_three(), ["aborted"; 3]);
    }
}
