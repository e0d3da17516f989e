//! The values that a hard limit can have.

use std::{
    fmt,
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

/// Hard limits, for one tenant or for all together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub rate: Option<RateLimit>,
    pub fleet_rate: Option<Quota>,
    /// Bytes of requests and answers together.
    pub bandwidth: Option<Rate>,
    pub max_in_flight: Option<u64>,
    pub max_bytes_in_flight: Option<u64>,
    pub max_connections: Option<u64>,
    pub max_queue: Option<u64>,
    pub max_queue_bytes: Option<u64>,
    /// In percent of one node's time. It is kept for each node, so it never stands beside another limit on sending.
    pub max_share: Option<u8>,
}

impl Limits {
    pub const NONE: Self = Self {
        rate: None,
        fleet_rate: None,
        bandwidth: None,
        max_in_flight: None,
        max_bytes_in_flight: None,
        max_connections: None,
        max_queue: None,
        max_queue_bytes: None,
        max_share: None,
    };

    /// A tenant's, unless it is given others. The queue holds one connection's worth of stream ids, so that a
    /// driver's heartbeat is not stuck unread.
    pub const OF_TENANT: Self =
        Self { max_queue: Some(32_768), max_queue_bytes: Some(16 << 20), ..Self::NONE };

    /// Whether any of them limits what is sent, rather than what waits or connects.
    pub fn restrict_sending(&self) -> bool {
        Self { max_connections: None, max_queue: None, max_queue_bytes: None, ..self.clone() } != Self::NONE
    }
}

/// A rate that all proxies of a fleet share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub rate: Rate,
    pub terms: QuotaTerms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaTerms {
    pub on_failure: OnFailure,
    /// A proxy that has no share yet takes one of this many.
    pub expected_proxies: NonZeroU32,
    /// Under `hold`, how long the store keeps a silent proxy's share for it.
    pub reserve_for: Duration,
}

impl Default for QuotaTerms {
    fn default() -> Self {
        let expected_proxies = const { NonZeroU32::new(10).unwrap() };
        Self { on_failure: OnFailure::Hold, expected_proxies, reserve_for: Duration::from_secs(120) }
    }
}

/// What a quota does while the store does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Hold,
    Open,
    Closed,
}

/// So many requests, or bytes, in each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub count: NonZeroU64,
    pub per: Period,
}

impl Rate {
    pub fn per_second(self) -> f64 {
        self.count.get() as f64 / self.per.duration().as_secs_f64()
    }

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
