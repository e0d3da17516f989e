//! The limits: `[global]`, and the keys that it shares with `[defaults]`, tenants and rules.

use std::num::NonZeroU64;

use super::{
    ConfigError,
    document::Table,
    fleet, keys, protection, rules, tenants,
    units::{self, bounded, or_unlimited},
    words::{self, StrategyName, Word},
};
use crate::policy::{Canary, IdentifyBy, Limits, Policy, QuotaTerms, RateLimit, Size, Strategy};

const MIB: u64 = 1 << 20;

const DEFAULT_MAX_MEMORY: u64 = 256 * MIB;
const MIN_MAX_MEMORY: u64 = 4 * MIB;
const DEFAULT_MAX_TENANTS: u64 = 10_000;
/// Cassandra's own default.
/// Cassandra takes a mutation of 16 MiB, which is twice as long where it is written in hexadecimal.
const DEFAULT_MAX_REQUEST_SIZE: u64 = 40 * MIB;
/// The protocol's cap on a message.
const MAX_MAX_REQUEST_SIZE: u64 = 256 * MIB;
/// Enough to keep the four threads busy on which Cassandra checks passwords.
const DEFAULT_MAX_LOGINS: u64 = 8;

/// `clients` has the keys that can be published. It is `top` itself unless they have been.
pub(super) fn read(
    top: &Table<'_>,
    clients: &Table<'_>,
    fleet: Option<QuotaTerms>,
) -> Result<Policy, ConfigError> {
    let global = top.section(&keys::GLOBAL)?;
    let built_in =
        Limits { max_bytes_in_flight: Some(128 * MIB), max_connections: Some(10_000), ..Limits::default() };
    let limits = read_limits(&global, &built_in, StrategyName::default(), fleet)?;
    refuse_idle_manner(&global, &limits)?;
    let max_memory = read_max_memory(&global)?;
    let max_tenants = global.text("max_tenants", bounded(units::count, "10000"))?;
    let max_logins = global.text("max_logins_in_flight", or_unlimited(units::count))?;
    let identify_by = clients.read("identify_by", |entry| entry.list(words::parse))?;
    let mode = clients.text("mode", words::parse)?.unwrap_or_default();
    let (defaults, tenants) = tenants::read(clients, mode, fleet)?;
    Ok(Policy {
        mode,
        warn_every: clients
            .section(&keys::OBSERVE)?
            .text("warn_every", units::or_none(units::duration))?
            .flatten(),
        canary: read_canary(&clients.section(&keys::CANARY)?)?,
        identify_by: identify_by.unwrap_or_else(|| vec![IdentifyBy::User, IdentifyBy::Address]),
        in_fleet: fleet.is_some(),
        global: limits,
        max_memory,
        max_tenants: max_tenants.map_or(DEFAULT_MAX_TENANTS, NonZeroU64::get),
        max_request_size: read_max_request_size(&global, max_memory)?,
        max_logins_in_flight: max_logins.map_or(Some(DEFAULT_MAX_LOGINS), |limit| limit.map(NonZeroU64::get)),
        adaptive: protection::read_adaptive(top)?,
        breaker: protection::read_breaker(top)?,
        shedding: protection::read_shedding(top)?,
        max_queues: protection::read_max_queues(top)?,
        rules: rules::read(clients, fleet)?,
        defaults,
        tenants,
    })
}

fn read_canary(table: &Table<'_>) -> Result<Canary, ConfigError> {
    let default = Canary::default();
    let connections = table.text("connections", units::or_none(units::percent))?;
    if table.is_written() && connections.is_none() {
        return Err(
            table.error("connections", "a canary needs its share; add one such as connections = \"10%\"")
        );
    }
    Ok(Canary {
        connections: connections.flatten(),
        duration: table.text("duration", units::duration)?.unwrap_or(default.duration),
        max_refused: table.text("max_refused", units::fine_percent)?.unwrap_or(default.max_refused),
    })
}

fn read_max_memory(global: &Table<'_>) -> Result<u64, ConfigError> {
    match global.text("max_memory", bounded(units::size, "\"256MiB\""))?.map(NonZeroU64::get) {
        Some(bytes) if bytes < MIN_MAX_MEMORY => Err(global.error(
            "max_memory",
            format!("{} is too little; write at least \"{}\"", Size(bytes), Size(MIN_MAX_MEMORY)),
        )),
        bytes => Ok(bytes.unwrap_or(DEFAULT_MAX_MEMORY)),
    }
}

pub(super) fn read_max_request_size(global: &Table<'_>, max_memory: u64) -> Result<u64, ConfigError> {
    let quarter = max_memory / 4;
    let problem =
        match global.text("max_request_size", bounded(units::size, "\"16MiB\""))?.map(NonZeroU64::get) {
            None => return Ok(DEFAULT_MAX_REQUEST_SIZE.min(quarter)),
            Some(bytes) if bytes > MAX_MAX_REQUEST_SIZE => {
                format!(
                    "{} is more than the protocol allows; write at most \"{}\"",
                    Size(bytes),
                    Size(MAX_MAX_REQUEST_SIZE)
                )
            }
            Some(bytes) if bytes > quarter => format!(
                "{} is over a quarter of max_memory; write at most \"{}\", or raise max_memory to \"{}\"",
                Size(bytes),
                Size(quarter),
                Size(bytes * 4)
            ),
            Some(bytes) => return Ok(bytes),
        };
    Err(global.error("max_request_size", problem))
}

/// The table's limits, with `base` and `base_strategy` for the keys that it leaves out.
pub(super) fn read_limits(
    table: &Table<'_>,
    base: &Limits,
    base_strategy: StrategyName,
    fleet: Option<QuotaTerms>,
) -> Result<Limits, ConfigError> {
    let limit = |key, parse: fn(&str) -> Result<NonZeroU64, String>, base| {
        Ok(table.text(key, or_unlimited(parse))?.map_or(base, |limit| limit.map(NonZeroU64::get)))
    };
    Ok(Limits {
        rate: read_rate(table, base.rate, base_strategy)?,
        fleet_rate: fleet::read_quota(table, base.fleet_rate, fleet)?,
        bandwidth: table.text("bandwidth", or_unlimited(units::bandwidth))?.unwrap_or(base.bandwidth),
        max_in_flight: limit("max_in_flight", units::count, base.max_in_flight)?,
        max_bytes_in_flight: limit("max_bytes_in_flight", units::size, base.max_bytes_in_flight)?,
        max_connections: limit("max_connections", units::count, base.max_connections)?,
        max_queue: limit("max_queue", units::count, base.max_queue)?,
        max_queue_bytes: limit("max_queue_bytes", units::size, base.max_queue_bytes)?,
    })
}

fn read_rate(
    table: &Table<'_>,
    base: Option<RateLimit>,
    base_strategy: StrategyName,
) -> Result<Option<RateLimit>, ConfigError> {
    let name = table.text("strategy", words::parse)?.unwrap_or(base_strategy);
    let burst = table.text("burst", units::count)?;
    // A burst is sized for its rate, so it is inherited only together with that rate.
    let (rate, base_burst) = match (table.text("rate", or_unlimited(units::rate))?, base) {
        (Some(own), _) => (own, None),
        (None, Some(RateLimit { rate, strategy: Strategy::TokenBucket { burst } })) => {
            (Some(rate), Some(burst))
        }
        (None, base) => (base.map(|limit| limit.rate), None),
    };
    let Some(rate) = rate else {
        return if burst.is_some() { Err(needs_rate(table, "burst")) } else { Ok(None) };
    };
    let strategy = match name {
        StrategyName::TokenBucket => {
            Strategy::TokenBucket { burst: burst.or(base_burst).unwrap_or(rate.default_burst()) }
        }
        _ if burst.is_some() => {
            let problem = format!(
                "the {} strategy has no burst; remove it, or set strategy = \"token-bucket\"",
                name.word()
            );
            return Err(table.error("burst", problem));
        }
        StrategyName::LeakyBucket => Strategy::LeakyBucket,
        StrategyName::SlidingWindow => Strategy::SlidingWindow,
    };
    Ok(Some(RateLimit { rate, strategy }))
}

/// Not for `[defaults]`, whose `strategy` and `on_failure` also serve the tenants that set a rate of their own.
pub(super) fn refuse_idle_manner(table: &Table<'_>, limits: &Limits) -> Result<(), ConfigError> {
    if limits.rate.is_none() && table.get("strategy").is_some() {
        return Err(needs_rate(table, "strategy"));
    }
    if limits.fleet_rate.is_none() && table.get("on_failure").is_some() {
        return Err(
            table.error("on_failure", "this has no effect without a fleet_rate; remove it, or set one")
        );
    }
    Ok(())
}

fn needs_rate(table: &Table<'_>, key: &'static str) -> ConfigError {
    table.error(key, "this has no effect without a rate; remove it, or set one such as rate = \"1000/s\"")
}
