//! `[defaults]` and the `[[tenants]]` that inherit from it.

use std::{num::NonZeroU32, time::Duration};

use wildmatch::WildMatch;

use super::{
    ConfigError, addresses,
    document::{Entry, Table},
    keys,
    policy::{MIB, read_limits, refuse_idle_strategy},
    units,
    words::{self, StrategyName},
};
use crate::admission::policy::{Limits, ListedTenant, Matcher, OnLimit, TenantPolicy};

/// Names go into every error text, log line and metric label.
const MAX_NAME_BYTES: usize = 128;
/// Leaves the fair queue's arithmetic room.
const MAX_WEIGHT: u64 = 1_000_000;

/// What a table falls back on, key by key.
struct Base {
    limits: Limits,
    /// Kept beside `limits`, since it also applies where those have no rate.
    strategy: StrategyName,
    weight: NonZeroU32,
    on_limit: OnLimit,
    /// `None` until someone writes it, so that it follows each tenant's own `on_limit`.
    max_wait: Option<Duration>,
}

impl Base {
    fn built_in() -> Self {
        Self {
            // One connection's worth of stream ids, so that a driver's heartbeat is not stuck unread.
            limits: Limits { max_queue: Some(32_768), max_queue_bytes: Some(16 * MIB), ..Limits::default() },
            strategy: StrategyName::default(),
            weight: NonZeroU32::MIN,
            on_limit: OnLimit::Backpressure,
            max_wait: None,
        }
    }

    fn overridden_by(&self, table: &Table<'_>) -> Result<Self, ConfigError> {
        Ok(Self {
            limits: read_limits(table, &self.limits, self.strategy)?,
            strategy: table.text("strategy", words::parse)?.unwrap_or(self.strategy),
            weight: table.read("weight", |entry| entry.up_to(MAX_WEIGHT))?.unwrap_or(self.weight),
            on_limit: table.text("on_limit", words::parse)?.unwrap_or(self.on_limit),
            max_wait: table.text("max_wait", units::duration)?.or(self.max_wait),
        })
    }

    fn into_policy(self) -> TenantPolicy {
        let max_wait = self.max_wait.unwrap_or(self.on_limit.default_max_wait());
        TenantPolicy { limits: self.limits, weight: self.weight, on_limit: self.on_limit, max_wait }
    }
}

pub(super) fn read(top: &Table<'_>) -> Result<(TenantPolicy, Vec<ListedTenant>), ConfigError> {
    let defaults = Base::built_in().overridden_by(&top.section(&keys::DEFAULTS)?)?;
    let tables = top.repeated(&keys::TENANTS)?;
    let mut tenants: Vec<ListedTenant> = Vec::new();
    for table in &tables {
        let tenant = read_tenant(table, &defaults)?;
        for (earlier, its_table) in tenants.iter().zip(&tables) {
            if earlier.name == tenant.name {
                let line = its_table.line();
                let problem = format!(
                    "{:?} is already listed on line {line}; merge the two, or rename one",
                    tenant.name
                );
                return Err(table.error("name", problem));
            }
            if earlier.matcher.as_ref().zip(tenant.matcher.as_ref()).is_some_and(|(a, b)| same_clients(a, b))
            {
                let (name, line) = (&earlier.name, its_table.line());
                let problem = format!(
                    "{name:?} on line {line} has the same match and comes first; merge the two, or change one"
                );
                return Err(table.error("match", problem));
            }
        }
        tenants.push(tenant);
    }
    Ok((defaults.into_policy(), tenants))
}

fn read_tenant(table: &Table<'_>, defaults: &Base) -> Result<ListedTenant, ConfigError> {
    let Some(name) = table.text("name", name)? else {
        return Err(table.error("name", "every tenant needs a name; add one such as name = \"etl\""));
    };
    let policy = defaults.overridden_by(table)?.into_policy();
    refuse_idle_strategy(table, &policy.limits)?;
    Ok(ListedTenant { name, matcher: table.read("match", read_matcher)?, policy })
}

fn name(text: &str) -> Result<String, String> {
    refuse_blank(text)?;
    if text.len() > MAX_NAME_BYTES {
        Err(format!("the name has {} bytes; shorten it to {MAX_NAME_BYTES}", text.len()))
    } else if text.starts_with('(') {
        Err(format!("{text:?} starts with \"(\", as only the proxy's own names do; choose another name"))
    } else if text.contains(|c: char| c.is_control() || "\"'\\".contains(c)) {
        Err(format!(
            "{text:?} has a quote, backslash or control character; choose a plain name, and select its clients with `match`"
        ))
    } else {
        Ok(text.to_owned())
    }
}

fn pattern(text: &str) -> Result<WildMatch, String> {
    refuse_blank(text).map(|()| WildMatch::new(text))
}

/// Names are compared exactly, so a stray space would make an entry fit nobody.
fn refuse_blank(text: &str) -> Result<(), String> {
    match text.trim() {
        "" => Err("the text is empty; write a name".to_owned()),
        trimmed if trimmed != text => Err(format!("{text:?} starts or ends with a space; write {trimmed:?}")),
        _ => Ok(()),
    }
}

fn read_matcher(entry: Entry<'_>) -> Result<Matcher, ConfigError> {
    const EXAMPLE: &str = "match = { user = [\"etl\"] }";
    let table = entry.table(&keys::MATCH, EXAMPLE)?;
    let matcher = Matcher {
        user: table.read("user", |entry| entry.list(pattern))?.unwrap_or_default(),
        application: table.read("application", |entry| entry.list(pattern))?.unwrap_or_default(),
        address: table.read("address", |entry| entry.list(addresses::network))?.unwrap_or_default(),
    };
    if matcher == Matcher::default() {
        return Err(entry.error(format!("the table is empty; remove it, or write it like {EXAMPLE}")));
    }
    Ok(matcher)
}

fn same_clients(a: &Matcher, b: &Matcher) -> bool {
    fn same<T: PartialEq>(a: &[T], b: &[T]) -> bool {
        a.len() == b.len() && a.iter().all(|item| b.contains(item))
    }
    same(&a.user, &b.user) && same(&a.application, &b.application) && same(&a.address, &b.address)
}
