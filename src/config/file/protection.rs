//! How the proxy reacts to load and to failing nodes: `[adaptive]`, `[breaker]`, `[shedding]`, `[priorities]`.

use std::num::NonZeroU32;

use super::prelude::*;
use crate::policy::{self, ByPriority, Priority};

/// The bound is more than a node can usefully hold.
type Requests = UpTo<NonZeroU32, 1_000_000>;

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Adaptive {
    /// `false` leaves only the hard limits.
    enabled: Key<bool>,
    /// The floor of each node's window.
    min_in_flight: Key<Requests>,
    /// Queueing at the node below this never narrows the window. More favours throughput, less favours latency.
    allowed_delay: Key<Duration>,
    /// Also holds each node's p99 under this, even for a tenant that is alone.
    target_p99: Key<OrNone<Duration>>,
    /// How many requests a node works on at once, of which `max_share` is a share. By default it is measured.
    node_capacity: Key<OrAuto<Requests>>,
}

impl Adaptive {
    pub(super) fn resolve(&mut self) -> policy::Adaptive {
        let default = policy::Adaptive::default();
        policy::Adaptive {
            enabled: self.enabled.or(default.enabled),
            min_in_flight: self.min_in_flight.get(),
            allowed_delay: self.allowed_delay.or(default.allowed_delay),
            target_p99: self.target_p99.or(default.target_p99),
            node_capacity: self.node_capacity.or(default.node_capacity),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Breaker {
    /// Whether requests for a failing node are refused.
    enabled: Key<bool>,
    /// It opens on a run of at least this many failures.
    min_failures: Key<Requests>,
    /// How long that run must have lasted.
    failing_for: Key<Duration>,
    /// How long it refuses before it lets a few requests through.
    open_for: Key<Duration>,
    /// How long a node that has recovered takes to get its full load back.
    ramp_up: Key<Duration>,
    /// Whether a statement that keeps timing out, or meeting too many tombstones, is held to one in flight.
    hold_runaways: Key<bool>,
}

impl Breaker {
    pub(super) fn resolve(&mut self) -> policy::Breaker {
        let default = policy::Breaker::default();
        policy::Breaker {
            enabled: self.enabled.or(default.enabled),
            min_failures: self.min_failures.or(default.min_failures),
            failing_for: self.failing_for.or(default.failing_for),
            open_for: self.open_for.or(default.open_for),
            ramp_up: self.ramp_up.or(default.ramp_up),
            hold_runaways: self.hold_runaways.or(default.hold_runaways),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Shedding {
    /// Whether requests are refused by load.
    enabled: Key<bool>,
    #[serde(flatten)]
    above: PerPriority<Key<Percent>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct PerPriority<T> {
    /// For critical requests.
    critical: T,
    /// For normal requests.
    normal: T,
    /// For background requests.
    background: T,
}

impl<T> PerPriority<T> {
    fn each(&mut self) -> ByPriority<&mut T> {
        ByPriority([&mut self.critical, &mut self.normal, &mut self.background])
    }
}

impl Shedding {
    pub(super) fn resolve(&mut self) -> Result<policy::Shedding> {
        let default = policy::Shedding::default();
        let mut keys = self.above.each();
        if !self.enabled.is_written() {
            keys.0.iter().try_for_each(|key| {
                key.refuse("this has no effect while shedding is off; add enabled = true")
            })?;
        }
        let above = Priority::ALL.map(|priority| keys[priority].or(default.above[priority]));
        for (urgent, other) in
            [(Priority::Critical, Priority::Normal), (Priority::Normal, Priority::Background)]
        {
            if above[urgent] < above[other] {
                let key = if keys[urgent].is_written() { &keys[urgent] } else { &keys[other] };
                return Err(key.error(format!(
                    "{0} requests would be refused at {1}%, before {2} ones at {3}%; raise {0}, or lower {2}",
                    urgent.name(),
                    above[urgent],
                    other.name(),
                    above[other]
                )));
            }
        }
        Ok(policy::Shedding { enabled: self.enabled.or(default.enabled), above })
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Class {
    /// How many requests of this priority may wait, in all tenants together.
    max_queue: Key<OrUnlimited<Count>>,
}

impl PerPriority<Table<Class>> {
    pub(super) fn max_queues(&mut self) -> ByPriority<Option<u64>> {
        self.each().map(|class| class.max_queue.or(None))
    }
}
