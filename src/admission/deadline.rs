//! Refuses on its arrival a request that could not be sent within `max_wait`.
//!
//! Otherwise an overloaded tenant's queue would hold many times what can leave it in time, and a driver would run out of
//! stream ids, or wait for the same refusal from each node in turn.

use std::time::Duration;

use super::{
    ids::{FlowId, WaiterId},
    keyed::{KeyedLimits, Purpose},
    registry::{Registry, Stage},
    waiters::{Waiters, owner_at_key},
};
use crate::{
    moment::Moment,
    policy::{Exceeded, OnLimit, Request},
    queue::Backlog,
};

/// Fails if the request would wait past its deadline for a key, in its flow, or for its tenant's or the global rate.
/// It looks at the first `most` keys of each table.
pub(super) fn check(
    registry: &mut Registry,
    keyed: &mut KeyedLimits,
    waiters: &Waiters,
    id: FlowId,
    (request, most): (&Request, usize),
    now: Moment,
) -> Result<(), Exceeded> {
    let flow = &registry.flows[id];
    // The operator has asked for this tenant to be slowed rather than refused, for as long as that takes.
    if flow.key.on_limit == OnLimit::Backpressure && request.arrived.is_none() {
        return Ok(());
    }
    let left = request.deadline(flow.key.max_wait).unwrap_or(now + flow.key.max_wait) - now;

    let owner = owner_at_key(registry, id);
    for claim in request.leading_claims(most).filter(|claim| !claim.observed) {
        let ends_in_time =
            matches!(keyed.purpose(claim.id()), Some(Purpose::Rule(_, Some(end))) if *end < now + left);
        let Some(key) = keyed.find(claim.id()).filter(|_| !ends_in_time) else { continue };
        let ahead = key.value.backlog.tokens_ahead_of(owner);
        check_wait(key.limiter.wait_behind(ahead, claim.tokens, now), left)?;
        check_wait(wait_in(&key.value.backlog, ahead, key.value.cause), left)?;
    }

    let ahead =
        flow.backlog.tokens_ahead_of(request.owner()) + flow.head.map_or(0, |head| waiters[head].tokens());
    check_wait(wait_in(&flow.backlog, ahead, flow.cause), left)?;
    // These have paid their tenant's rate before they wait.
    if flow.key.on_limit == OnLimit::Reject {
        return Ok(());
    }
    let tenant = &mut registry.tenants[flow.key.tenant].limits;
    for (stage, limits) in [(Stage::Tenant, tenant), (Stage::Global, &mut registry.global)] {
        // While the flow works off what is ahead in it, the others are served by their weights, until they run out.
        let others = limits.waiting.weight_beside(id, flow.place.map(|(_, tag)| tag));
        let by_others = ahead.saturating_mul(others) / flow.weight_at(stage).get();
        let ahead = ahead.saturating_add(by_others).min(limits.waiting_tokens);
        check_wait(limits.limiter.wait_behind(ahead, request.statements, now), left)?;
    }
    Ok(())
}

/// What holds a backlog up, with how long `ahead` tokens take at its measured pace.
fn wait_in(backlog: &Backlog<WaiterId>, ahead: u64, cause: Option<Exceeded>) -> Option<Exceeded> {
    Some(Exceeded { retry_after: Some(backlog.wait_behind(ahead)?), ..cause? })
}

/// `wait` is the limit with how long it will hold the request. The refusal says when that will be short enough.
fn check_wait(wait: Option<Exceeded>, left: Duration) -> Result<(), Exceeded> {
    match wait {
        Some(exceeded @ Exceeded { retry_after: Some(wait), .. }) if wait > left => {
            Err(Exceeded { retry_after: Some(wait - left), ..exceeded })
        }
        _ => Ok(()),
    }
}
