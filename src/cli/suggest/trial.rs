//! `suggest --try`: what a policy would have held back of the recorded traffic.
//!
//! A minute has only its total and its highest second. So the least that a limit held back is what exceeds a whole
//! minute's allowance, and the most is what it would have if all the traffic had come at the peak's pace.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::Traffic;
use crate::{
    cli::{clock, table::table},
    history::{Amounts, MINUTE, TenantUse},
    policy::{Limit, Limits, Per, Policy, Rule, Scope, Strategy, TenantPolicy, printable},
    statement::{Description, Digest, Kind},
};

/// What one limit would have done.
#[derive(Default)]
struct Excess {
    minutes: BTreeSet<u64>,
    least: f64,
    most: f64,
}

#[derive(Default)]
struct Trial {
    /// By the limit's name, and whom it counts for.
    excesses: BTreeMap<(String, String), Excess>,
    /// The rules that would need a keyspace which the history hides.
    unsure: BTreeSet<String>,
}

/// Requests in a minute, and the sum of their peaks.
#[derive(Clone, Copy, Default)]
struct Load {
    requests: f64,
    peak: f64,
}

impl Load {
    fn add(&mut self, amounts: &Amounts, refused: u64) {
        self.requests += amounts.requests as f64 + refused as f64;
        self.peak += amounts.peak_rate;
    }
}

impl Trial {
    fn record(&mut self, limit: Limit, who: &str, start: u64, least: f64, most: f64) {
        let excess = self.excesses.entry((limit.to_string(), who.into())).or_default();
        excess.minutes.insert(start);
        excess.least += least;
        excess.most += most;
    }

    fn try_rate(&mut self, scope: Scope, limits: &Limits, who: &str, start: u64, load: Load) {
        let Some(limit) = limits.rate else { return };
        let rate = limit.rate.per_second();
        let burst =
            if let Strategy::TokenBucket { burst } = limit.strategy { burst.get() as f64 } else { 0.0 };
        let least = (load.requests - rate * MINUTE as f64 - burst).max(0.0);
        if load.peak > rate {
            self.record(
                Limit::Rate(scope),
                who,
                start,
                least,
                least.max(load.requests * (1.0 - rate / load.peak)),
            );
        }
    }

    fn try_rule(&mut self, rule: &Rule, start: u64, tenants: &[(&str, &TenantUse)], traffic: &Traffic) {
        let mut keys = BTreeMap::<String, Load>::new();
        for (name, tenant) in tenants.iter().filter(|(name, _)| rule.matcher.fits_tenant(name)) {
            for (digest, amounts) in &tenant.statements {
                let known = traffic.describe(*digest).cloned().unwrap_or_default();
                let key = match rule.per {
                    Per::Rule | Per::Partition => String::new(),
                    Per::Tenant => (*name).into(),
                    Per::Keyspace => known.keyspace_and_table().0.into(),
                    Per::Table => known.table.to_string(),
                    Per::Statement => digest.to_string(),
                };
                match fits(rule, *digest, &known) {
                    Some(true) => keys.entry(key).or_default().add(amounts, 0),
                    Some(false) => {}
                    None => _ = self.unsure.insert(rule.id.to_string()),
                }
            }
        }
        for (key, load) in keys {
            if rule.deny {
                self.record(Limit::Deny(rule.id.scope()), &key, start, load.requests, load.requests);
            }
            self.try_rate(rule.id.scope(), &rule.limits, &key, start, load);
        }
    }
}

/// `None` if the answer, or the key that the statement counts for, depends on a hidden keyspace.
fn fits(Rule { matcher, per, .. }: &Rule, digest: Digest, known: &Description) -> Option<bool> {
    let (keyspace, table) = known.keyspace_and_table();
    let fits_the_rest = (matcher.statement.is_empty() || matcher.statement.contains(&digest))
        && (matcher.kind.is_empty() || known.kind.is_some_and(|kind| matcher.kind.contains(&kind)))
        && matcher.allow_filtering.is_none_or(|wanted| wanted == known.allow_filtering)
        && (matcher.table.is_empty() || matcher.table.iter().any(|(_, tables)| tables.matches(table)));
    if !fits_the_rest || !known.hides_keyspace() {
        return Some(fits_the_rest && matcher.fits_table(keyspace, table));
    }
    // Only a pattern that takes every name takes the empty one.
    let fits_any_keyspace = matcher.fits_table("", table);
    (fits_any_keyspace && !matches!(per, Per::Keyspace | Per::Table)).then_some(true)
}

/// The history knows no partitions, and not which statements came in batches.
fn can_be_tried(rule: &Rule) -> bool {
    rule.per != Per::Partition && !rule.matcher.kind.contains(&Kind::Batch)
}

fn settings_of<'a>(policy: &'a Policy, name: &str) -> &'a TenantPolicy {
    let listed = policy.tenants.iter().find(|tenant| tenant.name == name || printable(&tenant.name) == name);
    listed.map_or(&policy.defaults, |tenant| &tenant.policy)
}

/// The names of the limits in the policy about which the history cannot tell.
fn untried(policy: &Policy, unsure: &BTreeSet<String>) -> BTreeSet<String> {
    let was_tried = |rule: &Rule| can_be_tried(rule) && !unsure.contains(&rule.id.to_string());
    let mut names = BTreeSet::new();
    let mut add = |scope, limits: &Limits, has_tried_rate: bool| {
        let all = [
            (Limit::Rate(scope), limits.rate.is_some() && !has_tried_rate),
            (Limit::FleetRate(scope), limits.fleet_rate.is_some()),
            (Limit::Bandwidth(scope), limits.bandwidth.is_some()),
            (Limit::InFlight(scope), limits.max_in_flight.is_some()),
            (Limit::Share(scope), limits.max_share.is_some()),
        ];
        names.extend(all.into_iter().filter(|(_, is_set)| *is_set).map(|(limit, _)| limit.to_string()));
    };
    add(Scope::Global, &policy.global, true);
    for tenant in policy.tenants.iter().map(|tenant| &tenant.policy).chain([&policy.defaults]) {
        add(Scope::Tenant, &tenant.limits, true);
        add(Scope::Tenant, &tenant.per_node, true);
        add(Scope::Each, &tenant.each, false);
    }
    policy.rules.iter().for_each(|rule| add(rule.id.scope(), &rule.limits, was_tried(rule)));
    let denials = policy.rules.iter().filter(|rule| rule.deny && !was_tried(rule));
    names.extend(denials.map(|rule| Limit::Deny(rule.id.scope()).to_string()));
    names
}

pub(super) fn report(policy: &Policy, traffic: &Traffic) -> String {
    let mut trial = Trial::default();
    for (start, tenants) in traffic.minutes() {
        let tenants: Vec<_> = tenants.iter().map(|(name, tenant)| (&**name, tenant)).collect();
        let mut all = Load::default();
        for (name, tenant) in &tenants {
            let mut load = Load::default();
            [&mut load, &mut all].into_iter().for_each(|load| load.add(&tenant.total, tenant.refused()));
            trial.try_rate(Scope::Tenant, &settings_of(policy, name).limits, name, start, load);
        }
        trial.try_rate(Scope::Global, &policy.global, "", start, all);
        policy
            .rules
            .iter()
            .filter(|rule| can_be_tried(rule))
            .for_each(|rule| trial.try_rule(rule, start, &tenants, traffic));
    }
    let mut text = clock::range(traffic.from, traffic.to) + "\n";
    if trial.excesses.is_empty() {
        text += "no rate or denial would have held anything back\n";
    } else {
        let rows = trial.excesses.into_iter().map(|((limit, who), Excess { minutes, least, most })| {
            let first = clock::minute(minutes.first().copied().unwrap_or(0));
            [limit, who, minutes.len().to_string(), format!("{least:.0} to {most:.0}"), first]
        });
        text += &table(["LIMIT", "FOR", "MINUTES", "REQUESTS OVER IT", "FIRST"], rows, |column| {
            matches!(column, 2 | 3)
        });
    }
    let untried = Vec::from_iter(untried(policy, &trial.unsure));
    if !untried.is_empty() {
        text += &format!(
            "the history cannot tell about {}; run those with mode = \"observe\"\n",
            untried.join(", ")
        );
    }
    text
}
