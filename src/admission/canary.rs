//! A changed policy on trial in some of the connections.

use std::time::Duration;

use super::{Admission, revise::Edition};
use crate::{moment::Moment, policy::Policy};

/// Fewer refusals than this roll nothing back, since a quiet start could make one look like many.
const MIN_REFUSALS: u64 = 10;

/// The requests of the connections on one side of a canary, since it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub requests: u64,
    pub refused: u64,
}

impl Tally {
    /// Counts a request that was refused on its arrival.
    pub(super) fn count_refusals(&mut self, count: u64) {
        self.requests += count;
        self.refused += count;
    }

    pub fn refused_percent(self) -> f64 {
        100.0 * self.refused as f64 / self.requests.max(self.refused).max(1) as f64
    }
}

#[derive(Debug)]
pub(super) struct Canary {
    pub edition: Edition,
    percent: u8,
    /// Each connection adds the percentage, and joins the canary if that makes a hundred.
    credit: u8,
    ends: Moment,
}

impl Canary {
    pub fn takes_next(&mut self) -> bool {
        self.credit += self.percent;
        self.credit.checked_sub(100).map(|left| self.credit = left).is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CanaryReport {
    pub percent: u8,
    pub ends_in: Duration,
    pub own: Tally,
    pub others: Tally,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CanaryEnd {
    Promoted,
    RolledBack(CanaryReport),
}

impl Admission {
    pub(super) fn start_canary(&mut self, edition: Edition, percent: u8, now: Moment) {
        // With this credit, even one connection is enough for a trial.
        let mut canary = Canary { ends: now + edition.policy.canary.duration, edition, percent, credit: 99 };
        // In the order of their ids, all control connections could fall on one side.
        let mut clients: Vec<_> = self.clients.iter_mut().map(|(_, client)| client).collect();
        self.rng.shuffle(&mut clients);
        clients.into_iter().for_each(|client| client.in_canary = canary.takes_next());
        (self.canary, self.tallies) = (Some(canary), Default::default());
    }

    /// Puts a policy in force for every connection, with no trial. A canary that was under way ends.
    pub fn set_policy(&mut self, policy: Policy, now: Moment) {
        self.edition = Edition::new(policy);
        self.canary = None;
        self.revise(now);
    }

    pub fn canary_report(&self, now: Moment) -> Option<CanaryReport> {
        let (canary, [others, own]) = (self.canary.as_ref()?, self.tallies);
        Some(CanaryReport { percent: canary.percent, ends_in: canary.ends - now, own, others })
    }

    /// Ends the canary, if it refuses too much or has lasted its time.
    pub fn review_canary(&mut self, now: Moment) -> Option<CanaryEnd> {
        let report = self.canary_report(now)?;
        let excess = report.own.refused_percent() - report.others.refused_percent();
        let failed = report.own.refused >= MIN_REFUSALS
            && excess > self.canary.as_ref()?.edition.policy.canary.max_refused;
        let canary = self.canary.take_if(|canary| failed || now >= canary.ends)?;
        if !failed {
            self.edition = canary.edition;
        }
        self.revise(now);
        Some(if failed { CanaryEnd::RolledBack(report) } else { CanaryEnd::Promoted })
    }
}
