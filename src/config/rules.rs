//! `[[rules]]`.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use wildmatch::WildMatch;

use super::{
    ConfigError,
    document::{Entry, Table},
    keys,
    policy::{read_limits, refuse_idle_manner},
    tenants::pattern,
    words::{self, StrategyName},
};
use crate::{
    policy::{Limits, MAX_RULES, Per, QuotaTerms, Rule, RuleId, RuleMatcher},
    statement::{Digest, Statement},
};

/// Names go into error texts, log lines and metric labels.
const MAX_NAME_BYTES: usize = 64;

/// Every name that a rule has had. Counters are labelled with them, so they last as long as the process.
static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
const MAX_NAMES: usize = 16_384;

pub(super) fn read(top: &Table<'_>, fleet: Option<QuotaTerms>) -> Result<Vec<Rule>, ConfigError> {
    let tables = top.repeated(&keys::RULES)?;
    if let Some(excess) = tables.get(MAX_RULES) {
        return Err(excess
            .error("name", format!("there may be {MAX_RULES} rules; merge some, using lists or wildcards")));
    }
    let mut rules: Vec<Rule> = Vec::new();
    for table in &tables {
        let rule = read_rule(table, fleet)?;
        if let Some((_, earlier)) = rules.iter().zip(&tables).find(|(earlier, _)| earlier.id == rule.id) {
            let problem = format!(
                "\"{}\" is already the name of the rule on line {}; rename one",
                rule.id,
                earlier.line()
            );
            return Err(table.error("name", problem));
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn read_rule(table: &Table<'_>, fleet: Option<QuotaTerms>) -> Result<Rule, ConfigError> {
    let Some(name) = table.text("name", name)? else {
        return Err(table.error("name", "every rule needs a name; add one such as name = \"scans\""));
    };
    let rule = Rule {
        id: RuleId::Named(name),
        mode: table.text("mode", words::parse)?,
        matcher: table.read("match", read_matcher)?.unwrap_or_default(),
        per: table.text("per", words::parse)?.unwrap_or(Per::Rule),
        limits: read_limits(table, &Limits::default(), StrategyName::default(), fleet)?,
        on_limit: table.text("on_limit", words::parse)?,
        priority: table.text("priority", words::parse)?,
        deny: table.read("deny", Entry::boolean)?.unwrap_or(false),
    };
    refuse_idle_manner(table, &rule.limits)?;
    let is_limited = rule.limits.meter_anything();
    let idle =
        ["per", "on_limit", "max_queue"].into_iter().find(|key| !is_limited && table.get(key).is_some());
    let (key, problem) = match idle {
        Some(key) => {
            (key, "this has no effect without a limit; remove it, or set rate, bandwidth or max_in_flight")
        }
        None if rule.limits.fleet_rate.is_some() && rule.per != Per::Rule => (
            "per",
            "a fleet_rate counts for the whole rule; remove this, or give the fleet_rate a rule of its own",
        ),
        None if rule.deny && (is_limited || rule.priority.is_some()) => {
            ("deny", "what is denied has no limit or priority; remove those, or this")
        }
        None if rule.deny && rule.matcher == RuleMatcher::default() => {
            ("deny", "this would deny every statement; add a match, such as match = { kind = [\"ddl\"] }")
        }
        None if !is_limited && rule.priority.is_none() && table.get("deny").is_none() => {
            ("name", "the rule does nothing; give it a limit such as rate, a priority, or deny = true")
        }
        None => return Ok(rule),
    };
    Err(table.error(key, problem))
}

fn name(text: &str) -> Result<&'static str, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || !(1..=MAX_NAME_BYTES).contains(&text.len()) {
        return Err(format!(
            "{text:?} cannot name a rule; use up to {MAX_NAME_BYTES} letters, digits, \"-\" and \"_\""
        ));
    }
    let mut names = NAMES.lock();
    if let Some(known) = names.get(text) {
        return Ok(known);
    }
    if names.len() >= MAX_NAMES {
        return Err(format!("reloads have brought {MAX_NAMES} different names of rules; restart the proxy"));
    }
    let name: &'static str = text.to_owned().leak();
    names.insert(name);
    Ok(name)
}

fn read_matcher(entry: Entry<'_>) -> Result<RuleMatcher, ConfigError> {
    const EXAMPLE: &str = "match = { table = [\"shop.carts\"] }";
    let table = entry.table(&keys::RULE_MATCH, EXAMPLE)?;
    let matcher = RuleMatcher {
        tenant: table.read("tenant", |entry| entry.list(pattern))?.unwrap_or_default(),
        keyspace: table.read("keyspace", |entry| entry.list(cql_name))?.unwrap_or_default(),
        table: table.read("table", |entry| entry.list(table_name))?.unwrap_or_default(),
        kind: table.read("kind", |entry| entry.list(words::parse))?.unwrap_or_default(),
        statement: table.read("statement", |entry| entry.list(digest))?.unwrap_or_default(),
        allow_filtering: table.read("allow_filtering", Entry::boolean)?,
        ..RuleMatcher::default()
    };
    if matcher == RuleMatcher::default() {
        return Err(entry.error(format!("the table is empty; remove it, or write it like {EXAMPLE}")));
    }
    Ok(matcher)
}

/// Case and quotes make no difference, so that a rule is not missed for either.
fn cql_name(text: &str) -> Result<WildMatch, String> {
    let name = text.trim().trim_matches('"');
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_*?".contains(c)) {
        return Err(format!(
            "{text:?} is not a name in Cassandra; use letters, digits, \"_\" and the wildcards \"*\" and \"?\""
        ));
    }
    Ok(WildMatch::new_case_insensitive(&name.to_ascii_lowercase()))
}

pub(super) fn table_name(text: &str) -> Result<(WildMatch, WildMatch), String> {
    let (keyspace, table) = text.split_once('.').unwrap_or(("*", text));
    Ok((cql_name(keyspace)?, cql_name(table)?))
}

/// A digest, or a statement whose digest is meant.
pub(super) fn digest(text: &str) -> Result<Digest, String> {
    if let Ok(digest) = text.trim().parse() {
        return Ok(digest);
    }
    let statement = Statement::classify(text.as_bytes(), None);
    match &statement.first {
        _ if statement.is_batch => Err("rules see each statement of a batch; write one of those".into()),
        Some(part) if !part.keyspace.is_empty() => Ok(part.digest),
        Some(part) if !part.table.is_empty() => {
            Err(format!("the table has no keyspace; write it like shop.{}", part.table.escape_debug()))
        }
        _ => Err(format!("{text:?} is neither a digest of 16 hexadecimal digits nor a statement on a table")),
    }
}
