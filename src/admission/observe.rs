//! Limits that only say what they would have done.
//!
//! A request that would have waited spends at once, and leaves the pen in debt. The debt stands for the queue
//! that there would have been. One that would have been refused spends nothing.

use std::sync::Arc;

use super::{Admission, Outcome, RouteId, pens::Pen};
use crate::{
    moment::Moment,
    policy::{Claim, Exceeded, Limit, OnLimit, Request, Scope, Setting},
};

/// What would have become of a request: it would have been delayed or refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShadowDecision {
    pub outcome: Outcome,
    pub exceeded: Exceeded,
}

impl ShadowDecision {
    pub fn explain(&self, tenant: &str) -> String {
        let Exceeded { limit, setting, .. } = self.exceeded;
        let outcome = self.outcome.name();
        format!(
            "cql-throttle: tenant \"{tenant}\" would have been {outcome} by {limit} ({setting}), which is not enforced yet"
        )
    }
}

impl Admission {
    pub(super) fn foresee(
        &mut self,
        demand: &mut Request,
        route: RouteId,
        now: Moment,
    ) -> Option<ShadowDecision> {
        let observed = demand.claims.iter().filter(|claim| claim.observed);
        let foreseen = observed
            .filter_map(|claim| self.foresee_claim(*claim, demand.bytes, route, now))
            .min_by_key(|foreseen| foreseen.outcome != Outcome::Refused);
        if foreseen.is_none_or(|foreseen| foreseen.outcome != Outcome::Refused) {
            for claim in demand.claims.iter_mut().filter(|claim| claim.observed) {
                *claim = self.spend(*claim, demand.bytes, route, now);
            }
        }
        let counters = &mut self.tenants[self.routes[route].key.tenant].counters;
        foreseen.inspect(|foreseen| counters.observe(foreseen.outcome, foreseen.exceeded.limit))
    }

    fn foresee_claim(
        &mut self,
        claim: Claim,
        bytes: u64,
        id: RouteId,
        now: Moment,
    ) -> Option<ShadowDecision> {
        let refused = |exceeded| Some(ShadowDecision { outcome: Outcome::Refused, exceeded });
        if let Some(rule) = self.tables.rule(claim.pen()).filter(|rule| rule.deny) {
            return refused(Exceeded::denied(rule.id.scope()));
        }
        self.open_pen(claim.pen(), id, now)?;
        let Pen { meter, owner, .. } = self.tables.pen(claim.pen())?;
        if meter.lease.is_some() && owner.is_none() {
            *owner = Some(Arc::clone(&self.tenants[self.routes[id].key.tenant].name));
        }
        let exceeded = meter.check(claim.charge(bytes), now).err()?;
        let wait = exceeded.retry_after.unwrap_or_default();
        let waiting = match exceeded.setting {
            Setting::Rate(rate) => (wait.as_secs_f64() * rate.per_second()).floor(),
            _ => meter.in_flight.used.saturating_sub(meter.in_flight.max) as f64,
        };

        let (route, on_limit) = (&self.routes[id], self.on_limit_in(claim.pen(), id));
        if on_limit == OnLimit::Reject || (wait > route.key.max_wait && route.drain.is_none()) {
            return refused(exceeded);
        }
        let tenant = &self.tenants[route.key.tenant].policy;
        let (scope, limits) =
            self.tables.by_number.get(&claim.pen().table)?.purpose.limits(tenant, &self.edition.policy);
        let pauses = on_limit == OnLimit::Backpressure && tenant.split_by.is_none();
        let own = limits.max_queue.filter(|_| !pauses || self.tables.rule(claim.pen()).is_some());
        let queues = [(scope, own), (Scope::Tenant, tenant.limits.max_queue.filter(|_| !pauses))];
        match queues
            .into_iter()
            .find_map(|(scope, max)| Some((scope, max.filter(|max| waiting >= *max as f64)?)))
        {
            Some((scope, max)) => refused(Exceeded::new(Limit::Queue(scope), Setting::Count(max))),
            None => Some(ShadowDecision { outcome: Outcome::Delayed, exceeded }),
        }
    }
}
