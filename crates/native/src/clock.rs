//! The system's clock.

use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use ocellus_engine::Clock;

pub(crate) struct SystemClock {
    start: Instant,
    since_1970: Duration,
}

impl SystemClock {
    pub fn new() -> Self {
        Self { start: Instant::now(), since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }
}

#[async_trait(?Send)]
impl Clock for SystemClock {
    fn now(&self) -> f64 {
        (self.since_1970 + self.start.elapsed()).as_secs_f64() * 1e3
    }

    async fn sleep(&self, milliseconds: u32) {
        blocking::unblock(move || std::thread::sleep(Duration::from_millis(milliseconds.into()))).await;
    }
}
