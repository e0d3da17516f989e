//! Observe mode: limits that only say what they would have done. They have keys of their own, so they spend nothing
//! that an enforced limit needs.
//!
//! A request that would have waited spends at once, and leaves its key in debt. The debt stands for the queue
//! that there would have been. One that would have been refused spends nothing.

use std::sync::Arc;

use super::{
    exchange::ShadowDecision,
    keyed::{Demand, KeyedLimits, check_key},
    registry::{RouteKey, Tenant},
    stats::Outcome,
};
use crate::{
    moment::Moment,
    policy::{Claim, Exceeded, Limit, OnLimit, Request, Scope, Setting},
};

/// Shows a request that will be sent or queued to the limits that are only observed.
pub(super) fn decide(
    keyed: &mut KeyedLimits,
    tenant: &mut Tenant,
    route: RouteKey,
    request: &mut Request,
    demand: Demand,
    now: Moment,
) -> Option<ShadowDecision> {
    let observed = request.claims.iter().filter(|claim| claim.observed);
    let worst = observed
        .filter_map(|claim| decide_claim(keyed, tenant, route, *claim, demand, now))
        .min_by_key(|decision| decision.outcome != Outcome::Refused);
    if worst.is_none_or(|decision| decision.outcome != Outcome::Refused) {
        for claim in request.claims.iter_mut().filter(|claim| claim.observed) {
            keyed.spend(claim, demand, tenant, now);
        }
    }
    worst.inspect(|decision| tenant.stats.record_observed(decision.outcome, decision.exceeded.limit))
}

fn decide_claim(
    keyed: &mut KeyedLimits,
    tenant: &Tenant,
    route: RouteKey,
    claim: Claim,
    demand: Demand,
    now: Moment,
) -> Option<ShadowDecision> {
    let refused = |exceeded| Some(ShadowDecision { outcome: Outcome::Refused, exceeded });
    if let Some(rule) = keyed.rule(claim.id()).filter(|rule| rule.deny) {
        return refused(Exceeded::denied(rule.id.scope()));
    }
    let key = keyed.open(claim.id(), true, tenant, now)?;
    if key.limiter.lease().is_some() {
        key.value.observed_for.get_or_insert_with(|| Arc::clone(&tenant.name));
    }
    let exceeded = check_key(key, claim, demand, now).err()?;
    let wait = exceeded.retry_after.unwrap_or_default();
    let waiting = match exceeded.setting {
        Setting::Rate(rate) => (wait.as_secs_f64() * rate.per_second()).floor(),
        _ => key.limiter.in_flight().excess() as f64,
    };

    let on_limit = keyed.on_limit(claim.id(), route.on_limit);
    if on_limit == OnLimit::Reject || (wait > route.max_wait && !route.pauses_early) {
        return refused(exceeded);
    }
    // A full queue refuses, unless the connection would have been paused for it. It never is for a rule's.
    let purpose = keyed.purpose(claim.id())?;
    let (scope, limits) = purpose.limits(&tenant.policy);
    let pauses = tenant.policy.pauses_under(on_limit);
    let queues = [
        (scope, limits.max_queue.filter(|_| !pauses || purpose.rule().is_some())),
        (Scope::Tenant, tenant.policy.limits.max_queue.filter(|_| !pauses)),
    ];
    match queues.into_iter().find_map(|(scope, max)| Some((scope, max.filter(|max| waiting >= *max as f64)?)))
    {
        Some((scope, max)) => refused(Exceeded::new(Limit::Queue(scope), Setting::Count(max))),
        None => Some(ShadowDecision { outcome: Outcome::Delayed, exceeded }),
    }
}
