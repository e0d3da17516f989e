//! Refuses at once what would only fail slowly, so that drivers move on to another node.
//!
//! Each node has a breaker for connections that fail, and each tenant one of its own for each node, for
//! requests that do. So a tenant's bad queries open only its own.

use super::{Exceeded, Limit, Setting, policy};
use crate::moment::Moment;

/// How many requests a half-open breaker lets through, all of which must succeed.
const TRIALS: u32 = 3;

/// A run of failures goes on while there are at least this many for each success.
const FAILURES_PER_SUCCESS: u32 = 4;

/// Ordered by how much is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BreakerState {
    Closed,
    HalfOpen,
    Open,
}

#[derive(Debug)]
pub(super) struct Breaker {
    settings: policy::Breaker,
    /// Whether any success ends a run of failures, as it must where customers share the breaker.
    lenient: bool,
    state: BreakerState,
    /// When the state last changed. What was sent before says nothing about it.
    changed: Moment,
    /// When the run of failures began, or the trials did.
    since: Moment,
    failures: u32,
    successes: u32,
    trials: u32,
    /// When it last left the closed state.
    pub opened: Moment,
}

impl Breaker {
    pub fn new(settings: policy::Breaker, lenient: bool) -> Self {
        let start = Moment::START;
        Self {
            settings,
            lenient,
            state: BreakerState::Closed,
            changed: start,
            since: start,
            failures: 0,
            successes: 0,
            trials: 0,
            opened: start,
        }
    }

    pub fn update(&mut self, settings: policy::Breaker, now: Moment) {
        self.settings = settings;
        if !settings.enabled {
            self.change(BreakerState::Closed, now);
        }
    }

    pub fn state(&self) -> BreakerState {
        self.state
    }

    /// Whether it is closed, with no run of failures under way.
    pub fn is_sound(&self) -> bool {
        self.state == BreakerState::Closed && self.failures == 0
    }

    pub fn change(&mut self, state: BreakerState, now: Moment) {
        if self.state == BreakerState::Closed {
            self.opened = now;
        }
        (self.state, self.changed, self.since) = (state, now, now);
        (self.failures, self.successes, self.trials) = (0, 0, 0);
    }

    /// Acts on the time. Trials that a limit refused never report, so new ones are allowed after a while.
    pub fn tick(&mut self, now: Moment) {
        match self.state {
            _ if now - self.since < self.settings.open_for => {}
            BreakerState::Open => self.change(BreakerState::HalfOpen, now),
            BreakerState::HalfOpen => (self.since, self.trials) = (now, 0),
            BreakerState::Closed => {}
        }
    }

    pub fn check(&mut self, now: Moment) -> Result<(), Exceeded> {
        if self.state == BreakerState::Closed {
            return Ok(());
        }
        self.tick(now);
        if self.state == BreakerState::HalfOpen && self.trials < TRIALS {
            self.trials += 1;
            return Ok(());
        }
        Err(self.exceeded(now))
    }

    pub fn exceeded(&self, now: Moment) -> Exceeded {
        let open = self.state == BreakerState::Open;
        let state = if open { "open: this node is failing" } else { "half-open: this node is on trial" };
        let retry_after = open.then(|| self.since + self.settings.open_for - now);
        Exceeded { limit: Limit::Breaker, setting: Setting::Words(state), retry_after }
    }

    /// Learns how something begun at `sent` went, and gives the state if that has changed.
    pub fn record(&mut self, failed: bool, sent: Moment, now: Moment) -> Option<BreakerState> {
        if (self.is_sound() && !failed) || !self.settings.enabled || sent < self.changed {
            return None;
        }
        if self.is_sound() {
            self.since = now;
        }
        let count = if failed { &mut self.failures } else { &mut self.successes };
        *count = count.saturating_add(1);
        let next = match self.state {
            BreakerState::HalfOpen if failed => BreakerState::Open,
            BreakerState::HalfOpen if self.successes >= TRIALS => BreakerState::Closed,
            BreakerState::Closed if !failed => {
                if self.lenient || self.successes > self.failures / FAILURES_PER_SUCCESS {
                    (self.failures, self.successes) = (0, 0);
                }
                return None;
            }
            // A pause at the node times many requests out at once, and is over by then.
            BreakerState::Closed
                if self.failures >= self.settings.min_failures.get()
                    && now - self.since >= self.settings.failing_for =>
            {
                BreakerState::Open
            }
            _ => return None,
        };
        self.change(next, now);
        Some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment(millis * 1_000_000)
    }

    /// When it opened, given one outcome every 10 ms for ten seconds.
    fn opens(lenient: bool, fails: impl Fn(u64) -> bool) -> Option<u64> {
        let mut breaker = Breaker::new(policy::Breaker::default(), lenient);
        (0..1000)
            .find(|step| breaker.record(fails(*step), at(step * 10), at(step * 10)).is_some())
            .map(|step| step * 10)
    }

    #[test]
    fn it_opens_on_a_lasting_run_of_mostly_failures() {
        assert_eq!(opens(false, |_| true), Some(1000));
        assert_eq!(opens(false, |step| step % 10 != 9), Some(1000));
        assert_eq!(opens(false, |step| step % 3 != 0), None);
        assert_eq!(opens(false, |step| step < 90), None);
        assert_eq!(opens(true, |step| step % 10 != 9), None);
    }

    #[test]
    fn trials_that_never_report_are_replaced() {
        let mut breaker = Breaker::new(policy::Breaker::default(), false);
        breaker.change(BreakerState::Open, at(0));
        let passed = [1999, 2000, 3999, 4000]
            .map(|millis| (0..10).filter(|_| breaker.check(at(millis)).is_ok()).count());
        assert_eq!(passed, [0, 3, 0, 3]);
        assert_eq!(breaker.record(true, at(1000), at(4001)), None);
        assert_eq!(breaker.record(true, at(4000), at(4001)), Some(BreakerState::Open));
    }
}
