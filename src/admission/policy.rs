//! The limits in force, with every default filled in. `None` means unlimited.

use std::{
    fmt,
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use ipnet::IpNet;
use wildmatch::WildMatch;

/// Everything that admission is told by the configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The first of these that is known about a connection names its tenant.
    pub identify_by: Vec<IdentifyBy>,
    /// Limits on all tenants together.
    pub global: Limits,
    pub max_memory: u64,
    /// How many tenants may exist beside the listed ones.
    pub max_tenants: u64,
    pub max_request_size: u64,
    pub adaptive: Adaptive,
    /// What a tenant that is not listed gets its own copy of.
    pub defaults: TenantPolicy,
    pub tenants: Vec<ListedTenant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentifyBy {
    User,
    Application,
    Address,
}

/// Hard limits, for one tenant or for all together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub rate: Option<RateLimit>,
    /// Bytes of requests and answers together.
    pub bandwidth: Option<Rate>,
    pub max_in_flight: Option<u64>,
    pub max_bytes_in_flight: Option<u64>,
    pub max_connections: Option<u64>,
    pub max_queue: Option<u64>,
    pub max_queue_bytes: Option<u64>,
}

/// So many requests, or bytes, in each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: NonZeroU64,
    pub per: Period,
}

impl Rate {
    /// A tenth of a second's worth, and at least one.
    pub fn default_burst(self) -> NonZeroU64 {
        NonZeroU64::new(self.count.get() / (self.per.duration().as_secs() * 10)).unwrap_or(NonZeroU64::MIN)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, self.per)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Second,
    Minute,
    Hour,
}

impl Period {
    pub fn duration(self) -> Duration {
        Duration::from_secs(match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3600,
        })
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Second => "s",
            Self::Minute => "min",
            Self::Hour => "h",
        })
    }
}

/// A number of bytes, shown exactly, in the largest binary unit that divides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= *shift)
            .unwrap_or((0, "B"));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub rate: Rate,
    pub strategy: Strategy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Up to `burst` at once, refilled at the rate. Starts full.
    TokenBucket { burst: NonZeroU64 },
    /// Evenly spaced, with no burst.
    LeakyBucket,
    /// At most the rate's count in any one period, however they are spaced.
    SlidingWindow,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TenantPolicy {
    pub limits: Limits,
    pub weight: NonZeroU32,
    pub on_limit: OnLimit,
    pub max_wait: Duration,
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

impl OnLimit {
    pub fn default_max_wait(self) -> Duration {
        Duration::from_secs(if self == Self::Backpressure { 10 } else { 1 })
    }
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adaptive {
    pub enabled: bool,
    /// The floor of each node's window.
    pub min_in_flight: NonZeroU32,
    /// Queueing at the node below this never narrows its window.
    pub allowed_delay: Duration,
}

impl Default for Adaptive {
    fn default() -> Self {
        Self { enabled: true, min_in_flight: NonZeroU32::MIN, allowed_delay: Duration::from_millis(4) }
    }
}
