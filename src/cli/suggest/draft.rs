//! Adds suggested tenants and rules to a file, each under a comment with its evidence. What the file sets stays.

use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, value};

use super::evidence::{Evidence, Traffic};
use crate::{
    cli::{
        clock,
        table::{plain, rate},
    },
    config::{escape, is_tenant_name},
    history::{Amounts, MINUTE},
    policy::printable,
    statement::{Digest, Kind},
};

/// A limit is this many times the usual peak, and allows a second's worth at once, since peaks are taken by the second.
const HEADROOM: f64 = 1.5;

/// A rate under this protects no node, and a handful of requests says little about the next day's.
const MIN_TENANT_RATE: f64 = 10.0;

/// A statement is dear if it takes so many seconds, which is some fifty point reads.
const DEAR: f64 = 0.005;
const MAX_RULES: usize = 10;

/// A bulk job spends this part of its node time on scans, or on writes that come in under half of the minutes.
const MOSTLY: f64 = 0.9;
/// At its peak it keeps at least so much of one of the node's threads busy.
const BULK_LOAD: f64 = 0.5;

pub(super) fn write(base: &str, traffic: &Traffic) -> Result<String, String> {
    let mut file: DocumentMut = base.parse().map_err(|error| format!("not valid TOML: {error}"))?;
    let by_tenant = traffic.by_tenant();
    let (tenants, unlisted): (Vec<_>, Vec<_>) = by_tenant.iter().partition(|(name, _)| is_tenant_name(name));
    let tenants: Vec<_> = tenants.into_iter().map(|(name, minutes)| (*name, Evidence::of(minutes))).collect();
    let inherits_strategy = file.get("defaults").is_some_and(|defaults| defaults.get("strategy").is_some());
    for (name, evidence) in &tenants {
        let Some(entry) = entry(entries(&mut file, "tenants")?, name) else { continue };
        suggest_for_tenant(entry, evidence, traffic, inherits_strategy);
    }
    let mut dear: Vec<_> = tenants.iter().flat_map(|(name, evidence)| Dear::all(name, evidence)).collect();
    dear.sort_by(|a, b| b.all.node_seconds.total_cmp(&a.all.node_seconds));
    for statement in dear.iter().take(MAX_RULES) {
        statement.add_rule(entries(&mut file, "rules")?, traffic);
    }
    let about = format!(
        "Limits suggested from the traffic of {}. Proxies asked: {}; each limit is for one.",
        clock::range(traffic.from, traffic.to),
        traffic.proxies()
    );
    let unlisted = unlisted
        .iter()
        .map(|(name, _)| format!("{name:?} is no name that a file can list, so it keeps the defaults."));
    let doubt = traffic.doubt().map(|doubt| format!("Too little to rely on: {doubt}."));
    Ok(format!("{}\n{file}", comment([about].into_iter().chain(doubt).chain(unlisted))))
}

fn comment(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("# {}\n", plain(&line))).collect()
}

/// Adds the lines below any comment that the table has.
fn annotate(table: &mut Table, lines: Vec<String>) {
    let before = table.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or("\n").to_owned();
    table.decor_mut().set_prefix(before + &comment(lines));
}

fn entries<'a>(file: &'a mut DocumentMut, key: &str) -> Result<&'a mut ArrayOfTables, String> {
    let item = file.entry(key).or_insert(ArrayOfTables::new().into());
    item.as_array_of_tables_mut().ok_or_else(|| format!("write each of the {key} under a heading, [[{key}]]"))
}

/// The entry with this name, which is added if there is none.
fn entry<'a>(entries: &'a mut ArrayOfTables, name: &str) -> Option<&'a mut Table> {
    let is_it = |table: &Table| {
        table
            .get("name")
            .and_then(Item::as_str)
            .is_some_and(|own| own == escape(name) || printable(own) == name)
    };
    if !entries.iter().any(is_it) {
        entries.push(Table::from_iter([("name", escape(name))]));
    }
    entries.iter_mut().find(|table| is_it(table))
}

/// Rounds up to two digits.
#[expect(clippy::cast_possible_truncation, reason = "the cast saturates")]
fn with_headroom(peak: f64, least: f64) -> i64 {
    let limit = (peak * HEADROOM).max(least);
    let step = 10f64.powf(limit.log10().floor() - 1.0).max(1.0);
    ((limit / step).ceil() * step) as i64
}

/// Sets the rate, unless the entry has one. Gives what to say of that.
fn set_rate(entry: &mut Table, limit: i64) -> Option<String> {
    if ["rate", "fleet_rate", "burst", "strategy", "max_share", "deny"]
        .iter()
        .any(|key| entry.contains_key(key))
    {
        return Some(format!("Its own limit is kept; the suggestion would be {limit}/s."));
    }
    entry["rate"] = value(format!("{limit}/s"));
    entry["burst"] = value(limit);
    None
}

fn suggest_for_tenant(entry: &mut Table, evidence: &Evidence, traffic: &Traffic, inherits_strategy: bool) {
    let Evidence { usual, usual_minutes, floods, flood_minutes } = evidence;
    let mut lines = vec![format!(
        "Its usual peak is {}/s, over {usual_minutes} min with traffic.",
        rate(usual.total.peak_rate)
    )];
    if let Some(first) = flood_minutes.first() {
        lines.push(format!(
            "Left out as floods: {} min from {}, at up to {}/s and {:.0} times its usual peak of node time.",
            flood_minutes.len(),
            clock::minute(*first),
            rate(floods.total.peak_rate),
            floods.total.peak_node_seconds / usual.total.peak_node_seconds.max(f64::MIN_POSITIVE),
        ));
    }
    if let Some((preset, why)) = preset(evidence, traffic).filter(|_| !entry.contains_key("preset")) {
        entry["preset"] = value(preset);
        lines.push(format!("It behaves like a bulk job: {why}."));
    }
    match set_rate(entry, with_headroom(usual.total.peak_rate, MIN_TENANT_RATE)) {
        Some(kept) => lines.push(kept),
        // No other strategy has a burst.
        None if inherits_strategy => entry["strategy"] = value("token-bucket"),
        None => {}
    }
    annotate(entry, lines);
}

/// With the reason for it.
fn preset(evidence: &Evidence, traffic: &Traffic) -> Option<(&'static str, String)> {
    let [scans, writes] = [Kind::Scan, Kind::Write].map(|kind| evidence.share_of(traffic, kind));
    let minutes = (traffic.to - traffic.from) / MINUTE;
    // A service that scans now and then spends most of its node time on that too, but few of its requests.
    let mean_cost = evidence.usual.total.node_seconds / evidence.usual.total.requests.max(1) as f64;
    if scans >= MOSTLY && mean_cost >= DEAR {
        Some(("analytics", format!("{:.0}% of its node time goes to scans", scans * 100.0)))
    } else if writes >= MOSTLY
        && (evidence.usual_minutes as u64) * 2 < minutes
        && evidence.usual.total.peak_node_seconds >= BULK_LOAD
    {
        Some((
            "batch",
            format!("it mostly writes, and is active in {} of {minutes} min", evidence.usual_minutes),
        ))
    } else {
        None
    }
}

/// A tenant's statement that is worth a rule, since a rate that fits its cheap ones would not hold this one.
struct Dear<'a> {
    tenant: &'a str,
    digest: Digest,
    usual_peak: f64,
    all: Amounts,
}

impl<'a> Dear<'a> {
    fn all(tenant: &'a str, evidence: &Evidence) -> Vec<Self> {
        let mut all = evidence.usual.clone();
        all.add(&evidence.floods);
        let dear = all
            .statements
            .into_iter()
            .filter(|(_, all)| all.node_seconds >= DEAR * all.requests.max(1) as f64);
        let usual_peak = |digest| evidence.usual.statements.get(&digest).map_or(0.0, |usual| usual.peak_rate);
        let known = dear.filter(|(digest, _)| *digest != Digest::EMPTY);
        known.map(|(digest, all)| Self { tenant, digest, usual_peak: usual_peak(digest), all }).collect()
    }

    fn add_rule(&self, rules: &mut ArrayOfTables, traffic: &Traffic) {
        let Some(known) = traffic.describe(self.digest) else { return };
        // A change of schema is slow because it waits, and a wildcard in a name would match other tenants.
        if known.table.is_empty() || known.kind == Some(Kind::Ddl) || self.tenant.contains(['*', '?']) {
            return;
        }
        let name = format!("dear-{:08x}", self.digest.with(self.tenant.bytes()).0 >> 32);
        let Some(entry) = entry(rules, &name) else { return };
        let list = |item: String| Array::from_iter([item]);
        let matcher = [("tenant", list(escape(self.tenant))), ("statement", list(self.digest.to_string()))];
        entry.entry("match").or_insert(value(InlineTable::from_iter(matcher)));
        let mut lines = vec![
            known.outline.to_string(),
            format!(
                "It takes {:.0} ms of node time, and took {:.0} s in all. Its usual peak is {}/s.",
                1e3 * self.all.node_seconds / self.all.requests.max(1) as f64,
                self.all.node_seconds,
                rate(self.usual_peak)
            ),
        ];
        lines.extend(set_rate(entry, with_headroom(self.usual_peak, 1.0)));
        annotate(entry, lines);
    }
}
