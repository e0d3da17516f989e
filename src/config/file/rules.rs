//! `[[rules]]`.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use wildmatch::WildMatch;

use super::prelude::*;
use super::{limits::Limits, tenants::Pattern};
use crate::{
    policy::{self, Enforcement, MAX_RULES, OnLimit, Per, Priority, QuotaTerms, RuleId, RuleMatcher},
    statement::{Digest, Kind, Statement},
};

/// Names go into error texts, log lines and metric labels.
const MAX_NAME_BYTES: usize = 64;

/// Every name that a rule has had. Counters are labelled with them, so they last as long as the process.
static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
const MAX_NAMES: usize = 16_384;

const MATCH_EXAMPLE: &str = "match = { table = [\"shop.carts\"] }";

form!(Name => &'static str, name);
form!(Keyspace => WildMatch, cql_name);
form!(TableName => (WildMatch, WildMatch), table_name, |(keyspace, table)| text(format!("{keyspace}.{table}")));
form!(Digest, digest);

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Rule {
    /// Required and unique. Refusals and metrics show it as rules.NAME.KEY.
    name: Key<Name>,
    /// The statements to which it applies. Without this, all.
    #[schemars(extend("x-inline" = MATCH_EXAMPLE))]
    r#match: Table<Match>,
    /// In place of the tenant's.
    mode: Key<Enforcement>,
    /// What the limits count by.
    per: Key<Per>,
    #[serde(flatten, serialize_with = "Limits::serialize_set")]
    #[schemars(schema_with = "rule_limits")]
    limits: Limits,
    /// The part of each node's time that the statements may use, such as "25%".
    max_share: Key<Percent>,
    /// What happens at this rule's limits, in place of the tenant's.
    on_limit: Key<OnLimit>,
    /// In place of the tenant's. Of several rules, the least urgent holds.
    priority: Key<Priority>,
    /// Answers with Invalid, which no driver retries.
    deny: Key<bool>,
    /// Answers reads that are the same, and wait at the same time, with one read.
    coalesce: Key<bool>,
}

fn rule_limits(generator: &mut SchemaGenerator) -> Schema {
    let keys =
        ["rate", "burst", "strategy", "bandwidth", "max_in_flight", "max_queue", "fleet_rate", "on_failure"];
    keep_keys::<Limits>(generator, &keys)
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Match {
    /// Tenants' names, with the wildcards * and ?.
    tenant: Key<Vec<Pattern>>,
    /// Keyspaces, with wildcards, in any case.
    keyspace: Key<Vec<Keyspace>>,
    /// "shop.carts", or "carts" in any keyspace; with wildcards, in any case.
    table: Key<Vec<TableName>>,
    /// Kinds of statement.
    kind: Key<Vec<Kind>>,
    /// A statement with its keyspace, or its digest as `top` prints it.
    statement: Key<Vec<Digest>>,
    /// Whether the statement has ALLOW FILTERING.
    allow_filtering: Key<bool>,
}

pub(super) fn resolve(tables: &mut [Table<Rule>], fleet: Option<QuotaTerms>) -> Result<Vec<policy::Rule>> {
    if let Some(excess) = tables.get(MAX_RULES) {
        return Err(excess
            .name
            .error(format!("there may be {MAX_RULES} rules; merge some, using lists or wildcards")));
    }
    let lines: Vec<_> = tables.iter().map(Table::line).collect();
    let mut rules: Vec<policy::Rule> = Vec::new();
    for table in tables {
        let rule = table.resolve(fleet)?;
        if let Some((_, line)) = rules.iter().zip(&lines).find(|(earlier, _)| earlier.id == rule.id) {
            let problem =
                format!("\"{}\" is already the name of the rule on line {line}; rename one", rule.id);
            return Err(table.name.error(problem));
        }
        rules.push(rule);
    }
    Ok(rules)
}

impl Rule {
    fn resolve(&mut self, fleet: Option<QuotaTerms>) -> Result<policy::Rule> {
        let name = self.name.require("every rule needs a name; add one such as name = \"scans\"")?;
        let mut limits = self.limits.resolve_alone(&policy::Limits::NONE, fleet)?;
        if limits.restrict_sending() {
            self.max_share.refuse(
                "this counts for each node, and the other limits do not; give it a rule of its own",
            )?;
        }
        limits.max_share = self.max_share.get();
        let is_limited = limits.restrict_sending();
        if !is_limited {
            let problem =
                "this has no effect without a limit; remove it, or set rate, bandwidth or max_in_flight";
            self.per.refuse(problem)?;
            self.on_limit.refuse(problem)?;
            self.limits.max_queue.refuse(problem)?;
            if self.priority.get().is_none() && self.deny.get().is_none() && self.coalesce.get().is_none() {
                let problem =
                    "the rule does nothing; give it a limit such as rate, a priority, or deny = true";
                return Err(self.name.error(problem));
            }
        }
        let rule = policy::Rule {
            id: RuleId::Named(name),
            mode: self.mode.get(),
            matcher: matcher(&self.r#match)?,
            per: if is_limited { self.per.or(Per::Rule) } else { Per::Rule },
            limits,
            on_limit: self.on_limit.get(),
            priority: self.priority.get(),
            deny: self.deny.or(false),
            coalesce: self.coalesce.get().unwrap_or(false),
        };
        if rule.limits.fleet_rate.is_some() && rule.per != Per::Rule {
            let problem = "a fleet_rate counts for the whole rule; remove this, or give the fleet_rate a rule of its own";
            return Err(self.per.error(problem));
        }
        if rule.deny && (is_limited || rule.priority.is_some()) {
            return Err(self.deny.error("what is denied has no limit or priority; remove those, or this"));
        }
        if rule.deny && rule.coalesce {
            return Err(self.coalesce.error("what is denied has no answer to share; remove this, or deny"));
        }
        if rule.deny && rule.matcher == RuleMatcher::default() {
            let problem =
                "this would deny every statement; add a match, such as match = { kind = [\"ddl\"] }";
            return Err(self.deny.error(problem));
        }
        Ok(rule)
    }

    /// Gives whether it had a `fleet_rate`. If that was its only limit, it stays as a rule that does nothing.
    pub(super) fn drop_quota(&mut self) -> bool {
        let had_quota = self.limits.drop_quota();
        if had_quota
            && self
                .limits
                .resolve_alone(&policy::Limits::NONE, None)
                .is_ok_and(|rest| !rest.restrict_sending())
        {
            self.per.take();
            self.on_limit.take();
            self.limits.max_queue.take();
            self.deny.or(false);
        }
        had_quota
    }
}

fn matcher(table: &Table<Match>) -> Result<RuleMatcher> {
    let matcher = RuleMatcher {
        tenant: table.tenant.get().unwrap_or_default(),
        keyspace: table.keyspace.get().unwrap_or_default(),
        table: table.table.get().unwrap_or_default(),
        kind: table.kind.get().unwrap_or_default(),
        statement: table.statement.get().unwrap_or_default(),
        allow_filtering: table.allow_filtering.get(),
        ..RuleMatcher::default()
    };
    if matcher == RuleMatcher::default() {
        table.refuse(format!("the table is empty; remove it, or write it like {MATCH_EXAMPLE}"))?;
    }
    Ok(matcher)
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

fn table_name(text: &str) -> Result<(WildMatch, WildMatch), String> {
    let (keyspace, table) = text.split_once('.').unwrap_or(("*", text));
    Ok((cql_name(keyspace)?, cql_name(table)?))
}

/// A digest, or a statement whose digest is meant.
fn digest(text: &str) -> Result<Digest, String> {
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
