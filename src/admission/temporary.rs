//! Limits and denials that an operator sets for a while. They are rules that belong to no policy.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Admission,
    rules::{Rule, RuleId},
};
use crate::moment::Moment;

/// Of a proxy's own. Its fleet's count apart, so that neither kind keeps the other out.
const MAX_TEMPORARY: usize = 256;

/// What a temporary limit is on, as the operator wrote it. All that is given must fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Subject {
    pub tenant: Option<String>,
    pub address: Option<String>,
    pub table: Option<String>,
    /// A digest, never the text.
    pub statement: Option<String>,
    pub partition: Option<String>,
}

/// A temporary limit, as the operator wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    /// Eight hexadecimal digits, the same in all proxies that it was sent to.
    pub id: String,
    pub on: Subject,
    pub rate: Option<String>,
    pub fleet_rate: Option<String>,
    pub max_in_flight: Option<u64>,
    pub on_limit: Option<String>,
    pub deny: bool,
    /// How long it has left.
    pub seconds: u64,
}

impl fmt::Display for Order {
    /// It does not tell one partition from another, so it is fit for a log.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Subject { tenant, address, table, statement, partition } = &self.on;
        let named = |name, value: &Option<String>| {
            value.as_ref().map(|value| format!("{name} {}", value.escape_debug()))
        };
        let effect = [
            named("rate", &self.rate),
            named("fleet_rate", &self.fleet_rate),
            self.max_in_flight.map(|count| format!("max_in_flight {count}")),
            named("on_limit", &self.on_limit),
            self.deny.then(|| "deny".into()),
        ];
        let subject = [
            named("tenant", tenant),
            named("address", address),
            named("table", table),
            named("statement", statement),
            partition.as_ref().map(|_| "one partition".into()),
        ];
        let list = |items: &[Option<String>]| items.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
        write!(f, "{} on {}", list(&effect), list(&subject))
    }
}

#[derive(Debug)]
pub(super) struct Temporary {
    pub rule: Rule,
    order: Order,
    pub until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are {MAX_TEMPORARY} temporary limits already; remove one")]
pub struct TooManyLimits;

impl Admission {
    /// `rule` is what `order` says. It takes the place of one with the same id or, unless either is the fleet's,
    /// on the same subject.
    pub fn add_temporary(&mut self, order: Order, rule: Rule, now: Moment) -> Result<(), TooManyLimits> {
        let is_own = |order: &Order| order.fleet_rate.is_none();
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

    pub fn remove_temporary(&mut self, id: RuleId, now: Moment) -> Option<Order> {
        self.end_temporaries(|temporary| temporary.rule.id == id, now).pop()
    }

    pub fn expire_temporaries(&mut self, now: Moment) -> Vec<Order> {
        self.end_temporaries(|temporary| temporary.until <= now, now)
    }

    pub fn temporaries(&self, now: Moment) -> Vec<Order> {
        let left = |until: Moment| (until.0.saturating_sub(now.0)).div_ceil(1_000_000_000);
        self.temporaries
            .iter()
            .map(|held| Order { seconds: left(held.until), ..held.order.clone() })
            .collect()
    }

    fn end_temporaries(&mut self, ends: impl Fn(&Temporary) -> bool, now: Moment) -> Vec<Order> {
        let ended: Vec<_> =
            self.temporaries.extract_if(.., |held| ends(held)).map(|held| held.order).collect();
        if !ended.is_empty() {
            self.revise(now);
        }
        ended
    }
}
