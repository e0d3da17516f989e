//! Temporary limits. Their values are written as in the file.

use std::{num::NonZeroU64, time::Duration};

use super::{
    addresses,
    file::{rules::TableName, tenants::Pattern},
    forms::Form,
    units,
};
use crate::{
    policy::{
        Enforcement, Limits, OnLimit, Per, Quota, QuotaTerms, RateLimit, Rule, RuleId, RuleMatcher, Strategy,
        Subject, TemporaryLimit,
    },
    statement::Digest,
};

/// Longer than any name of a tenant or table.
const MAX_VALUE: usize = 512;

fn read<T>(
    flag: &str,
    text: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let parse =
        |text: &str| if text.len() > MAX_VALUE { Err("the value is too long".into()) } else { parse(text) };
    text.map(parse).transpose().map_err(|problem| format!("--{flag}: {problem}"))
}

pub fn id(text: &str) -> Result<RuleId, String> {
    let number = u32::from_str_radix(text, 16).ok().filter(|_| text.len() == 8);
    number
        .map(RuleId::Temporary)
        .ok_or_else(|| format!("{text:?} is not the id of a limit, which has 8 hexadecimal digits"))
}

pub fn seconds(text: &str) -> Result<u64, String> {
    units::duration(text).map(|span| (span + Duration::from_nanos(999_999_999)).as_secs())
}

/// The digest of a statement, so that its values go no further.
pub fn statement(text: &str) -> Result<String, String> {
    Digest::parse(text).map(|digest| digest.to_string())
}

/// Checks a limit, and gives the requests that it is on.
pub fn check(limit: &TemporaryLimit) -> Result<RuleMatcher, String> {
    rule(limit, QuotaTerms::default()).map(|rule| rule.matcher)
}

/// The rule that a temporary limit stands for.
pub fn rule(limit: &TemporaryLimit, terms: QuotaTerms) -> Result<Rule, String> {
    let Subject { tenant, address, table, statement, partition } = &limit.on;
    let hex =
        |text: &str| text.parse().map_err(|()| "write the 16 hexadecimal digits that `top` shows".to_owned());
    let matcher = RuleMatcher {
        tenant: read("tenant", tenant.as_deref(), Pattern::parse)?.into_iter().collect(),
        table: read("table", table.as_deref(), TableName::parse)?.into_iter().collect(),
        statement: read("statement", statement.as_deref(), hex)?.into_iter().collect(),
        address: read("address", address.as_deref(), addresses::network)?,
        partition: read("partition", partition.as_deref(), hex)?,
        ..RuleMatcher::default()
    };
    let rate = read("rate", limit.rate.as_deref(), units::rate)?;
    let in_flight = limit.max_in_flight.map(|count| count.to_string());
    let mut limits = Limits {
        rate: rate
            .map(|rate| RateLimit { rate, strategy: Strategy::TokenBucket { burst: rate.default_burst() } }),
        fleet_rate: read("fleet-rate", limit.fleet_rate.as_deref(), units::rate)?
            .map(|rate| Quota { rate, terms }),
        max_in_flight: read("max-in-flight", in_flight.as_deref(), units::count)?.map(NonZeroU64::get),
        ..Limits::NONE
    };
    if limits.restrict_sending() && limit.max_share.is_some() {
        return Err("--max-share counts for each node, and the other limits do not; set it by itself".into());
    }
    limits.max_share = read("max-share", limit.max_share.as_deref(), units::percent)?;
    read("for", Some(&format!("{}s", limit.seconds)), units::duration)?;
    if matcher == RuleMatcher::default() {
        return Err("say what to limit, with --tenant, --address, --table, --statement or --partition".into());
    }
    if limit.deny == limits.restrict_sending() {
        return Err("give either a limit, such as --rate 100/s, or --deny".into());
    }
    Ok(Rule {
        id: id(&limit.id)?,
        mode: Some(Enforcement::Enforce),
        // Its requests must leave room in their tenant's queue for other keys.
        per: if matcher.partition.is_some() { Per::Partition } else { Per::Rule },
        matcher,
        limits,
        on_limit: read("on-limit", limit.on_limit.as_deref(), OnLimit::parse)?,
        priority: None,
        deny: limit.deny,
        coalesce: false,
    })
}
