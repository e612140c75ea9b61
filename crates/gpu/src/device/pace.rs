//! How much work goes into one submission, learned from how long earlier ones took.
//!
//! A long submission freezes the screen, delays a cancellation, and at about two seconds gets the GPU reset.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use web_time::Instant;

/// Submissions to keep queued. Firefox reports finished work only every 100 ms, and the queue must outlast that.
pub(crate) const SUBMISSIONS_IN_FLIGHT: usize = if cfg!(target_arch = "wasm32") { 4 } else { 2 };

/// How long a submission should take.
const TARGET_MS: f64 = 50.0;
/// No late report explains a submission that takes longer than this.
const ALARM_MS: f64 = 250.0;
/// Several submissions may be reported at once, so the speed is taken over this many.
const WINDOW: u32 = 4;
/// One measurement changes the limit by at most this factor. A kernel's first run may include its compilation.
const MOST_CHANGE: f64 = 4.0;

/// The limit on a submission's work, and the measurements that it follows.
struct Estimate {
    limit: u64,
    range: RangeInclusive<u64>,
    /// When the last submission was reported, in milliseconds.
    last_end: f64,
    window: Window,
}

/// The sums over the submissions since the limit was last set.
#[derive(Default)]
struct Window {
    submissions: u32,
    work: u64,
    milliseconds: f64,
}

impl Estimate {
    fn add(&mut self, work: u64, sent: f64, ended: f64) {
        let milliseconds = ended - sent.max(self.last_end);
        self.last_end = ended;
        let alarming = milliseconds > ALARM_MS;
        // The time of a small submission is mostly that of the round trip.
        if work < self.limit / 4 && !alarming {
            return;
        }
        self.window.submissions += 1;
        self.window.work += work;
        self.window.milliseconds += milliseconds;
        if self.window.submissions < WINDOW && !alarming {
            return;
        }
        let Window { work, milliseconds, .. } = std::mem::take(&mut self.window);
        let fitting = work as f64 * TARGET_MS / milliseconds.max(0.001);
        let limit = fitting.clamp(self.limit as f64 / MOST_CHANGE, self.limit as f64 * MOST_CHANGE);
        self.limit = (limit as u64).clamp(*self.range.start(), *self.range.end());
    }
}

/// An [`Estimate`] that the queue's callbacks keep up to date. Clones share it.
#[derive(Clone)]
pub(crate) struct Pace {
    estimate: Arc<Mutex<Estimate>>,
    origin: Instant,
}

impl Pace {
    /// For programs of many rows, whose work is multiply-adds. The first limit takes a phone about 100 ms.
    pub fn of_arithmetic(software: bool) -> Self {
        Self::new(if software { 1 << 30 } else { 1 << 32 }, 1 << 28..=1 << 37)
    }

    /// For decode steps, whose work is the bytes that they read. The step of a small model is never cut.
    pub fn of_memory() -> Self {
        Self::new(1 << 30, 1 << 28..=1 << 36)
    }

    fn new(limit: u64, range: RangeInclusive<u64>) -> Self {
        let estimate = Estimate { limit, range, last_end: 0.0, window: Window::default() };
        Self { estimate: Arc::new(Mutex::new(estimate)), origin: Instant::now() }
    }

    fn with<T>(&self, read: impl FnOnce(&mut Estimate) -> T) -> T {
        read(&mut self.estimate.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn now(&self) -> f64 {
        self.origin.elapsed().as_secs_f64() * 1e3
    }

    /// The most work that the next submission should have.
    pub fn limit(&self) -> u64 {
        self.with(|estimate| estimate.limit)
    }

    /// Learns from the submission that was just made, once it has finished.
    pub fn watch(self, queue: &wgpu::Queue, work: u64) {
        if work >= self.with(|estimate| estimate.range.start() / 2) {
            let sent = self.now();
            queue.on_submitted_work_done(move || self.with(|estimate| estimate.add(work, sent, self.now())));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// The times of 80 full submissions, on a GPU that does `speed` work in a millisecond and reports what has
    /// finished every `poll` milliseconds, while `depth` are kept queued.
    fn simulate(speed: f64, poll: f64, depth: usize) -> Vec<f64> {
        let pace = Pace::of_arithmetic(false);
        let (mut now, mut gpu_free_at) = (0.0, 0.0);
        let mut queue = VecDeque::new();
        let mut times = Vec::new();
        for _ in 0..80 {
            let work = pace.limit();
            times.push(work as f64 / speed);
            gpu_free_at = f64::max(gpu_free_at, now) + work as f64 / speed;
            queue.push_back((work, now, (gpu_free_at / poll).ceil() * poll));
            if let Some((work, sent, reported)) = (queue.len() == depth).then(|| queue.pop_front()).flatten() {
                now = reported;
                pace.with(|estimate| estimate.add(work, sent, reported));
            }
        }
        times
    }

    #[test]
    fn submissions_come_to_take_the_target_time_on_slow_and_fast_gpus() {
        for speed in [1e7, 1e8, 1e9] {
            let times = simulate(speed, 0.1, 2);
            assert!(times[16..].iter().all(|time| (45.0..55.0).contains(time)), "{times:?}");
        }
    }

    #[test]
    fn late_reports_are_not_taken_for_a_slow_gpu() {
        for speed in [1e7, 1e8, 1e9] {
            let times = simulate(speed, 100.0, 4);
            assert!(times[32..].iter().all(|time| (25.0..110.0).contains(time)), "{times:?}");
        }
    }

    #[test]
    fn small_submissions_teach_nothing_and_one_stall_does_little_harm() {
        let pace = Pace::of_arithmetic(false);
        let first = pace.limit();
        for request in 0..50 {
            let sent = 1000.0 * f64::from(request);
            pace.with(|estimate| estimate.add(first / 10, sent, sent + 100.0));
        }
        assert_eq!(pace.limit(), first);
        pace.with(|estimate| estimate.add(first, 50e3, 500e3));
        assert_eq!(pace.limit(), first / 4);
    }
}
