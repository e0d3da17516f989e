//! Refuses on its arrival a request that could not be sent within `max_wait`.
//!
//! Otherwise an overloaded tenant's queue would hold many times what can leave it in time, and a driver would run out of
//! stream ids, or wait for the same refusal from each node in turn.

use std::time::Duration;

use super::{
    Admission, FlowId,
    flow::Stage,
    line::{Tag, Weight},
    meter::Gate,
};
use crate::{
    moment::Moment,
    policy::{Exceeded, OnLimit, Request},
};

/// A request's place in its flow: the tokens ahead of it, and its own.
#[derive(Clone, Copy, Debug)]
struct Position {
    flow: FlowId,
    /// The flow's place in the line that it stands in.
    tag: Option<Tag>,
    ahead: u64,
    own: u32,
}

impl Admission {
    /// Fails if the request would wait past its deadline in a pen, in its flow, or for its tenant's or the global rate.
    pub(super) fn check_deadline(
        &mut self,
        id: FlowId,
        demand: &Request,
        now: Moment,
    ) -> Result<(), Exceeded> {
        let flow = &self.flows[id];
        let route = &self.routes[flow.route];
        // The operator has asked for this tenant to be slowed rather than refused, for as long as that takes.
        if route.key.on_limit == OnLimit::Backpressure && demand.arrived.is_none() {
            return Ok(());
        }
        let left = demand.arrived.unwrap_or(now) + route.key.max_wait - now;
        let in_time = |wait: Option<Exceeded>| check_wait(wait, left);

        let owner = self.pen_owner(id);
        for claim in demand.claims.iter().filter(|claim| !claim.observed) {
            let rule = self.tables.rule(claim.pen()).map(|rule| rule.id);
            if self.temporaries.iter().any(|limit| Some(limit.rule.id) == rule && limit.until < now + left) {
                continue;
            }
            let Some(pen) = self.tables.pen(claim.pen()) else { continue };
            let ahead = pen.backlog.tokens_ahead_of(owner);
            in_time(pen.meter.wait_behind(ahead, claim.tokens, now))?;
            in_time(pen.cause.and_then(|cause| pen.backlog.wait_behind(ahead, cause)))?;
        }

        let head = flow.head.map_or(0, |head| self.tickets[head].demand.statements);
        let ahead = flow.backlog.tokens_ahead_of(demand.owner()) + u64::from(head);
        in_time(flow.cause.and_then(|cause| flow.backlog.wait_behind(ahead, cause)))?;
        // These have paid their tenant's rate before they wait.
        if flow.key.on_limit == OnLimit::Reject {
            return Ok(());
        }
        let tag = flow.place.map(|(_, tag)| tag);
        let position = Position { flow: id, tag, ahead, own: demand.statements };
        let tenant = &mut self.tenants[flow.key.tenant].gate;
        in_time(wait_at(tenant, flow.weight_in(Stage::Tenant), position, now))?;
        in_time(wait_at(&mut self.global, flow.weight_in(Stage::Global), position, now))
    }
}

/// While the flow works off what is ahead in it, the others in line are served by their weights, until they run out.
fn wait_at(gate: &mut Gate, weight: Weight, position: Position, now: Moment) -> Option<Exceeded> {
    let others = gate.line.weight_beside(position.flow, position.tag);
    let by_others = position.ahead.saturating_mul(others) / weight.get();
    let ahead = position.ahead.saturating_add(by_others).min(gate.waiting_tokens);
    gate.meter.wait_behind(ahead, position.own, now)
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
