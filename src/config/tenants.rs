//! `[defaults]` and the `[[tenants]]` that inherit from it.

use std::{mem, num::NonZeroU32, time::Duration};

use wildmatch::WildMatch;

use super::{
    ConfigError, addresses,
    document::{Entry, Table},
    fleet, keys,
    policy::{read_limits, refuse_idle_manner},
    presets::Preset,
    units,
    words::{self, StrategyName},
};
use crate::policy::{
    Enforcement, Limits, ListedTenant, Matcher, OnLimit, Priority, QuotaTerms, SplitBy, TenantPolicy,
};

/// Names go into every error text, log line and metric label.
const MAX_NAME_BYTES: usize = 128;
/// Leaves the fair queue's arithmetic room.
const MAX_WEIGHT: u64 = 1_000_000;

/// What a table falls back on, key by key.
#[derive(Clone)]
struct Base {
    policy: TenantPolicy,
    /// Kept beside the limits, since it also applies where those have no rate.
    strategy: StrategyName,
    fleet: Option<QuotaTerms>,
}

impl Base {
    fn built_in(mode: Enforcement, fleet: Option<QuotaTerms>) -> Self {
        let policy = TenantPolicy {
            mode,
            limits: Limits::OF_TENANT,
            weight: NonZeroU32::MIN,
            on_limit: OnLimit::Backpressure,
            max_wait: None,
            priority: Priority::default(),
            pause_early: false,
            ramp_up: None,
            split_by: None,
            each: Limits::default(),
        };
        Self { policy, strategy: StrategyName::default(), fleet }
    }

    fn overridden_by(mut self, table: &Table<'_>) -> Result<Self, ConfigError> {
        let base = &mut self.policy;
        if let Some(preset) = table.text("preset", words::parse::<Preset>)? {
            (base.priority, base.on_limit, base.pause_early) =
                (preset.priority, preset.on_limit, preset.pause_early);
            base.limits.max_queue = Some(preset.max_queue);
            base.max_wait = Some(preset.max_wait);
        }
        let policy = TenantPolicy {
            mode: table.text("mode", words::parse)?.unwrap_or(base.mode),
            limits: read_limits(table, &base.limits, self.strategy, self.fleet)?,
            weight: table.read("weight", |entry| entry.up_to(MAX_WEIGHT))?.unwrap_or(base.weight),
            on_limit: table.text("on_limit", words::parse)?.unwrap_or(base.on_limit),
            max_wait: table.text("max_wait", max_wait)?.unwrap_or(base.max_wait),
            priority: table.text("priority", words::parse)?.unwrap_or(base.priority),
            pause_early: table.read("pause_early", Entry::boolean)?.unwrap_or(base.pause_early),
            ramp_up: table.text("ramp_up", units::or_none(units::duration))?.unwrap_or(base.ramp_up),
            split_by: table.text("split_by", split_by)?.unwrap_or(base.split_by.take()),
            each: table.read("each", read_each)?.unwrap_or(base.each.clone()),
        };
        Ok(Self {
            policy,
            strategy: table.text("strategy", words::parse)?.unwrap_or(self.strategy),
            fleet: fleet::read_terms(table, self.fleet)?,
        })
    }
}

fn max_wait(text: &str) -> Result<Option<Duration>, String> {
    if text.trim().eq_ignore_ascii_case("auto") { Ok(None) } else { units::duration(text).map(Some) }
}

fn split_by(text: &str) -> Result<Option<SplitBy>, String> {
    let (kind, name) = text.split_once(':').unwrap_or((text, ""));
    match (kind.trim().to_lowercase().as_str(), name.trim()) {
        (units::NONE, "") => Ok(None),
        ("keyspace", "") => Ok(Some(SplitBy::Keyspace)),
        ("column", name) if !name.is_empty() => Ok(Some(SplitBy::Column(name.trim_matches('"').into()))),
        ("payload", key) if !key.is_empty() => Ok(Some(SplitBy::Payload(key.into()))),
        _ => Err(format!("{text:?} is unknown; write \"keyspace\", \"column:NAME\" or \"payload:KEY\"")),
    }
}

fn read_each(entry: Entry<'_>) -> Result<Limits, ConfigError> {
    let table = entry.table(&keys::EACH, "each = { rate = \"200/s\" }")?;
    let limits = read_limits(&table, &Limits::default(), StrategyName::default(), None)?;
    refuse_idle_manner(&table, &limits).map(|()| limits)
}

/// A key that can have no effect is an error where it is written, and is dropped where it is inherited.
fn drop_idle_keys(table: &Table<'_>, policy: &mut TenantPolicy) -> Result<(), ConfigError> {
    let can_ramp = Limits { fleet_rate: None, ..policy.limits.clone() }.meter_anything();
    if !can_ramp && policy.ramp_up.take().is_some() && table.get("ramp_up").is_some() {
        return Err(table.error(
            "ramp_up",
            "there is no limit to ramp up to; remove it, or set one such as rate = \"1000/s\"",
        ));
    }
    if policy.split_by.is_none()
        && mem::take(&mut policy.each) != Limits::default()
        && table.get("each").is_some()
    {
        return Err(table
            .error("each", "nothing tells the customers apart; add a key such as split_by = \"keyspace\""));
    }
    refuse_idle_manner(table, &policy.limits)
}

pub(super) fn read(
    top: &Table<'_>,
    mode: Enforcement,
    fleet: Option<QuotaTerms>,
) -> Result<(TenantPolicy, Vec<ListedTenant>), ConfigError> {
    let defaults = Base::built_in(mode, fleet).overridden_by(&top.section(&keys::DEFAULTS)?)?;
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
    Ok((defaults.policy, tenants))
}

fn read_tenant(table: &Table<'_>, defaults: &Base) -> Result<ListedTenant, ConfigError> {
    let Some(name) = table.text("name", name)? else {
        return Err(table.error("name", "every tenant needs a name; add one such as name = \"etl\""));
    };
    let mut policy = defaults.clone().overridden_by(table)?.policy;
    drop_idle_keys(table, &mut policy)?;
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

pub(super) fn pattern(text: &str) -> Result<WildMatch, String> {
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
        certificate: table.read("certificate", |entry| entry.list(pattern))?.unwrap_or_default(),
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
    same(&a.user, &b.user)
        && same(&a.application, &b.application)
        && same(&a.address, &b.address)
        && same(&a.certificate, &b.certificate)
}
