//! The end of a forwarded request. Its permit goes back to the limits, and its answer is shown to the node's
//! controller, its cost model and the breakers, and counted as its tenant's use.

use std::{iter, sync::Arc, time::Duration};

use super::{
    ids::RouteId,
    keyed::KeyedLimits,
    permit::{Answer, Permit, Signal},
    rechecks::Recheck,
    registry::{Flow, Node, Registry, Tenant},
    stats::Use,
    waiters::Waiters,
};
use crate::{
    control::{Sample, Timing},
    limit::{BreakerState, Guarded, Runaways, StatementBreakers, Trouble},
    moment::Moment,
    policy::{self, Enforcement, Exceeded, Priority},
};

/// `route` is the one that their connection now has.
pub(super) fn release(
    registry: &mut Registry,
    keyed: &mut KeyedLimits,
    waiters: &mut Waiters,
    route: RouteId,
    ended: &[(Permit, Answer)],
    now: Moment,
) {
    let settings = registry.policy().breaker;
    for (permit, answer) in ended {
        let flow = &mut registry.flows[permit.flow];
        let (admitted_on, moved) = (flow.route, permit.bytes + answer.bytes);
        if admitted_on != route {
            registry.rechecks.push(Recheck::Route(admitted_on));
        }
        registry.reserve.give_back(registry.global.limiter.bytes_mut(), permit);
        registry.global.limiter.settle(permit.charge, moved, now);
        keyed.settle(&permit.claims, permit.bytes, moved, &mut registry.rechecks, now);
        let (tenant, node) = (&mut registry.tenants[flow.key.tenant], &mut registry.nodes[flow.key.node]);
        let runaways = &mut registry.shares[flow.share].runaways;
        let mut ended = Ended { permit, answer: *answer, flow, tenant, node, now };
        ended.give_back();
        if answer.signal == Signal::Unsent {
            continue;
        }
        ended.learn(registry.epoch);
        ended.count_use();
        let opened = ended.tell_breakers(&mut registry.routes[admitted_on].breakers);
        ended.follow_runaways(runaways, &settings);
        if let Some(opened) = opened {
            waiters.refuse_statement(registry, keyed, (admitted_on, permit.shape), opened, now);
        }
    }
}

/// The requests of one permit, with what they belong to.
struct Ended<'a> {
    permit: &'a Permit,
    answer: Answer,
    flow: &'a mut Flow,
    tenant: &'a mut Tenant,
    node: &'a mut Node,
    now: Moment,
}

impl Ended<'_> {
    fn give_back(&mut self) {
        let Permit { charge, bytes, .. } = *self.permit;
        self.flow.in_flight -= charge.requests;
        self.tenant.limits.limiter.settle(charge, bytes + self.answer.bytes, self.now);
        self.tenant.stats.record_ended(charge.requests, charge.bytes);
        self.node.on_ended(self.permit);
    }

    /// Tombstones say something of the statement, and nothing of the node.
    fn signal_of_node(&self) -> Signal {
        match self.answer.signal {
            Signal::Tombstones => Signal::Result,
            Signal::ReadFailure => Signal::Error,
            other => other,
        }
    }

    fn statement(&self) -> (u64, u64) {
        (self.tenant.serial, self.permit.shape.0)
    }

    /// How many its flow had in flight, these included.
    fn of_flow(&self) -> u32 {
        self.flow.in_flight + self.permit.count()
    }

    fn is_behind_others(&self) -> bool {
        self.node.is_filled_by_others(self.of_flow())
    }

    /// Shows the answers to the statistics, the cost model and the controller.
    fn learn(&mut self, epoch: Duration) {
        let (&Permit { sent, depth, charge, .. }, count, now) = (self.permit, self.permit.count(), self.now);
        let (signal, statement, latency) = (self.signal_of_node(), self.statement(), now - sent);
        let each = |sum: u64| sum / u64::from(count);
        match signal {
            Signal::Lost | Signal::ReadLate => return,
            Signal::Result | Signal::Error => {}
            _ => self.node.stats.record_signal(signal),
        }
        self.node.stats.record_latency(latency, count);
        self.tenant.stats.record_time(now - self.permit.arrived, count);

        let (baseline, overloaded) = match signal {
            Signal::Result | Signal::Backpressure => {
                let sizes = iter::repeat_n(each(self.answer.bytes), count as usize);
                let timing = Timing { sent, latency, depth: depth.max(self.node.in_window() + 1) };
                let phase = self.node.controller.phase(sent);
                (self.node.costs.learn(statement, sizes, timing, phase), signal == Signal::Backpressure)
            }
            Signal::Timeout => {
                self.node.costs.learn_of_timeout(statement, sent, latency);
                // While another tenant is served well, it is this one's queries that are slow.
                (None, !self.node.serves_others_than(self.tenant.serial, now))
            }
            _ => (None, signal == Signal::Overloaded),
        };
        if overloaded || signal == Signal::Result {
            let share = self.tenant.limits.limiter.lease().map_or(1.0, |lease| lease.weight_share());
            let sample = Sample {
                count,
                size: each(charge.size),
                sent,
                depth: depth + (count - 1) / 2,
                of_flow: self.of_flow(),
                latency,
                baseline,
                expected: Duration::from_nanos(each(charge.baseline)),
                weight: share * self.flow.weight.get() as f64 / Priority::Normal.weight() as f64,
                target_p99: self.target_p99(latency),
                held_back: self.permit.held_back,
                overloaded,
            };
            self.node.on_answer(&sample, epoch, now);
        }
    }

    /// The tenant's, unless its own load has made it miss that.
    fn target_p99(&mut self, latency: Duration) -> Option<Duration> {
        let policy = &self.tenant.policy;
        let target = policy.target_p99.filter(|_| policy.mode == Enforcement::Enforce)?;
        if latency > target {
            self.is_behind_others().then_some(())?;
            self.node.protected = Some(Arc::clone(&self.tenant.name));
        }
        Some(target)
    }

    /// Charges the tenant for the node's time. It comes after learning, which prices a statement's first answer.
    fn count_use(&mut self) {
        let (sent, count, Answer { signal, bytes }) = (self.permit.sent, self.permit.count(), self.answer);
        if signal == Signal::Overloaded {
            return;
        }
        let each = self.node.costs.node_time(self.statement(), sent, self.is_behind_others(), self.now);
        if matches!(signal, Signal::Result | Signal::Tombstones) {
            let has_queued = self.permit.held_back && self.node.controller.has_met_limit();
            self.node.measured_capacity.on_results(count, each, sent, has_queued, self.now);
        }
        let used = Use {
            requests: self.permit.charge.tokens.into(),
            node_nanos: each * u64::from(count),
            bytes: self.permit.bytes + bytes,
        };
        self.tenant.stats.record_use(self.permit.statement, used);
    }

    /// Says so if the statement's breaker has opened.
    fn tell_breakers(&mut self, breakers: &mut StatementBreakers) -> Option<Exceeded> {
        let (&Permit { shape, sent, .. }, signal, now) = (self.permit, self.signal_of_node(), self.now);
        let failed = matches!(signal, Signal::Timeout | Signal::Unavailable | Signal::Lost);
        let (node, mut opened) = (&mut *self.node, None);
        for _ in 0..self.permit.count() {
            let is_sound = breakers.is_sound(shape);
            if signal == Signal::Result && is_sound {
                node.on_served(self.tenant.serial, now);
            }
            if !failed && is_sound && node.breaker.is_sound() {
                break;
            }
            if !failed && node.breaker.record(false, sent, now) == Some(BreakerState::Closed) {
                node.recover(now);
            }
            let Some(changed) = breakers.record(shape, failed, sent, now) else { continue };
            match changed.state() {
                BreakerState::Open => opened = Some(changed.exceeded(Guarded::Statement, now)),
                // If nothing else was served meanwhile, it is the node that has recovered.
                BreakerState::Closed if !node.has_served_since(changed.opened()) => node.recover(now),
                _ => {}
            }
        }
        opened
    }

    fn follow_runaways(&self, runaways: &mut Runaways, settings: &policy::Breaker) {
        let Permit { statement, sent, .. } = *self.permit;
        let trouble = match self.answer.signal {
            Signal::Result => return runaways.on_results(statement, self.permit.count()),
            Signal::Tombstones => Trouble::TombstoneWarnings,
            Signal::ReadFailure => Trouble::ReadFailures,
            // If the node has served nothing meanwhile, it is the node that fails.
            Signal::Timeout if self.node.has_served_since(sent) => Trouble::Timeouts,
            _ => return,
        };
        runaways.on_trouble(statement, trouble, settings, self.now);
    }
}
