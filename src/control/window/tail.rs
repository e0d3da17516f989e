//! How much of the window is left while answers miss a `target_p99`.

use std::time::Duration;

use crate::moment::Moment;

/// A miss takes this part away, and 99 answers in time give it back. So it rests where one in a hundred misses.
const STEP: f64 = 0.05;

/// Misses can have other causes than load, so this much always stays.
const LEAST: f64 = 0.1;

/// It ends when the tenant has had no miss for this long, as when it has left.
const LASTS: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Tail {
    part: f64,
    last_miss: Moment,
}

impl Default for Tail {
    fn default() -> Self {
        Self { part: 1.0, last_miss: Moment::START }
    }
}

impl Tail {
    #[inline]
    pub(super) fn part(&self) -> f64 {
        self.part
    }

    /// `has_missed` is `None` for answers that have no target.
    #[inline]
    pub(super) fn on_answer(&mut self, has_missed: Option<bool>, count: u32, now: Moment) {
        if has_missed == Some(true) {
            self.last_miss = now;
        } else if self.part >= 1.0 || now - self.last_miss >= LASTS {
            self.part = 1.0;
            return;
        }
        if let Some(has_missed) = has_missed {
            let step = if has_missed { -STEP } else { STEP / 99.0 };
            self.part = (self.part * (step * f64::from(count)).exp()).clamp(LEAST, 1.0);
        }
    }
}
