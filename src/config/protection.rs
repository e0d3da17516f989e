//! How the proxy reacts to load and to failing nodes: `[adaptive]`, `[breaker]`, `[shedding]`, `[priorities]`.

use std::num::NonZeroU64;

use super::{
    ConfigError,
    document::{Entry, Table},
    keys,
    units::{self, or_unlimited},
};
use crate::policy::{Adaptive, Breaker, ByPriority, Priority, Shedding};

/// More than a node can usefully hold.
const MAX_IN_FLIGHT: u64 = 1_000_000;

pub(super) fn read_adaptive(top: &Table<'_>) -> Result<Adaptive, ConfigError> {
    let (table, default) = (top.section(&keys::ADAPTIVE)?, Adaptive::default());
    Ok(Adaptive {
        enabled: table.read("enabled", Entry::boolean)?.unwrap_or(default.enabled),
        min_in_flight: table.read("min_in_flight", |entry| entry.up_to(MAX_IN_FLIGHT))?,
        allowed_delay: table.text("allowed_delay", units::duration)?.unwrap_or(default.allowed_delay),
        target_p99: table.text("target_p99", units::or_none(units::duration))?.flatten(),
    })
}

pub(super) fn read_breaker(top: &Table<'_>) -> Result<Breaker, ConfigError> {
    let (table, default) = (top.section(&keys::BREAKER)?, Breaker::default());
    Ok(Breaker {
        enabled: table.read("enabled", Entry::boolean)?.unwrap_or(default.enabled),
        min_failures: table
            .read("min_failures", |entry| entry.up_to(MAX_IN_FLIGHT))?
            .unwrap_or(default.min_failures),
        failing_for: table.text("failing_for", units::duration)?.unwrap_or(default.failing_for),
        open_for: table.text("open_for", units::duration)?.unwrap_or(default.open_for),
        ramp_up: table.text("ramp_up", units::duration)?.unwrap_or(default.ramp_up),
    })
}

pub(super) fn read_shedding(top: &Table<'_>) -> Result<Shedding, ConfigError> {
    let (table, mut shedding) = (top.section(&keys::SHEDDING)?, Shedding::default());
    let mut written = None;
    for priority in Priority::ALL.0 {
        if let Some(above) = table.text(priority.name(), units::percent)? {
            (shedding.above[priority], written) = (above, Some(priority));
        }
    }
    match (table.read("enabled", Entry::boolean)?, written) {
        (Some(enabled), _) => shedding.enabled = enabled,
        (None, Some(priority)) => {
            return Err(
                table.error(priority.name(), "this has no effect while shedding is off; add enabled = true")
            );
        }
        (None, None) => {}
    }
    for (urgent, other) in [(Priority::Critical, Priority::Normal), (Priority::Normal, Priority::Background)]
    {
        let (first, second) = (shedding.above[urgent], shedding.above[other]);
        if first < second {
            let (urgent, other) = (urgent.name(), other.name());
            let problem = format!(
                "{urgent} requests would be refused at {first}%, before {other} ones at {second}%; raise {urgent}, or lower {other}"
            );
            return Err(table.error(if table.get(urgent).is_some() { urgent } else { other }, problem));
        }
    }
    Ok(shedding)
}

pub(super) fn read_max_queues(top: &Table<'_>) -> Result<ByPriority<Option<u64>>, ConfigError> {
    let (table, mut queues) = (top.section(&keys::PRIORITIES)?, ByPriority::default());
    for (priority, section) in Priority::ALL.0.into_iter().zip(&keys::PRIORITY.0) {
        queues[priority] = table
            .section(section)?
            .text("max_queue", or_unlimited(units::count))?
            .flatten()
            .map(NonZeroU64::get);
    }
    Ok(queues)
}
