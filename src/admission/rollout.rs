//! Which policy is in force: the stable one, a canary's in some of the connections, and temporary limits in all.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Release},
        },
    },
    time::Duration,
};

use crate::{
    moment::Moment,
    policy::{PolicyVersion, Rule, RuleId, RuleSet, TemporaryLimit, TenantPolicy},
};

/// Fewer refusals than this roll nothing back, since a quiet start could make one look like many.
const MIN_REFUSALS: u64 = 10;

/// Of a proxy's own. Its fleet's count apart, so that neither kind keeps the other out.
const MAX_TEMPORARY: usize = 256;

/// The requests of the connections on one side of a canary, since it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub requests: u64,
    pub refused: u64,
}

impl Tally {
    pub fn refused_percent(self) -> f64 {
        100.0 * self.refused as f64 / self.requests.max(self.refused).max(1) as f64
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are {MAX_TEMPORARY} temporary limits already; remove one")]
pub struct TooManyLimits;

/// The count of changes to the policy that a connection has seen. It is compared without the lock.
#[derive(Debug)]
pub(super) struct Revision {
    seen: u64,
    latest: Arc<AtomicU64>,
}

impl Revision {
    pub(super) fn is_stale(&self) -> bool {
        self.latest.load(Acquire) != self.seen
    }
}

/// A policy, and its rules together with the temporary ones.
#[derive(Clone, Debug)]
pub(super) struct InForce {
    pub version: Arc<PolicyVersion>,
    pub rules: Arc<RuleSet>,
}

#[derive(Debug)]
struct Canary {
    in_force: InForce,
    percent: u8,
    /// Each connection adds the percentage, and joins the canary if that makes a hundred.
    credit: u8,
    ends: Moment,
    own: Tally,
    others: Tally,
}

#[derive(Debug)]
struct Temporary {
    limit: TemporaryLimit,
    rule: Rule,
    until: Moment,
}

#[derive(Debug)]
pub(super) struct Rollout {
    stable: InForce,
    canary: Option<Canary>,
    temporaries: Vec<Temporary>,
    revision: Arc<AtomicU64>,
}

impl Rollout {
    pub(super) fn new(version: Arc<PolicyVersion>) -> Self {
        let stable = InForce { version, rules: Arc::default() };
        Self { stable, canary: None, temporaries: Vec::new(), revision: Arc::default() }
    }

    pub(super) fn stable(&self) -> &Arc<PolicyVersion> {
        &self.stable.version
    }

    pub(super) fn on_trial(&self) -> Option<&Arc<PolicyVersion>> {
        self.canary.as_ref().map(|canary| &canary.in_force.version)
    }

    pub(super) fn in_force(&self, in_canary: bool) -> &InForce {
        self.canary.as_ref().filter(|_| in_canary).map_or(&self.stable, |canary| &canary.in_force)
    }

    /// The tenant's settings in the canary, if they differ from the stable ones.
    pub(super) fn trial_of(&self, tenant: &str) -> Option<&TenantPolicy> {
        Some(self.on_trial()?.tenant(tenant)).filter(|policy| *policy != self.stable().tenant(tenant))
    }

    pub(super) fn revision(&self) -> Revision {
        Revision { seen: self.revision.load(Acquire), latest: Arc::clone(&self.revision) }
    }

    /// Makes every connection stale, so that it matches itself against what is now in force.
    pub(super) fn publish(&self) {
        self.revision.fetch_add(1, Release);
    }

    /// A canary that was under way ends.
    pub(super) fn set_stable(&mut self, version: Arc<PolicyVersion>) {
        self.stable.version = version;
        self.canary = None;
    }

    /// Makes the rule sets anew. `table_for` gives each rule the table for its keys, and is told when it ends.
    pub(super) fn number_rules(&mut self, mut table_for: impl FnMut(&Rule, Option<Moment>) -> u16) {
        let observes_global = self.stable().policy().observes_global();
        let hasher = self.stable.rules.hasher.clone();
        let trial = self.canary.as_mut().map(|canary| &mut canary.in_force);
        for in_force in [&mut self.stable].into_iter().chain(trial) {
            let lasting = in_force.version.policy().rules.iter().map(|rule| (rule, None));
            let temporary = self.temporaries.iter().map(|held| (&held.rule, Some(held.until)));
            let rules = lasting.chain(temporary).map(|(rule, until)| (table_for(rule, until), rule.clone()));
            in_force.rules =
                Arc::new(RuleSet { rules: rules.collect(), hasher: hasher.clone(), observes_global });
        }
    }

    pub(super) fn start_canary(&mut self, version: Arc<PolicyVersion>, percent: u8, now: Moment) {
        self.canary = Some(Canary {
            ends: now + version.policy().canary.duration,
            in_force: InForce { version, rules: Arc::clone(&self.stable.rules) },
            percent,
            // With this credit, even one connection is enough for a trial.
            credit: 99,
            own: Tally::default(),
            others: Tally::default(),
        });
    }

    /// Whether one more connection is to be in the canary.
    pub(super) fn draw_canary(&mut self) -> bool {
        let Some(canary) = &mut self.canary else { return false };
        canary.credit += canary.percent;
        let is_drawn = canary.credit >= 100;
        canary.credit %= 100;
        is_drawn
    }

    /// Counts towards the verdict on a canary. `more` is called only if there is one.
    pub(super) fn record(&mut self, in_canary: bool, more: impl FnOnce() -> Tally) {
        let Some(canary) = &mut self.canary else { return };
        let tally = if in_canary { &mut canary.own } else { &mut canary.others };
        let more = more();
        tally.requests += more.requests;
        tally.refused += more.refused;
    }

    pub(super) fn canary_report(&self, now: Moment) -> Option<CanaryReport> {
        let Canary { percent, ends, own, others, .. } = *self.canary.as_ref()?;
        Some(CanaryReport { percent, ends_in: ends - now, own, others })
    }

    /// Ends the canary, if it refuses too much or has lasted its time.
    pub(super) fn review_canary(&mut self, now: Moment) -> Option<CanaryEnd> {
        let report = self.canary_report(now)?;
        let excess = report.own.refused_percent() - report.others.refused_percent();
        let failed =
            report.own.refused >= MIN_REFUSALS && excess > self.on_trial()?.policy().canary.max_refused;
        let canary = self.canary.take_if(|canary| failed || now >= canary.ends)?;
        if failed {
            return Some(CanaryEnd::RolledBack(report));
        }
        self.stable = canary.in_force;
        Some(CanaryEnd::Promoted)
    }

    /// `rule` is what `limit` says. It takes the place of one with the same id or, unless either is the fleet's,
    /// on the same subject.
    pub(super) fn add_temporary(
        &mut self,
        limit: TemporaryLimit,
        rule: Rule,
        now: Moment,
    ) -> Result<(), TooManyLimits> {
        let is_own = |limit: &TemporaryLimit| limit.fleet_rate.is_none();
        let same_subject =
            |other: &Temporary| other.rule.matcher == rule.matcher && is_own(&limit) && is_own(&other.limit);
        let stays = |other: &Temporary| other.rule.id != rule.id && !same_subject(other);
        let of_its_kind = self.temporaries.iter().filter(|other| is_own(&other.limit) == is_own(&limit));
        if of_its_kind.filter(|other| stays(other)).count() >= MAX_TEMPORARY {
            return Err(TooManyLimits);
        }
        self.temporaries.retain(stays);
        self.temporaries.push(Temporary { until: now + Duration::from_secs(limit.seconds), rule, limit });
        Ok(())
    }

    pub(super) fn remove_temporary(&mut self, id: RuleId) -> Option<TemporaryLimit> {
        self.temporaries.extract_if(.., |held| held.rule.id == id).map(|held| held.limit).last()
    }

    pub(super) fn expire_temporaries(&mut self, now: Moment) -> Vec<TemporaryLimit> {
        self.temporaries.extract_if(.., |held| held.until <= now).map(|held| held.limit).collect()
    }

    /// Each with the time that it has left.
    pub(super) fn temporaries(&self, now: Moment) -> Vec<TemporaryLimit> {
        let left = |until: Moment| until.0.saturating_sub(now.0).div_ceil(1_000_000_000);
        let with_time_left =
            |held: &Temporary| TemporaryLimit { seconds: left(held.until), ..held.limit.clone() };
        self.temporaries.iter().map(with_time_left).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn version(text: &str) -> Arc<PolicyVersion> {
        let config = Config::parse(&format!("cassandra.nodes = 'db'\n{text}"), "test").unwrap();
        PolicyVersion::new(config.policy).into()
    }

    fn with_canary(percent: u8) -> Rollout {
        let mut rollout = Rollout::new(version(""));
        rollout.start_canary(version("[[tenants]]\nname = 'shop'\nrate = '5/s'"), percent, Moment::START);
        rollout
    }

    #[test]
    fn a_canary_takes_the_first_connection_and_then_its_share() {
        let mut rollout = with_canary(10);
        let drawn: Vec<_> = (0..30).filter(|_| rollout.draw_canary()).collect();
        assert_eq!(drawn, [0, 10, 20]);
        assert!(rollout.trial_of("shop").is_some() && rollout.trial_of("other").is_none());
    }

    #[test]
    fn a_canary_is_rolled_back_only_if_it_refuses_more_than_the_others() {
        let end = Moment::START + Duration::from_secs(300);
        let is_promoted = |own, others| {
            let mut rollout = with_canary(50);
            rollout.record(true, || Tally { requests: 100, refused: own });
            rollout.record(false, || Tally { requests: 100, refused: others });
            let is_promoted = rollout.review_canary(end) == Some(CanaryEnd::Promoted);
            assert_eq!(rollout.stable().policy().tenants.len(), usize::from(is_promoted));
            is_promoted
        };
        assert_eq!([is_promoted(9, 0), is_promoted(10, 0), is_promoted(50, 50)], [true, false, true]);
        assert_eq!(with_canary(50).review_canary(end.earlier_by(Duration::from_secs(1))), None);
    }
}
