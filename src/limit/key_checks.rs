//! How fast one tenant's keys are checked.
//!
//! A batch can name 65,535 partitions, and each is looked up under the lock that all tenants share. So a request with
//! many keys is checked in *slices*, which a GCRA spreads over time.

use std::time::Duration;

use crate::moment::Moment;

#[derive(Debug, Default)]
pub struct KeyChecks {
    due: Moment,
}

impl KeyChecks {
    /// So few are checked at any time.
    const FEW: usize = 16;
    pub const SLICE: usize = 1024;

    /// About what checking a new key takes.
    const EACH: Duration = Duration::from_micros(1);
    const BURST: Duration = Duration::from_millis(1);

    /// How many keys may be checked now, of a new request that has so many.
    #[inline]
    pub fn at_once(&self, keys: usize, now: Moment) -> usize {
        let is_due = keys <= Self::SLICE && self.due <= now + Self::BURST;
        if is_due || keys <= Self::FEW { usize::MAX } else { Self::FEW }
    }

    /// The same, for keys that will then be checked.
    #[inline]
    pub fn take(&mut self, keys: usize, now: Moment) -> usize {
        let most = self.at_once(keys, now);
        if (Self::FEW + 1..=most).contains(&keys) {
            self.reserve(keys, now);
        }
        most
    }

    /// When the next slice of so many keys may be checked.
    pub fn reserve(&mut self, keys: usize, now: Moment) -> Moment {
        let start = self.due.max(now);
        self.due = start + Self::EACH * u32::try_from(keys.min(Self::SLICE)).unwrap_or(u32::MAX);
        start.earlier_by(Self::BURST)
    }
}
