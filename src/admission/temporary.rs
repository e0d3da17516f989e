//! Limits and denials that an operator sets for a while. They are rules that belong to no policy.

use std::time::Duration;

use super::Admission;
use crate::{
    moment::Moment,
    policy::{Rule, RuleId, TemporaryLimit},
};

/// Of a proxy's own. Its fleet's count apart, so that neither kind keeps the other out.
const MAX_TEMPORARY: usize = 256;

#[derive(Debug)]
pub(super) struct Temporary {
    pub rule: Rule,
    order: TemporaryLimit,
    pub until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are {MAX_TEMPORARY} temporary limits already; remove one")]
pub struct TooManyLimits;

impl Admission {
    /// `rule` is what `order` says. It takes the place of one with the same id or, unless either is the fleet's,
    /// on the same subject.
    pub fn add_temporary(
        &mut self,
        order: TemporaryLimit,
        rule: Rule,
        now: Moment,
    ) -> Result<(), TooManyLimits> {
        let is_own = |order: &TemporaryLimit| order.fleet_rate.is_none();
        let same_subject =
            |other: &Temporary| other.rule.matcher == rule.matcher && is_own(&order) && is_own(&other.order);
        let stays = |other: &Temporary| other.rule.id != rule.id && !same_subject(other);
        let of_its_kind = self.temporaries.iter().filter(|other| is_own(&other.order) == is_own(&order));
        if of_its_kind.filter(|other| stays(other)).count() >= MAX_TEMPORARY {
            return Err(TooManyLimits);
        }
        self.temporaries.retain(stays);
        self.temporaries.push(Temporary { until: now + Duration::from_secs(order.seconds), rule, order });
        self.revise(now);
        Ok(())
    }

    pub fn remove_temporary(&mut self, id: RuleId, now: Moment) -> Option<TemporaryLimit> {
        self.end_temporaries(|temporary| temporary.rule.id == id, now).pop()
    }

    pub fn expire_temporaries(&mut self, now: Moment) -> Vec<TemporaryLimit> {
        self.end_temporaries(|temporary| temporary.until <= now, now)
    }

    pub fn temporaries(&self, now: Moment) -> Vec<TemporaryLimit> {
        let left = |until: Moment| (until.0.saturating_sub(now.0)).div_ceil(1_000_000_000);
        self.temporaries
            .iter()
            .map(|held| TemporaryLimit { seconds: left(held.until), ..held.order.clone() })
            .collect()
    }

    fn end_temporaries(&mut self, ends: impl Fn(&Temporary) -> bool, now: Moment) -> Vec<TemporaryLimit> {
        let ended: Vec<_> =
            self.temporaries.extract_if(.., |held| ends(held)).map(|held| held.order).collect();
        if !ended.is_empty() {
            self.revise(now);
        }
        ended
    }
}
