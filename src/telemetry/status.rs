//! What `/status` says. Fields are only ever added, and a reader fills in those that an older proxy lacks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{history::Stretch, policy::TemporaryLimit, spread::Spread};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    #[serde(flatten)]
    pub proxy: About,
    pub limits: Vec<TemporaryLimit>,
    pub tenants: Vec<Row>,
    pub nodes: Vec<Row>,
    pub runaways: Vec<RunawayStatus>,
    /// The last few, and those that go on.
    pub stretches: Vec<Stretch>,
}

/// A tenant's statement that keeps failing at a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunawayStatus {
    pub tenant: String,
    pub node: String,
    pub statement: String,
    pub outline: String,
    pub trouble: String,
}

/// What is not added up across proxies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct About {
    pub version: String,
    pub uptime_seconds: u64,
    pub observing: bool,
    pub ready: bool,
    pub stopping: bool,
    pub config: ConfigStatus,
    pub canary: Option<CanaryStatus>,
    pub fleet: Option<FleetStatus>,
    /// Why temporary limits and rollbacks are not kept on disk.
    pub state_error: Option<String>,
    /// Why the history is not.
    pub history_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetStatus {
    pub name: String,
    pub store_error: Option<String>,
    pub spool_error: Option<String>,
    pub spool_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ConfigStatus {
    /// Why the last change is not in force.
    pub error: Option<String>,
    pub rolled_back: Option<String>,
    pub needs_restart: Vec<String>,
    /// With `[etcd]`: the version of the published policy that is in force, or zero, and why etcd is not followed.
    pub policy_version: Option<u64>,
    pub etcd_error: Option<String>,
    /// By outcome.
    pub reloads: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CanaryStatus {
    pub connections_percent: u8,
    pub seconds_left: u64,
    pub refused_percent: f64,
    pub others_refused_percent: f64,
}

/// A tenant or a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Row {
    pub name: String,
    /// Answers a second.
    pub rate: f64,
    pub queued: u64,
    pub in_flight: u64,
    pub connections: u64,
    pub refused_last_minute: u64,
    pub p99_ms: Option<f64>,
    pub latency_us: Spread,
    /// What is wrong with a node.
    pub trouble: Option<String>,
}

impl Row {
    /// Adds the same tenant's or node's row from another proxy.
    pub(crate) fn add(&mut self, other: Self) {
        self.rate += other.rate;
        for (sum, more) in [
            (&mut self.queued, other.queued),
            (&mut self.in_flight, other.in_flight),
            (&mut self.connections, other.connections),
            (&mut self.refused_last_minute, other.refused_last_minute),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.latency_us.add(&other.latency_us);
        self.name = other.name;
        self.p99_ms = self.latency_us.p99_ms();
        self.trouble = self.trouble.take().or(other.trouble);
    }
}
