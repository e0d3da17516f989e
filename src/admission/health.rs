//! What answers and dials say about a node, and who is told: its window, its costs and the breakers.

use super::{Admission, BreakerState, Permit, RouteId, breaker::Guarded, flow::Flow};
use crate::{
    control::{Sample, Timing},
    moment::Moment,
    policy::{Exceeded, Priority},
    statement::Digest,
};

/// How a forwarded request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub bytes: u64,
    pub signal: Signal,
}

impl Answer {
    pub const LOST: Self = Self { bytes: 0, signal: Signal::Lost };
    pub const UNSENT: Self = Self { bytes: 0, signal: Signal::Unsent };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Result,
    /// A result, with a warning that the node has stopped reading.
    Backpressure,
    Overloaded,
    Timeout,
    Unavailable,
    /// Any other error. It can be quick because nothing was done, so it says nothing about the node's load.
    Error,
    /// A result that the proxy was late to read, for its client's sake. Its latency says nothing about the node.
    ReadLate,
    /// The node's connection closed first, or the node has not answered in time.
    Lost,
    /// The client left before it was sent.
    Unsent,
}

impl Admission {
    pub(super) fn check_breakers(
        &mut self,
        route: RouteId,
        shape: Digest,
        now: Moment,
    ) -> Result<(), Exceeded> {
        let route = &mut self.routes[route];
        let breaker = &mut self.nodes[route.key.node].breaker;
        if !breaker.allows(now) {
            return Err(breaker.exceeded(Guarded::Node, now));
        }
        route.breakers.check(shape, now)
    }

    /// Whether neither of the request's breakers has a run of failures under way.
    pub(super) fn is_sound(&self, permit: &Permit) -> bool {
        let flow = &self.flows[permit.flow];
        self.nodes[flow.key.node].breaker.is_sound()
            && self.routes[flow.route].breakers.is_sound(permit.shape)
    }

    /// False while so many connections to the node have failed that another is not worth waiting for.
    pub fn may_dial(&mut self, node: &str, now: Moment) -> bool {
        self.node_ids.get(node).is_none_or(|id| self.nodes[*id].breaker.allows(now))
    }

    pub fn note_dial(&mut self, node: &str, connected: bool, now: Moment) {
        let Some(id) =
            (if connected { self.node_ids.get(node).copied() } else { Some(self.node_named(node)) })
        else {
            return;
        };
        let node = &mut self.nodes[id];
        if !connected {
            node.last_left = now;
            node.breaker.record(true, now, now);
        } else if node.breaker.state() == BreakerState::Closed {
            node.breaker.record(false, now, now);
        } else {
            node.breaker.change(BreakerState::Closed, now);
            node.recover(now);
        }
    }

    /// Moves on the breakers that no request asks.
    pub fn tick_breakers(&mut self, now: Moment) {
        self.nodes.iter_mut().for_each(|(_, node)| node.breaker.tick(now));
        self.routes.iter_mut().for_each(|(_, route)| route.breakers.tick(now));
    }

    /// Learns from one answer, or from several results that are [alike](Permit::is_like).
    pub(super) fn learn(&mut self, ended: &[(Permit, Answer)], now: Moment) {
        let (Some(&(ref permit, Answer { signal, .. })), Ok(count)) =
            (ended.first(), u32::try_from(ended.len()))
        else {
            return;
        };
        let Flow { route: id, weight, .. } = self.flows[permit.flow];
        let route = &mut self.routes[id];
        let (tenant, node) = (&mut self.tenants[route.key.tenant], &mut self.nodes[route.key.node]);
        let (key, latency) = ((tenant.serial, permit.shape.0), now - permit.sent);
        match signal {
            Signal::Unsent => return,
            Signal::Result | Signal::Error | Signal::ReadLate | Signal::Lost => {}
            _ => *node.signals.entry(signal).or_default() += 1,
        }
        if !matches!(signal, Signal::Lost | Signal::ReadLate) {
            node.latencies.record(latency, count);
            tenant.times.record(now - permit.arrived, count);
        }

        let baseline = match signal {
            Signal::Result | Signal::Backpressure => node.costs.learn(
                key,
                ended.iter().map(|(_, answer)| answer.bytes),
                Timing { sent: permit.sent, latency, depth: permit.depth.max(node.flight().requests + 1) },
                node.controller.phase(permit.sent),
            ),
            Signal::Timeout => node.costs.learn_of_timeout(key, permit.sent, latency),
            _ => None,
        };
        let overloaded = match signal {
            Signal::Backpressure | Signal::Overloaded => true,
            // While another tenant is served well, it is this one's queries that are slow.
            Signal::Timeout => !node.serves_others_than(tenant.serial, now),
            _ => false,
        };
        if overloaded || signal == Signal::Result {
            let share = tenant.gate.meter.lease.as_ref().map_or(1.0, |lease| lease.weight_share());
            let weight = share * weight.get() as f64 / Priority::Normal.weight() as f64;
            let sample = Sample {
                count,
                sent: permit.sent,
                depth: ended.last().map_or(permit.depth, |(last, _)| last.depth.midpoint(permit.depth)),
                latency,
                baseline,
                weight,
                held_back: permit.held_back,
                overloaded,
            };
            node.observe(&sample, self.epoch, now);
        }

        let failed = matches!(signal, Signal::Timeout | Signal::Unavailable | Signal::Lost);
        if signal == Signal::Result && route.breakers.is_sound(permit.shape) {
            node.note_served(tenant.serial, now);
        }
        if !failed && node.breaker.record(false, permit.sent, now) == Some(BreakerState::Closed) {
            node.recover(now);
        }
        let Some(breaker) = route.breakers.record(permit.shape, failed, permit.sent, now) else { return };
        match breaker.state() {
            BreakerState::Open => {
                self.turn_away_statement(id, permit.shape, breaker.exceeded(Guarded::Statement, now), now);
            }
            // If nothing else was served meanwhile, it is the node that has recovered.
            BreakerState::Closed if !node.has_served_since(breaker.opened) => node.recover(now),
            _ => {}
        }
    }
}
