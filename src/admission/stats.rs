//! What admission counts as it works, for telemetry to collect.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::AddAssign,
    sync::Arc,
    time::Duration,
};

use super::{ids::NodeId, permit::Signal};
use crate::{hashing::HashMap, policy::Limit, spread::Spread, statement::Digest};

/// How many of a tenant's statements are told apart between two collections. The rest count as [`Digest::EMPTY`].
const MAX_STATEMENTS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Forwarded after waiting.
    Delayed,
    Refused,
    Exempt,
    /// Its client left while it waited.
    Abandoned,
    /// It had the answer to another request that was the same.
    Merged,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Delayed => "delayed",
            Self::Refused => "refused",
            Self::Exempt => "exempt",
            Self::Abandoned => "abandoned",
            Self::Merged => "merged",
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
}

fn add_all<K: Ord + Copy, V: AddAssign + Copy + Default>(sums: &mut BTreeMap<K, V>, more: &BTreeMap<K, V>) {
    more.iter().for_each(|(key, value)| *sums.entry(*key).or_default() += *value);
}

impl Counters {
    pub(super) fn add(&mut self, other: &Self) {
        self.admitted += other.admitted;
        self.in_flight += other.in_flight;
        self.bytes_in_flight += other.bytes_in_flight;
        add_all(&mut self.decisions, &other.decisions);
        add_all(&mut self.observed, &other.observed);
        add_all(&mut self.paused, &other.paused);
        add_all(&mut self.connections_refused, &other.connections_refused);
    }
}

/// What the answered requests of one statement took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Use {
    /// A batch counts each of its statements, as it does for a `rate`.
    pub requests: u64,
    pub node_nanos: u64,
    pub bytes: u64,
}

/// The requests that one limit has held back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    pub delayed: u64,
    pub refused: u64,
    pub waited: Duration,
}

/// What has happened since it was last asked for, by tenant or node.
#[derive(Debug, Default)]
pub struct Activity {
    pub waits: Vec<(Arc<str>, Spread)>,
    pub latencies: Vec<(Arc<str>, Spread)>,
    /// From a request's arrival to its answer.
    pub times: Vec<(Arc<str>, Spread)>,
    pub refusals: Vec<(Arc<str>, BTreeMap<Limit, u64>)>,
    pub observed: Vec<(Arc<str>, Outcome, Limit, u64)>,
    pub node_refusals: Vec<(Arc<str>, u64)>,
    pub uses: Vec<(Arc<str>, HashMap<Digest, Use>)>,
    /// The tenants whose keyspaces are their customers.
    pub hides_keyspaces: BTreeSet<Arc<str>>,
    /// By tenant and node.
    pub holds: Vec<(Arc<str>, Arc<str>, Limit, Hold)>,
}

/// Times since the last [`Activity`].
#[derive(Debug, Default)]
struct Samples {
    earlier: Spread,
    /// The answers of one read mostly took the same time, so they are added up before their bin is looked for.
    last: (Duration, u64),
}

impl Samples {
    #[inline]
    fn record(&mut self, time: Duration, count: u32) {
        if time != self.last.0 {
            self.flush();
        }
        self.last = (time, self.last.1 + u64::from(count));
    }

    fn flush(&mut self) {
        if let (time, count @ 1..) = mem::take(&mut self.last) {
            self.earlier.record(time, count);
        }
    }

    fn take(&mut self, name: &Arc<str>) -> Option<(Arc<str>, Spread)> {
        self.flush();
        (self.earlier != Spread::default()).then(|| (Arc::clone(name), mem::take(&mut self.earlier)))
    }
}

#[derive(Debug, Default)]
pub(super) struct TenantStats {
    counters: Counters,
    /// The rest is since the last [`Activity`].
    refusals: BTreeMap<Limit, u64>,
    observed: BTreeMap<(Outcome, Limit), u64>,
    waits: Samples,
    times: Samples,
    uses: HashMap<Digest, Use>,
    holds: BTreeMap<(NodeId, Limit), Hold>,
}

impl TenantStats {
    pub(super) fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Takes over the counts of a tenant that is being forgotten.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.counters.add(&other.counters);
    }

    pub(super) fn record_admitted(&mut self, count: u32) {
        self.counters.admitted += u64::from(count);
    }

    pub(super) fn record_sent(&mut self, count: u32, bytes: u64) {
        self.counters.in_flight += u64::from(count);
        self.counters.bytes_in_flight += bytes;
    }

    pub(super) fn record_ended(&mut self, count: u32, bytes: u64) {
        self.counters.in_flight -= u64::from(count);
        self.counters.bytes_in_flight -= bytes;
    }

    pub(super) fn record_decisions(&mut self, outcome: Outcome, limit: Option<Limit>, count: u64) {
        *self.counters.decisions.entry((outcome, limit)).or_default() += count;
        if let (Outcome::Refused, Some(limit)) = (outcome, limit) {
            *self.refusals.entry(limit).or_default() += count;
        }
    }

    pub(super) fn record_observed(&mut self, outcome: Outcome, limit: Limit) {
        *self.counters.observed.entry((outcome, limit)).or_default() += 1;
        *self.observed.entry((outcome, limit)).or_default() += 1;
    }

    pub(super) fn record_refused_connection(&mut self, limit: Limit) {
        *self.counters.connections_refused.entry(limit).or_default() += 1;
        *self.refusals.entry(limit).or_default() += 1;
    }

    pub(super) fn record_pause(&mut self, limit: Limit, time: Duration) {
        *self.counters.paused.entry(limit).or_default() += time;
    }

    pub(super) fn record_wait(&mut self, time: Duration, count: u32) {
        self.waits.record(time, count);
    }

    /// From the requests' arrival to their answers.
    pub(super) fn record_time(&mut self, time: Duration, count: u32) {
        self.times.record(time, count);
    }

    #[inline]
    pub(super) fn record_use(&mut self, statement: Digest, more: Use) {
        let has_room = self.uses.len() < MAX_STATEMENTS || self.uses.contains_key(&statement);
        let sum = self.uses.entry(if has_room { statement } else { Digest::EMPTY }).or_default();
        sum.requests += more.requests;
        sum.node_nanos += more.node_nanos;
        sum.bytes += more.bytes;
    }

    pub(super) fn hold(&mut self, node: NodeId, limit: Limit) -> &mut Hold {
        self.holds.entry((node, limit)).or_default()
    }

    pub(super) fn take_holds(&mut self) -> BTreeMap<(NodeId, Limit), Hold> {
        mem::take(&mut self.holds)
    }

    pub(super) fn take_activity(&mut self, name: &Arc<str>, activity: &mut Activity) {
        if !self.uses.is_empty() {
            activity.uses.push((Arc::clone(name), mem::take(&mut self.uses)));
        }
        activity.waits.extend(self.waits.take(name));
        activity.times.extend(self.times.take(name));
        for ((outcome, limit), count) in mem::take(&mut self.observed) {
            activity.observed.push((Arc::clone(name), outcome, limit, count));
        }
        if !self.refusals.is_empty() {
            activity.refusals.push((Arc::clone(name), mem::take(&mut self.refusals)));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct NodeStats {
    signals: BTreeMap<Signal, u64>,
    /// The rest is since the last [`Activity`].
    refusals: u64,
    latencies: Samples,
}

impl NodeStats {
    pub(super) fn signals(&self) -> &BTreeMap<Signal, u64> {
        &self.signals
    }

    pub(super) fn record_signal(&mut self, signal: Signal) {
        *self.signals.entry(signal).or_default() += 1;
    }

    pub(super) fn record_refusals(&mut self, count: u64) {
        self.refusals += count;
    }

    pub(super) fn record_latency(&mut self, latency: Duration, count: u32) {
        self.latencies.record(latency, count);
    }

    pub(super) fn take_activity(&mut self, name: &Arc<str>, activity: &mut Activity) {
        activity.latencies.extend(self.latencies.take(name));
        if self.refusals > 0 {
            activity.node_refusals.push((Arc::clone(name), mem::take(&mut self.refusals)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn activity_is_given_once_and_the_counters_stay() {
        let mut stats = TenantStats::default();
        stats.record_decisions(Outcome::Refused, Some(Limit::Memory), 2);
        stats.record_decisions(Outcome::Delayed, Some(Limit::NodeWindow), 5);
        stats.record_refused_connection(Limit::Memory);
        let refusals = [(); 2].map(|()| {
            let mut activity = Activity::default();
            stats.take_activity(&"shop".into(), &mut activity);
            activity.refusals
        });
        assert_eq!(refusals, [vec![("shop".into(), [(Limit::Memory, 3)].into())], vec![]]);
        assert_eq!(stats.counters().decisions.values().sum::<u64>(), 7);
    }
}
