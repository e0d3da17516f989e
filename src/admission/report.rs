//! What admission counts as it works, for telemetry to collect.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use hdrhistogram::Histogram;

use super::{Admission, BreakerState, Limit, NodeId, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Forwarded after waiting.
    Delayed,
    Refused,
    Exempt,
    /// Its client left while it waited.
    Abandoned,
}

/// One tenant's counts since it was made.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// Forwarded at once. It stands apart from `decisions` because nearly every request is.
    pub admitted: u64,
    pub decisions: BTreeMap<(Outcome, Option<Limit>), u64>,
    pub paused: BTreeMap<Limit, Duration>,
    pub connections_refused: BTreeMap<Limit, u64>,
    pub in_flight: u64,
    pub bytes_in_flight: u64,
    /// Requests and connections refused since the last [`Activity`].
    fresh_refusals: BTreeMap<Limit, u64>,
}

impl Ledger {
    pub(super) fn count(&mut self, outcome: Outcome, limit: Option<Limit>) {
        *self.decisions.entry((outcome, limit)).or_default() += 1;
        if let (Outcome::Refused, Some(limit)) = (outcome, limit) {
            *self.fresh_refusals.entry(limit).or_default() += 1;
        }
    }

    pub(super) fn refuse_connection(&mut self, limit: Limit) {
        *self.connections_refused.entry(limit).or_default() += 1;
        *self.fresh_refusals.entry(limit).or_default() += 1;
    }
}

/// Durations in microseconds. It holds no memory between being collected and the next sample.
#[derive(Debug, Default)]
pub(super) struct Samples(Option<Box<Histogram<u32>>>);

impl Samples {
    const HOUR: u64 = 3_600_000_000;

    pub fn record(&mut self, time: Duration) {
        if self.0.is_none() {
            self.0 = Histogram::new_with_max(Self::HOUR, 2).ok().map(Box::new);
        }
        if let Some(histogram) = &mut self.0 {
            histogram.saturating_record(u64::try_from(time.as_micros()).unwrap_or(u64::MAX));
        }
    }
}

#[derive(Clone, Debug)]
pub struct TenantReport {
    pub name: Arc<str>,
    pub connections: u64,
    pub queued: u64,
    pub queued_bytes: u64,
    pub ledger: Ledger,
}

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub name: Arc<str>,
    pub requests: u64,
    pub in_flight: u64,
    pub queued: u64,
    /// `None` while it is open.
    pub window: Option<f64>,
    /// The worst of the node's own and its tenants'.
    pub breaker: BreakerState,
    pub signals: BTreeMap<Signal, u64>,
}

/// What has happened since it was last asked for, by tenant or node. Times are in microseconds.
#[derive(Debug, Default)]
pub struct Activity {
    pub waits: Vec<(Arc<str>, Box<Histogram<u32>>)>,
    pub latencies: Vec<(Arc<str>, Box<Histogram<u32>>)>,
    pub refusals: Vec<(Arc<str>, BTreeMap<Limit, u64>)>,
}

impl Admission {
    pub fn tenant_reports(&self) -> Vec<TenantReport> {
        let reports = self.tenants.iter().map(|(_, tenant)| TenantReport {
            name: Arc::clone(&tenant.name),
            connections: tenant.gate.connections.used,
            queued: tenant.gate.queue.requests.used,
            queued_bytes: tenant.gate.queue.bytes.used,
            ledger: tenant.ledger.clone(),
        });
        reports.collect()
    }

    pub fn node_reports(&self) -> Vec<NodeReport> {
        let mut worst = BTreeMap::new();
        for (_, route) in
            self.routes.iter().filter(|(_, route)| route.breaker.state() != BreakerState::Closed)
        {
            let state = worst.entry(route.key.node).or_insert(BreakerState::Closed);
            *state = route.breaker.state().max(*state);
        }
        let reports = self.nodes.iter().map(|(id, node)| NodeReport {
            name: Arc::clone(&node.name),
            requests: node.requests,
            in_flight: node.in_flight,
            queued: node.queued,
            window: node.window.size(),
            breaker: worst
                .get(&NodeId(id))
                .map_or(node.breaker.state(), |state| node.breaker.state().max(*state)),
            signals: node.signals.clone(),
        });
        reports.collect()
    }

    pub fn take_activity(&mut self) -> Activity {
        let mut activity = Activity::default();
        for (_, tenant) in &mut self.tenants {
            activity.waits.extend(tenant.waits.0.take().map(|waits| (Arc::clone(&tenant.name), waits)));
            if !tenant.ledger.fresh_refusals.is_empty() {
                activity
                    .refusals
                    .push((Arc::clone(&tenant.name), mem::take(&mut tenant.ledger.fresh_refusals)));
            }
        }
        for (_, node) in &mut self.nodes {
            activity.latencies.extend(node.latencies.0.take().map(|times| (Arc::clone(&node.name), times)));
        }
        activity
    }
}
