//! What admission counts as it works, for telemetry to collect.

use std::{collections::BTreeMap, mem, ops::AddAssign, sync::Arc, time::Duration};

use hdrhistogram::Histogram;

use super::{Admission, BreakerState, NodeId, Signal, tenant::Tenant};
use crate::policy::Limit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Forwarded after waiting.
    Delayed,
    Refused,
    Exempt,
    /// Its client left while it waited.
    Abandoned,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Delayed => "delayed",
            Self::Refused => "refused",
            Self::Exempt => "exempt",
            Self::Abandoned => "abandoned",
        }
    }
}

/// One tenant's counts since it was made.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// Forwarded at once. It stands apart from `decisions` because nearly every request is.
    pub admitted: u64,
    pub decisions: BTreeMap<(Outcome, Option<Limit>), u64>,
    /// What limits that are only observed would have done.
    pub observed: BTreeMap<(Outcome, Limit), u64>,
    pub paused: BTreeMap<Limit, Duration>,
    pub connections_refused: BTreeMap<Limit, u64>,
    pub in_flight: u64,
    pub bytes_in_flight: u64,
    /// Requests and connections refused since the last [`Activity`].
    fresh_refusals: BTreeMap<Limit, u64>,
    fresh_observed: BTreeMap<(Outcome, Limit), u64>,
}

fn add_all<K: Ord + Copy, V: AddAssign + Copy + Default>(sums: &mut BTreeMap<K, V>, more: &BTreeMap<K, V>) {
    more.iter().for_each(|(key, value)| *sums.entry(*key).or_default() += *value);
}

impl Counters {
    /// Adds the counts of a tenant's twin.
    pub(super) fn add(&mut self, other: &Self) {
        self.admitted += other.admitted;
        self.in_flight += other.in_flight;
        self.bytes_in_flight += other.bytes_in_flight;
        add_all(&mut self.decisions, &other.decisions);
        add_all(&mut self.observed, &other.observed);
        add_all(&mut self.paused, &other.paused);
        add_all(&mut self.connections_refused, &other.connections_refused);
    }

    pub(super) fn observe(&mut self, outcome: Outcome, limit: Limit) {
        *self.observed.entry((outcome, limit)).or_default() += 1;
        *self.fresh_observed.entry((outcome, limit)).or_default() += 1;
    }

    pub(super) fn count(&mut self, outcome: Outcome, limit: Option<Limit>) {
        self.count_many(outcome, limit, 1);
    }

    pub(super) fn count_many(&mut self, outcome: Outcome, limit: Option<Limit>, count: u64) {
        *self.decisions.entry((outcome, limit)).or_default() += count;
        if let (Outcome::Refused, Some(limit)) = (outcome, limit) {
            *self.fresh_refusals.entry(limit).or_default() += count;
        }
    }

    pub(super) fn refuse_connection(&mut self, limit: Limit) {
        *self.connections_refused.entry(limit).or_default() += 1;
        *self.fresh_refusals.entry(limit).or_default() += 1;
    }
}

/// Durations in microseconds, to so many digits. It holds no memory between being collected and the next sample.
#[derive(Debug, Default)]
pub(super) struct Samples<const DIGITS: u8 = 2>(Option<Box<Histogram<u32>>>);

impl<const DIGITS: u8> Samples<DIGITS> {
    const HOUR: u64 = 3_600_000_000;

    pub fn record(&mut self, time: Duration, count: u32) {
        if self.0.is_none() {
            self.0 = Histogram::new_with_max(Self::HOUR, DIGITS).ok().map(Box::new);
        }
        if let Some(histogram) = &mut self.0 {
            histogram.saturating_record_n(u64::try_from(time.as_micros()).unwrap_or(u64::MAX), count);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TenantReport {
    pub name: Arc<str>,
    pub connections: u64,
    pub queued: u64,
    pub queued_bytes: u64,
    /// How full its queue is, from 0 to 1.
    pub queue_load: f64,
    pub counters: Counters,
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
    /// From a request's arrival to its answer.
    pub times: Vec<(Arc<str>, Box<Histogram<u32>>)>,
    pub refusals: Vec<(Arc<str>, BTreeMap<Limit, u64>)>,
    pub observed: Vec<(Arc<str>, Outcome, Limit, u64)>,
    pub node_refusals: Vec<(Arc<str>, u64)>,
}

impl Admission {
    /// A tenant and its twin in a canary are reported as one.
    pub fn tenant_reports(&self) -> Vec<TenantReport> {
        let mut reports = BTreeMap::new();
        for (_, Tenant { name, gate, counters, .. }) in &self.tenants {
            let report: &mut TenantReport = reports.entry(name).or_default();
            report.name = Arc::clone(name);
            report.connections += gate.connections.used;
            report.queued += gate.queue.requests.used;
            report.queued_bytes += gate.queue.bytes.used;
            report.queue_load = report.queue_load.max(gate.queue.load());
            report.counters.add(counters);
        }
        reports.into_values().collect()
    }

    pub fn node_reports(&self) -> Vec<NodeReport> {
        let mut worst = BTreeMap::new();
        for (_, route) in &self.routes {
            let state = worst.entry(route.key.node).or_insert(BreakerState::Closed);
            *state = route.breakers.worst_state().max(*state);
        }
        let reports = self.nodes.iter().map(|(id, node)| NodeReport {
            name: Arc::clone(&node.name),
            requests: node.requests,
            in_flight: node.in_flight,
            queued: node.queued,
            window: node.controller.window(),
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
            activity.times.extend(tenant.times.0.take().map(|times| (Arc::clone(&tenant.name), times)));
            for ((outcome, limit), count) in mem::take(&mut tenant.counters.fresh_observed) {
                activity.observed.push((Arc::clone(&tenant.name), outcome, limit, count));
            }
            if !tenant.counters.fresh_refusals.is_empty() {
                activity
                    .refusals
                    .push((Arc::clone(&tenant.name), mem::take(&mut tenant.counters.fresh_refusals)));
            }
        }
        for (_, node) in &mut self.nodes {
            activity.latencies.extend(node.latencies.0.take().map(|times| (Arc::clone(&node.name), times)));
            if node.fresh_refusals > 0 {
                activity.node_refusals.push((Arc::clone(&node.name), mem::take(&mut node.fresh_refusals)));
            }
        }
        activity
    }
}
