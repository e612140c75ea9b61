//! How far a batch has got: a bar on a terminal, and elsewhere a line now and then.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::terminal;

const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    last_line: Option<Instant>,
}

impl Progress {
    pub fn new(files: u64) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} files, {msg}");
        let bar = ProgressBar::new(files).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_message("starting");
        Self { bar, last_line: None }
    }

    /// Counts one file.
    pub fn advance(&mut self) {
        self.bar.inc(1);
        let done = self.bar.position();
        let all = self.bar.length().unwrap_or(0).max(done);
        let left =
            format!("about {} left", HumanDuration(self.bar.elapsed().mul_f64((all - done) as f64 / done as f64)));
        if self.bar.is_hidden() && self.last_line.is_none_or(|time| time.elapsed() >= LINE_INTERVAL) {
            terminal::note(&format!("{done}/{all} files, {left}"));
            self.last_line = Some(Instant::now());
        }
        self.bar.set_message(left);
    }

    pub fn warn(&self, text: &str) {
        self.bar.suspend(|| terminal::warn(text));
    }

    /// Says what was done in all.
    pub fn finish(&self) {
        self.bar.finish_and_clear();
        terminal::note(&format!("Did {} files in {:.1} s", self.bar.position(), self.bar.elapsed().as_secs_f64()));
    }
}
