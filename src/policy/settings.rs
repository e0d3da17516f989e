//! The limits in force, with every default filled in. `None` means unlimited.

use std::{fmt, num::NonZeroU32, time::Duration};

use ipnet::IpNet;
use wildmatch::WildMatch;

use super::{
    limits::Limits,
    priority::{ByPriority, Priority},
    rule::Rule,
};

/// Everything that admission is told by the configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// For the global limits and the nodes' protection, and for tenants that have no mode of their own.
    pub mode: Enforcement,
    /// How often a connection is told of a limit that is only observed.
    pub warn_every: Option<Duration>,
    /// How this policy takes the place of another.
    pub canary: Canary,
    /// The first of these that is known about a connection names its tenant.
    pub identify_by: Vec<IdentifyBy>,
    /// Whether tenants' use is reported to a fleet's store.
    pub in_fleet: bool,
    /// Limits on all tenants together.
    pub global: Limits,
    pub max_memory: u64,
    /// How many tenants may exist beside the listed ones.
    pub max_tenants: u64,
    pub max_request_size: u64,
    /// How many passwords one node checks at a time.
    pub max_logins_in_flight: Option<u64>,
    pub adaptive: Adaptive,
    pub breaker: Breaker,
    pub shedding: Shedding,
    /// How many requests of each priority may wait, in all tenants together.
    pub max_queues: ByPriority<Option<u64>>,
    pub rules: Vec<Rule>,
    /// What a tenant that is not listed gets its own copy of.
    pub defaults: TenantPolicy,
    pub tenants: Vec<ListedTenant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Enforcement {
    #[default]
    Enforce,
    /// Count what the limits would have done, and do none of it.
    Observe,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Canary {
    /// The percentage of connections that get a changed policy first.
    pub connections: Option<u8>,
    pub duration: Duration,
    /// By how many percent of their requests their refusals may exceed the other connections'.
    pub max_refused: f64,
}

impl Default for Canary {
    fn default() -> Self {
        Self { connections: None, duration: Duration::from_secs(300), max_refused: 1.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentifyBy {
    User,
    Application,
    Address,
    Certificate,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TenantPolicy {
    pub mode: Enforcement,
    pub limits: Limits,
    pub weight: NonZeroU32,
    pub on_limit: OnLimit,
    /// `None` follows `on_limit` and each connection's driver.
    pub max_wait: Option<Duration>,
    pub priority: Priority,
    /// Under backpressure, whether reading stops before the queue holds more than can drain in time.
    pub pause_early: bool,
    /// How long its limits take to rise from a tenth, when it begins to send.
    pub ramp_up: Option<Duration>,
    /// While others' load makes a node answer it later than this, they give way further.
    pub target_p99: Option<Duration>,
    pub split_by: Option<SplitBy>,
    /// The limits of each customer.
    pub each: Limits,
    /// Its limits at each node, which are only `max_share`.
    pub per_node: Limits,
}

impl TenantPolicy {
    /// Whether a full queue stops the reading of a connection. Customers share the socket, so it is never paused for
    /// one of them.
    pub fn pauses_under(&self, on_limit: OnLimit) -> bool {
        on_limit == OnLimit::Backpressure && self.split_by.is_none()
    }

    pub fn has_keyspaces_as_customers(&self) -> bool {
        self.split_by == Some(SplitBy::Keyspace)
    }

    pub fn enforced_limits(&self) -> &Limits {
        if self.mode == Enforcement::Observe { &Limits::OF_TENANT } else { &self.limits }
    }
}

impl Policy {
    /// The bound on connections guards the proxy itself, so it holds in every mode.
    pub fn enforced_limits(&self) -> Limits {
        match self.mode {
            Enforcement::Enforce => self.global.clone(),
            Enforcement::Observe => Limits { max_connections: self.global.max_connections, ..Limits::NONE },
        }
    }

    pub fn sheds(&self) -> bool {
        self.shedding.enabled && self.mode == Enforcement::Enforce
    }

    /// Whether there are global limits that are only observed.
    pub fn observes_global(&self) -> bool {
        self.mode == Enforcement::Observe && self.global.restrict_sending()
    }

    pub fn enforced_adaptive(&self) -> Adaptive {
        Adaptive { enabled: self.adaptive.enabled && self.mode == Enforcement::Enforce, ..self.adaptive }
    }

    pub fn enforced_breaker(&self) -> Breaker {
        Breaker { enabled: self.breaker.enabled && self.mode == Enforcement::Enforce, ..self.breaker }
    }

    /// Whether the two treat every connection alike, but for what all connections share.
    pub fn treats_clients_like(&self, other: &Self) -> bool {
        (&self.identify_by, &self.defaults, &self.tenants, &self.rules)
            == (&other.identify_by, &other.defaults, &other.tenants, &other.rules)
    }
}

/// What tells a tenant's customers apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SplitBy {
    Keyspace,
    Column(String),
    Payload(String),
}

impl fmt::Display for SplitBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keyspace => f.write_str("keyspace"),
            Self::Column(name) => write!(f, "column:{name}"),
            Self::Payload(key) => write!(f, "payload:{key}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnLimit {
    /// Wait; when the queue is full, stop reading the socket.
    Backpressure,
    /// Wait; when the queue is full, answer Overloaded.
    Queue,
    /// Answer Overloaded at a hard limit; wait only for the node's window.
    Reject,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedTenant {
    pub name: String,
    /// Without one, the entry is for the tenant to which `identify_by` gives `name`.
    pub matcher: Option<Matcher>,
    pub policy: TenantPolicy,
}

/// Fits a connection when each list that is not empty has an entry that fits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    pub user: Vec<WildMatch>,
    pub application: Vec<WildMatch>,
    pub address: Vec<IpNet>,
    pub certificate: Vec<WildMatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adaptive {
    pub enabled: bool,
    /// The floor of each node's window.
    pub min_in_flight: Option<NonZeroU32>,
    /// Queueing at the node below this never narrows its window, unless `target_p99` is missed.
    pub allowed_delay: Duration,
    pub target_p99: Option<Duration>,
    /// How many requests a node works on at once. `None` has it measured.
    pub node_capacity: Option<NonZeroU32>,
}

impl Default for Adaptive {
    fn default() -> Self {
        Self {
            enabled: true,
            min_in_flight: None,
            allowed_delay: Duration::from_millis(2),
            target_p99: None,
            node_capacity: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breaker {
    pub enabled: bool,
    /// It opens on a run of at least this many failures, that has lasted for `failing_for`.
    pub min_failures: NonZeroU32,
    pub failing_for: Duration,
    pub open_for: Duration,
    /// How long a node that has recovered takes to get its full load back.
    pub ramp_up: Duration,
    /// Whether a statement that keeps failing is held to one in flight.
    pub hold_runaways: bool,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            enabled: true,
            min_failures: const { NonZeroU32::new(5).unwrap() },
            failing_for: Duration::from_secs(1),
            open_for: Duration::from_secs(2),
            ramp_up: Duration::from_secs(5),
            hold_runaways: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shedding {
    pub enabled: bool,
    /// The load, in percent of the fullest global budget, above which each priority is refused.
    pub above: ByPriority<u8>,
}

impl Default for Shedding {
    fn default() -> Self {
        Self { enabled: false, above: ByPriority([95, 90, 70]) }
    }
}
