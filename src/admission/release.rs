//! The end of a forwarded request. Its permit goes back to the limits, and its answer is shown to the node's
//! controller, its cost model and the breakers, and counted as its tenant's use.

use std::{sync::Arc, time::Duration};

use super::{
    ids::RouteId,
    keyed::KeyedLimits,
    permit::{Answer, Permit, Signal},
    rechecks::Recheck,
    registry::{Flow, Registry},
    stats::Use,
    waiters::Waiters,
};
use crate::{
    control::{Sample, Timing},
    limit::{BreakerState, Guarded, Trouble},
    moment::Moment,
    policy::{Enforcement, Exceeded, Priority},
};

/// `route` is the one that their connection now has. Results that are alike are learnt from together, which is most
/// of the work.
pub(super) fn release(
    registry: &mut Registry,
    keyed: &mut KeyedLimits,
    waiters: &mut Waiters,
    route: RouteId,
    ended: &[(Permit, Answer)],
    now: Moment,
) {
    let are_alike = |(one, first): &(Permit, Answer), (other, second): &(Permit, Answer)| {
        one.is_like(other) && first.signal == Signal::Result && second.signal == Signal::Result
    };
    for run in ended.chunk_by(are_alike) {
        let Some((first, _)) = run.first() else { continue };
        let Flow { route: admitted_on, key, .. } = registry.flows[first.flow];
        // A breaker that has seen failures counts each success.
        let is_sound = registry.nodes[key.node].breaker.is_sound()
            && registry.routes[admitted_on].breakers.is_sound(first.shape);
        for alike in run.chunks(if is_sound { run.len() } else { 1 }) {
            if admitted_on != route {
                registry.rechecks.push(Recheck::Route(admitted_on));
            }
            alike.iter().for_each(|(permit, answer)| give_back(registry, keyed, permit, *answer, now));
            if let Some(opened) = learn(registry, alike, now) {
                waiters.refuse_statement(registry, keyed, (admitted_on, first.shape), opened, now);
            }
            count_use(registry, alike, now);
            follow_runaways(registry, alike, now);
        }
    }
}

#[inline]
fn give_back(registry: &mut Registry, keyed: &mut KeyedLimits, permit: &Permit, answer: Answer, now: Moment) {
    let flow = &mut registry.flows[permit.flow];
    let tenant = &mut registry.tenants[flow.key.tenant];
    let moved = permit.bytes + answer.bytes;
    flow.in_flight -= 1;
    tenant.limits.limiter.settle(permit.charge, moved, now);
    tenant.stats.record_ended(permit.charge.bytes);
    registry.global.limiter.settle(permit.charge, moved, now);
    registry.nodes[flow.key.node].on_ended(permit.charge, permit.sent, permit.past_window);
    keyed.settle(&permit.claims, permit.bytes, moved, &mut registry.rechecks, now);
}

/// Learns from one answer, or from several results that are alike. Says so if their statement's breaker has opened.
fn learn(registry: &mut Registry, ended: &[(Permit, Answer)], now: Moment) -> Option<Exceeded> {
    let (permit, Answer { signal, .. }) = ended.first()?;
    let (last, _) = ended.last()?;
    let count = u32::try_from(ended.len()).ok()?;
    // Tombstones say something of the statement, and nothing of the node.
    let signal = match signal {
        Signal::Tombstones => Signal::Result,
        Signal::ReadFailure => Signal::Error,
        other => *other,
    };
    let flow = &registry.flows[permit.flow];
    let tenant = &mut registry.tenants[flow.key.tenant];
    let node = &mut registry.nodes[flow.key.node];
    let latency = now - permit.sent;
    match signal {
        Signal::Unsent => return None,
        Signal::Result | Signal::Error | Signal::ReadLate | Signal::Lost => {}
        _ => node.stats.record_signal(signal),
    }
    if !matches!(signal, Signal::Lost | Signal::ReadLate) {
        node.stats.record_latency(latency, count);
        tenant.stats.record_time(now - permit.arrived, count);
    }

    let statement = (tenant.serial, permit.shape.0);
    let baseline = match signal {
        Signal::Result | Signal::Backpressure => node.costs.learn(
            statement,
            ended.iter().map(|(_, answer)| answer.bytes),
            Timing { sent: permit.sent, latency, depth: permit.depth.max(node.seats() + 1) },
            node.controller.phase(permit.sent),
        ),
        Signal::Timeout => node.costs.learn_of_timeout(statement, permit.sent, latency),
        _ => None,
    };
    let overloaded = match signal {
        Signal::Backpressure | Signal::Overloaded => true,
        // While another tenant is served well, it is this one's queries that are slow.
        Signal::Timeout => !node.serves_others_than(tenant.serial, now),
        _ => false,
    };
    if overloaded || signal == Signal::Result {
        let share = tenant.limits.limiter.lease().map_or(1.0, |lease| lease.weight_share());
        let mut target_p99 = tenant.policy.target_p99.filter(|_| tenant.policy.mode == Enforcement::Enforce);
        if target_p99.is_some_and(|target| latency > target) {
            if node.is_filled_by_others(flow.in_flight + count) {
                node.protected = Some(Arc::clone(&tenant.name));
            } else {
                target_p99 = None;
            }
        }
        let sample = Sample {
            count,
            size: permit.charge.size,
            sent: permit.sent,
            depth: last.depth.midpoint(permit.depth),
            latency,
            baseline,
            expected: Duration::from_nanos(permit.charge.baseline),
            weight: share * flow.weight.get() as f64 / Priority::Normal.weight() as f64,
            target_p99,
            held_back: permit.held_back,
            overloaded,
        };
        node.on_answer(&sample, registry.epoch, now);
    }

    let breakers = &mut registry.routes[flow.route].breakers;
    let failed = matches!(signal, Signal::Timeout | Signal::Unavailable | Signal::Lost);
    if signal == Signal::Result && breakers.is_sound(permit.shape) {
        node.on_served(tenant.serial, now);
    }
    if !failed && node.breaker.record(false, permit.sent, now) == Some(BreakerState::Closed) {
        node.recover(now);
    }
    let changed = breakers.record(permit.shape, failed, permit.sent, now)?;
    // If nothing else was served meanwhile, it is the node that has recovered.
    if changed.state() == BreakerState::Closed && !node.has_served_since(changed.opened()) {
        node.recover(now);
    }
    (changed.state() == BreakerState::Open).then(|| changed.exceeded(Guarded::Statement, now))
}

/// Charges the tenant for the node's time. It comes after learning, which prices a statement's first answer.
fn count_use(registry: &mut Registry, ended: &[(Permit, Answer)], now: Moment) {
    let Some((permit, Answer { signal, .. })) = ended.first() else { return };
    if matches!(signal, Signal::Unsent | Signal::Overloaded) {
        return;
    }
    let flow = &registry.flows[permit.flow];
    let tenant = &mut registry.tenants[flow.key.tenant];
    let node = &mut registry.nodes[flow.key.node];
    let count = u32::try_from(ended.len()).unwrap_or(u32::MAX);
    let is_behind_others = node.is_filled_by_others(flow.in_flight + count);
    let statement = (tenant.serial, permit.shape.0);
    let each = node.costs.node_time(statement, permit.sent, is_behind_others, now);
    if matches!(signal, Signal::Result | Signal::Tombstones) {
        node.measured_capacity.on_results(count, each, permit.sent, now);
    }
    let mut used = Use { node_nanos: each * u64::from(count), ..Use::default() };
    for (permit, answer) in ended {
        used.requests += u64::from(permit.charge.tokens);
        used.bytes += permit.bytes + answer.bytes;
    }
    tenant.stats.record_use(permit.statement, used);
}

fn follow_runaways(registry: &mut Registry, ended: &[(Permit, Answer)], now: Moment) {
    let Some((permit, Answer { signal, .. })) = ended.first() else { return };
    let Flow { key, share, .. } = registry.flows[permit.flow];
    let trouble = match signal {
        Signal::Result => {
            let count = u32::try_from(ended.len()).unwrap_or(u32::MAX);
            return registry.shares[share].runaways.on_results(permit.statement, count);
        }
        Signal::Tombstones => Trouble::TombstoneWarnings,
        Signal::ReadFailure => Trouble::ReadFailures,
        // If the node has served nothing meanwhile, it is the node that fails.
        Signal::Timeout if registry.nodes[key.node].has_served_since(permit.sent) => Trouble::Timeouts,
        _ => return,
    };
    let settings = registry.policy().breaker;
    registry.shares[share].runaways.on_trouble(permit.statement, trouble, &settings, now);
}
