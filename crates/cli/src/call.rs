//! The two ends of a call that another thread works on. News and the outcome travel from that thread to the caller.

use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_util::StreamExt;
use ocellus_engine::{Cancel, ErrorCode, Result};

enum Update<News, Outcome> {
    News(News),
    Done(Result<Outcome>),
}

/// The working thread's end.
pub(crate) struct Callee<News, Outcome> {
    updates: UnboundedSender<Update<News, Outcome>>,
    /// It is cancelled once the caller no longer waits.
    pub abandoned: Cancel,
}

/// The caller's end. Dropping it stops the work.
pub(crate) struct Caller<News, Outcome> {
    updates: UnboundedReceiver<Update<News, Outcome>>,
    abandoned: Cancel,
}

pub(crate) fn call<News, Outcome>() -> (Caller<News, Outcome>, Callee<News, Outcome>) {
    let (sender, receiver) = mpsc::unbounded();
    let abandoned = Cancel::default();
    (Caller { updates: receiver, abandoned: abandoned.clone() }, Callee { updates: sender, abandoned })
}

// Sending fails only if the caller has left, and then nobody wants to know.
impl<News, Outcome> Callee<News, Outcome> {
    pub fn tell(&self, news: News) {
        _ = self.updates.unbounded_send(Update::News(news));
    }

    pub fn finish(self, outcome: Result<Outcome>) {
        _ = self.updates.unbounded_send(Update::Done(outcome));
    }
}

impl<News, Outcome> Caller<News, Outcome> {
    /// Waits for the outcome, and runs `on_news` here in the caller's task meanwhile.
    pub async fn wait(mut self, cancel: &Cancel, mut on_news: impl FnMut(News)) -> Result<Outcome> {
        let listen = async {
            while let Some(update) = self.updates.next().await {
                // `on_news` may have cancelled, while more news was waiting already.
                cancel.check()?;
                match update {
                    Update::News(news) => on_news(news),
                    Update::Done(outcome) => return outcome,
                }
            }
            Err(ErrorCode::Internal.with("the engine's thread has ended; load the model again"))
        };
        cancel.guard(listen).await
    }
}

impl<News, Outcome> Drop for Caller<News, Outcome> {
    fn drop(&mut self) {
        self.abandoned.cancel();
    }
}
