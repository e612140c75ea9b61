//! One try at reading a model from its host: how long the host is waited for, and what the user hears meanwhile.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use futures_channel::mpsc::UnboundedSender;

/// How long a host is waited for in all, when there is a copy of the model to fall back on.
const HURRIED_MS: f64 = 8000.0;

/// The terms of one try at reading a model. A [`Source`](crate::Source) only needs to pass it on.
#[derive(Clone, Default)]
pub struct Visit {
    /// Present if there is a copy to fall back on.
    waited: Option<Rc<Waited>>,
    warnings: Option<UnboundedSender<String>>,
}

#[derive(Default)]
struct Waited {
    milliseconds: Cell<f64>,
    /// The end of the last wait. Waits that overlap count once.
    until: Cell<f64>,
}

impl Visit {
    pub(crate) fn new(is_hurried: bool, warnings: UnboundedSender<String>) -> Self {
        Self { waited: is_hurried.then(Rc::default), warnings: Some(warnings) }
    }

    /// The milliseconds that the host may still be waited for, if there is a limit.
    pub(crate) fn time_left(&self) -> Option<u32> {
        self.waited.as_ref().map(|waited| (HURRIED_MS - waited.milliseconds.get()) as u32)
    }

    /// Counts a span of the clock's time in which the host sent little or nothing.
    pub(crate) fn count_wait(&self, span: Range<f64>) {
        if let Some(waited) = &self.waited {
            let start = span.start.max(waited.until.replace(span.end));
            waited.milliseconds.update(|sum| sum + (span.end - start).max(0.0));
        }
    }

    pub(crate) fn warn(&self, text: String) {
        if let Some(warnings) = &self.warnings {
            _ = warnings.unbounded_send(text);
        }
    }
}
