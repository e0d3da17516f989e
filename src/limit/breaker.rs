//! Refuses at once what would only fail slowly, so that drivers move on to another node.
//!
//! Each node has a breaker for connections that fail. Each of a tenant's statements has one of its own for each node,
//! which opens only if none of its requests succeeds. So nothing that works is refused because something else fails.

use std::time::Duration;

use crate::{
    hashing::HashMap,
    moment::Moment,
    policy::{self, Exceeded, Limit, Setting},
    statement::Digest,
};

/// How many requests a half-open breaker lets through, all of which must succeed.
const TRIALS: u32 = 3;

/// How many failing statements are followed on one route. Any others go to the node, as they would directly.
const MAX_FAILING: usize = 64;
/// A statement's breaker is forgotten when the statement has not failed for this long, beyond `open_for`.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// Ordered by how much is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BreakerState {
    Closed,
    HalfOpen,
    Open,
}

#[derive(Clone, Copy, Debug)]
pub enum Guarded {
    Node,
    Statement,
}

#[derive(Clone, Debug)]
pub struct Breaker {
    settings: policy::Breaker,
    state: BreakerState,
    /// When the state last changed. What was sent before says nothing about it.
    changed: Moment,
    /// When the run of failures began, or the trials did.
    since: Moment,
    failures: u32,
    successes: u32,
    trials: u32,
    /// When it last left the closed state.
    opened: Moment,
}

impl Breaker {
    pub fn new(settings: policy::Breaker) -> Self {
        let start = Moment::START;
        Self {
            settings,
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

    pub fn opened(&self) -> Moment {
        self.opened
    }

    /// Whether it is closed, with no run of failures under way.
    pub fn is_sound(&self) -> bool {
        self.state == BreakerState::Closed && self.failures == 0
    }

    pub fn change(&mut self, state: BreakerState, now: Moment) {
        if self.state == BreakerState::Closed {
            self.opened = now;
        }
        *self = Self { state, changed: now, since: now, failures: 0, successes: 0, trials: 0, ..*self };
    }

    /// Acts on the time. Trials that a limit refused never report, so new ones are allowed after a while.
    pub fn tick(&mut self, now: Moment) {
        match self.state {
            _ if now - self.since < self.settings.open_for => {}
            BreakerState::Open => self.change(BreakerState::HalfOpen, now),
            BreakerState::HalfOpen => {
                self.since = now;
                self.trials = 0;
            }
            BreakerState::Closed => {}
        }
    }

    /// Whether one more request may go. One that a half-open breaker allows is a trial.
    pub fn allows(&mut self, now: Moment) -> bool {
        if self.state == BreakerState::Closed {
            return true;
        }
        self.tick(now);
        let is_trial = self.state == BreakerState::HalfOpen && self.trials < TRIALS;
        self.trials += u32::from(is_trial);
        is_trial
    }

    pub fn exceeded(&self, guarded: Guarded, now: Moment) -> Exceeded {
        let open = self.state == BreakerState::Open;
        let words = match guarded {
            Guarded::Node if open => "open: this node is failing",
            Guarded::Node => "half-open: this node is on trial",
            Guarded::Statement if open => "open: this statement is failing on this node",
            Guarded::Statement => "half-open: this statement is on trial",
        };
        let retry_after = open.then(|| self.since + self.settings.open_for - now);
        Exceeded { limit: Limit::Breaker, setting: Setting::Words(words), retry_after }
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
                self.failures = 0;
                self.successes = 0;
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

/// The breakers of one tenant's statements at one node. Only a statement that has just failed has one.
#[derive(Debug)]
pub struct StatementBreakers {
    settings: policy::Breaker,
    /// Each with the time of its statement's last failure.
    failing: HashMap<Digest, (Breaker, Moment)>,
}

impl StatementBreakers {
    pub fn new(settings: policy::Breaker) -> Self {
        Self { settings, failing: HashMap::default() }
    }

    pub fn update(&mut self, settings: policy::Breaker, now: Moment) {
        self.settings = settings;
        self.failing.values_mut().for_each(|(breaker, _)| breaker.update(settings, now));
        self.tick(now);
    }

    pub fn worst_state(&self) -> BreakerState {
        self.failing.values().map(|(breaker, _)| breaker.state).max().unwrap_or(BreakerState::Closed)
    }

    /// Whether the statement has no run of failures under way.
    pub fn is_sound(&self, shape: Digest) -> bool {
        !self.failing.contains_key(&shape)
    }

    pub fn check(&mut self, shape: Digest, now: Moment) -> Result<(), Exceeded> {
        let Some((breaker, _)) = self.failing.get_mut(&shape) else { return Ok(()) };
        if breaker.allows(now) { Ok(()) } else { Err(breaker.exceeded(Guarded::Statement, now)) }
    }

    /// Learns how a request sent at `sent` went, and gives its statement's breaker if that has changed its state.
    pub fn record(&mut self, shape: Digest, failed: bool, sent: Moment, now: Moment) -> Option<Breaker> {
        if failed && self.failing.len() < MAX_FAILING {
            self.failing.entry(shape).or_insert_with(|| (Breaker::new(self.settings), now));
        }
        let (breaker, last_failed) = self.failing.get_mut(&shape)?;
        if failed {
            *last_failed = now;
        }
        let changed = breaker.record(failed, sent, now).map(|_| breaker.clone());
        if breaker.is_sound() {
            self.failing.remove(&shape);
        }
        changed
    }

    pub fn tick(&mut self, now: Moment) {
        self.failing.retain(|_, (breaker, last_failed)| {
            breaker.tick(now);
            !breaker.is_sound() && now - *last_failed < self.settings.open_for + FORGET_AFTER
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment(millis * 1_000_000)
    }

    /// When it opened, given one outcome every 10 ms for ten seconds.
    fn opens(fails: impl Fn(u64) -> bool) -> Option<u64> {
        let mut breaker = Breaker::new(policy::Breaker::default());
        (0..1000)
            .find(|step| breaker.record(fails(*step), at(step * 10), at(step * 10)).is_some())
            .map(|step| step * 10)
    }

    #[test]
    fn it_opens_on_a_lasting_run_of_nothing_but_failures() {
        assert_eq!(opens(|_| true), Some(1000));
        assert_eq!(opens(|step| step % 50 != 49), None);
        assert_eq!(opens(|step| step < 90), None);
    }

    #[test]
    fn failing_statements_are_followed_up_to_a_bound_and_forgotten_once_they_are_no_longer_sent() {
        let mut breakers = StatementBreakers::new(policy::Breaker::default());
        let shapes = || (0..100).map(Digest);
        for millis in [0, 300, 600, 900, 1200] {
            shapes().for_each(|shape| _ = breakers.record(shape, true, at(millis), at(millis)));
        }
        assert_eq!(shapes().filter(|shape| breakers.check(*shape, at(1300)).is_err()).count(), MAX_FAILING);
        breakers.tick(at(63_000));
        assert_eq!(breakers.worst_state(), BreakerState::HalfOpen);
        breakers.tick(at(64_000));
        assert!(shapes().all(|shape| breakers.is_sound(shape)));
    }

    #[test]
    fn trials_that_never_report_are_replaced() {
        let mut breaker = Breaker::new(policy::Breaker::default());
        breaker.change(BreakerState::Open, at(0));
        let passed =
            [1999, 2000, 3999, 4000].map(|millis| (0..10).filter(|_| breaker.allows(at(millis))).count());
        assert_eq!(passed, [0, 3, 0, 3]);
        assert_eq!(breaker.record(true, at(1000), at(4001)), None);
        assert_eq!(breaker.record(true, at(4000), at(4001)), Some(BreakerState::Open));
    }
}
