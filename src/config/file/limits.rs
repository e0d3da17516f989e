//! `[global]`, and the limits that it shares with `[defaults]`, tenants, customers and rules.

use std::num::NonZeroU64;

use serde::{Serializer, ser::Error};

use super::prelude::*;
use crate::{
    config::{
        units::{UNLIMITED, bounded},
        words::{StrategyName, Word},
    },
    policy::{self, OnFailure, Quota, QuotaTerms, Rate, RateLimit, Size, Strategy},
};

const MIB: u64 = 1 << 20;
const MIN_MAX_MEMORY: u64 = 4 * MIB;
/// Cassandra takes a mutation of 16 MiB, which is twice as long where it is written in hexadecimal.
const DEFAULT_MAX_REQUEST_SIZE: u64 = 40 * MIB;
/// The protocol's cap on a message.
const MAX_MAX_REQUEST_SIZE: u64 = 256 * MIB;

const NEEDS_RATE: &str = "this has no effect without a rate; remove it, or set one such as rate = \"1000/s\"";

form!(number MaxMemory => u64, max_memory, size);
form!(number MaxRequestSize => u64, max_request_size, size);
form!(number MaxTenants => u64, |text| Count::parse(bounded(text, "10000")?), number);

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct Global {
    #[serde(flatten)]
    pub limits: Limits,
    /// All buffers and queues. At least "4MiB".
    #[schemars(transform = needs_restart)]
    pub max_memory: Key<MaxMemory>,
    /// Tenants beside the listed ones. Further newcomers share one.
    pub max_tenants: Key<MaxTenants>,
    /// A larger request is answered with Invalid. At most "256MiB" and a quarter of `max_memory`.
    pub max_request_size: Key<MaxRequestSize>,
    /// Passwords that one node checks at a time. Further logins wait.
    pub max_logins_in_flight: Key<OrUnlimited<Count>>,
}

impl Global {
    pub(crate) fn resolve_limits(&mut self, fleet: Option<QuotaTerms>) -> Result<policy::Limits> {
        let built_in = policy::Limits {
            max_bytes_in_flight: Some(128 * MIB),
            max_connections: Some(10_000),
            ..policy::Limits::NONE
        };
        self.limits.resolve_alone(&built_in, fleet)
    }

    pub(crate) fn resolve_request_size(&mut self, max_memory: u64) -> Result<u64> {
        let quarter = max_memory / 4;
        let bytes = self.max_request_size.or(DEFAULT_MAX_REQUEST_SIZE.min(quarter));
        if bytes > quarter {
            return Err(self.max_request_size.error(format!(
                "{} is over a quarter of max_memory; write at most \"{}\", or raise max_memory to \"{}\"",
                Size(bytes),
                Size(quarter),
                Size(bytes * 4)
            )));
        }
        Ok(bytes)
    }
}

fn max_memory(text: &str) -> Result<u64, String> {
    let bytes = Bytes::parse(bounded(text, "\"256MiB\"")?)?;
    if bytes < MIN_MAX_MEMORY {
        return Err(format!("{} is too little; write at least \"{}\"", Size(bytes), Size(MIN_MAX_MEMORY)));
    }
    Ok(bytes)
}

fn max_request_size(text: &str) -> Result<u64, String> {
    let bytes = Bytes::parse(bounded(text, "\"16MiB\"")?)?;
    if bytes > MAX_MAX_REQUEST_SIZE {
        let most = Size(MAX_MAX_REQUEST_SIZE);
        return Err(format!("{} is more than the protocol allows; write at most \"{most}\"", Size(bytes)));
    }
    Ok(bytes)
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct Limits {
    /// Requests in a period, such as "2000/s". A batch counts each of its statements.
    rate: Key<OrUnlimited<Rate>>,
    /// How `rate` is kept.
    pub(super) strategy: Key<StrategyName>,
    /// Requests at once, for a token bucket. By default a tenth of a second's worth.
    burst: Key<NonZeroU64>,
    /// Requests in a period, in all proxies of the fleet together.
    fleet_rate: Key<OrUnlimited<Rate>>,
    /// What `fleet_rate` does without its store.
    pub(super) on_failure: Key<OnFailure>,
    /// Bytes of requests and answers in a period, such as "50MiB/s".
    bandwidth: Key<OrUnlimited<Bandwidth>>,
    /// Requests that are forwarded and not yet answered.
    max_in_flight: Key<OrUnlimited<Count>>,
    /// The bytes of the requests in flight and their expected answers.
    max_bytes_in_flight: Key<OrUnlimited<Bytes>>,
    /// Client connections.
    max_connections: Key<OrUnlimited<Count>>,
    /// Requests that wait in the proxy.
    pub(super) max_queue: Key<OrUnlimited<Count>>,
    /// The bytes of the requests that wait.
    max_queue_bytes: Key<OrUnlimited<Bytes>>,
}

impl Limits {
    /// `base`, `strategy` and `fleet` are for the keys that are left out. `fleet` is `None` if there is none.
    pub(crate) fn resolve(
        &mut self,
        base: &policy::Limits,
        strategy: StrategyName,
        fleet: Option<QuotaTerms>,
    ) -> Result<policy::Limits> {
        Ok(policy::Limits {
            rate: self.resolve_rate(base.rate, strategy)?,
            fleet_rate: self.resolve_quota(base.fleet_rate, fleet)?,
            bandwidth: self.bandwidth.or(base.bandwidth),
            max_in_flight: self.max_in_flight.or(base.max_in_flight),
            max_bytes_in_flight: self.max_bytes_in_flight.or(base.max_bytes_in_flight),
            max_connections: self.max_connections.or(base.max_connections),
            max_queue: self.max_queue.or(base.max_queue),
            max_queue_bytes: self.max_queue_bytes.or(base.max_queue_bytes),
            max_share: None,
        })
    }

    /// For a table that inherits only from `base`, and from which nothing inherits.
    pub(crate) fn resolve_alone(
        &mut self,
        base: &policy::Limits,
        fleet: Option<QuotaTerms>,
    ) -> Result<policy::Limits> {
        let strategy = base.rate.map(|limit| limit.strategy.into()).unwrap_or_default();
        let limits = self.resolve(base, strategy, fleet)?;
        self.refuse_unused_keys(&limits).map(|()| limits)
    }

    fn resolve_rate(&mut self, base: Option<RateLimit>, strategy: StrategyName) -> Result<Option<RateLimit>> {
        let Some(rate) = self.rate.or(base.map(|limit| limit.rate)) else {
            self.strategy.set(None);
            return self.burst.refuse(NEEDS_RATE).map(|()| None);
        };
        // A burst is sized for its rate, so it is inherited only together with that rate.
        let burst = match base.map(|limit| limit.strategy) {
            Some(Strategy::TokenBucket { burst }) if !self.rate.is_written() => burst,
            _ => rate.default_burst(),
        };
        let name = self.strategy.or(strategy);
        if name != StrategyName::TokenBucket {
            let name = name.word();
            self.burst.refuse(format!(
                "the {name} strategy has no burst; remove it, or set strategy = \"token-bucket\""
            ))?;
        }
        let strategy = match name {
            StrategyName::TokenBucket => Strategy::TokenBucket { burst: self.burst.or(burst) },
            StrategyName::LeakyBucket => Strategy::LeakyBucket,
            StrategyName::SlidingWindow => Strategy::SlidingWindow,
        };
        Ok(Some(RateLimit { rate, strategy }))
    }

    fn resolve_quota(&mut self, base: Option<Quota>, fleet: Option<QuotaTerms>) -> Result<Option<Quota>> {
        match (self.fleet_rate.or(base.map(|quota| quota.rate)), fleet) {
            (Some(rate), Some(terms)) => {
                let on_failure = self.on_failure.or(terms.on_failure);
                Ok(Some(Quota { rate, terms: QuotaTerms { on_failure, ..terms } }))
            }
            (Some(_), None) => Err(self
                .fleet_rate
                .error("this needs a store to share it through; add [fleet], or write rate")),
            (None, _) => {
                self.fleet_rate.set(fleet.map(|_| None));
                self.on_failure.set(None);
                Ok(None)
            }
        }
    }

    /// Not for `[defaults]`, whose `strategy` and `on_failure` also serve the tenants that set a rate of their own.
    pub(crate) fn refuse_unused_keys(&self, limits: &policy::Limits) -> Result<()> {
        if limits.rate.is_none() {
            self.strategy.refuse(NEEDS_RATE)?;
        }
        if limits.fleet_rate.is_none() {
            self.on_failure.refuse("this has no effect without a fleet_rate; remove it, or set one")?;
        }
        Ok(())
    }

    /// Gives whether there was a `fleet_rate`.
    pub(crate) fn drop_quota(&mut self) -> bool {
        self.on_failure.take();
        self.fleet_rate.take().flatten().is_some()
    }

    /// Prints only the limits that are set, for a table that inherits none.
    pub(crate) fn serialize_set<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut keys = toml::Table::try_from(self).map_err(Error::custom)?;
        keys.retain(|_, value| value.as_str() != Some(UNLIMITED));
        keys.serialize(serializer)
    }
}
