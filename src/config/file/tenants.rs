//! `[defaults]` and the `[[tenants]]` that inherit from it.

use std::num::NonZeroU32;

use ipnet::IpNet;
use wildmatch::WildMatch;

use super::limits::Limits;
use super::prelude::*;
use crate::{
    config::words::{Preset, StrategyName},
    policy::{
        self, Enforcement, ListedTenant, Matcher, OnLimit, Priority, QuotaTerms, SplitBy, TenantPolicy,
    },
};

/// Names go into every error text, log line and metric label.
const MAX_NAME_BYTES: usize = 128;
/// Leaves the fair queue's arithmetic room.
const MAX_WEIGHT: u64 = 1_000_000;

const MATCH_EXAMPLE: &str = "match = { user = [\"etl\"] }";

form!(Name => String, name);
form!(Pattern => WildMatch, |text| refuse_blank(text).map(|()| WildMatch::new(text)));
form!(SplitBy, split_by);

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Tenant {
    /// Required and unique. It appears in errors, logs and metrics.
    name: Key<Name>,
    /// The clients that belong to it. Without this, those to which `identify_by` gives its name.
    #[schemars(extend("x-inline" = MATCH_EXAMPLE))]
    r#match: Table<Match>,
    #[serde(flatten)]
    pub settings: Settings,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Match {
    /// Roles, with the wildcards * and ?.
    user: Key<Vec<Pattern>>,
    /// The APPLICATION_NAME that the driver sends.
    application: Key<Vec<Pattern>>,
    /// The client's IP address or network.
    address: Key<Vec<IpNet>>,
    /// The names in the client's certificate.
    certificate: Key<Vec<Pattern>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Settings {
    /// "observe" only reports what the tenant's limits would do.
    mode: Key<Enforcement>,
    /// Sets `priority`, `on_limit`, `max_queue`, `max_wait` and `pause_early`. Keys beside it win.
    preset: Key<Preset>,
    /// The tenant's share of a busy node, relative to the others.
    weight: Key<UpTo<NonZeroU32, MAX_WEIGHT>>,
    /// Multiplies the weight by 4, 1 or a quarter.
    priority: Key<Priority>,
    /// What happens at a limit.
    on_limit: Key<OnLimit>,
    /// A request that has waited this long, or plainly will, is answered with Overloaded.
    max_wait: Key<OrAuto<Duration>>,
    /// With backpressure, stops reading before the queue holds more than can drain in time.
    pause_early: Key<bool>,
    /// The tenant's limits rise from a tenth over this time, when it begins to send.
    ramp_up: Key<OrNone<Duration>>,
    /// While other tenants' load makes over 1% of its answers later than this, they give way further.
    target_p99: Key<OrNone<Duration>>,
    #[serde(flatten)]
    pub limits: Limits,
    /// The part of each node's time that the tenant may use, such as "25%", also while the node is idle.
    max_share: Key<OrUnlimited<Percent>>,
    /// What tells the tenant's customers apart: "keyspace", "column:NAME" or "payload:KEY".
    split_by: Key<OrNone<SplitBy>>,
    /// The limits of each customer.
    #[schemars(extend("x-inline" = "each = { rate = \"200/s\" }"))]
    each: Table<Each>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Each {
    #[serde(flatten, serialize_with = "Limits::serialize_set")]
    #[schemars(schema_with = "customer_limits")]
    limits: Limits,
}

fn customer_limits(generator: &mut SchemaGenerator) -> Schema {
    keep_keys::<Limits>(generator, &["rate", "burst", "strategy", "bandwidth", "max_in_flight", "max_queue"])
}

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
            limits: policy::Limits::OF_TENANT,
            weight: NonZeroU32::MIN,
            on_limit: OnLimit::Backpressure,
            max_wait: None,
            priority: Priority::default(),
            pause_early: false,
            ramp_up: None,
            target_p99: None,
            split_by: None,
            each: policy::Limits::NONE,
            per_node: policy::Limits::NONE,
        };
        Self { policy, strategy: StrategyName::default(), fleet }
    }
}

fn apply_preset(policy: &mut TenantPolicy, preset: Preset) {
    // Spark and the DataStax Bulk Loader fail on Overloaded, so bulk jobs are slowed and not refused.
    let is_bulk = preset != Preset::Oltp;
    let (max_queue, max_wait) = match preset {
        Preset::Oltp => (256, Duration::from_secs(1)),
        Preset::Analytics => (10_000, Duration::from_secs(60)),
        Preset::Batch => (1000, Duration::from_secs(10)),
    };
    policy.priority = if is_bulk { Priority::Background } else { Priority::Critical };
    policy.on_limit = if is_bulk { OnLimit::Backpressure } else { OnLimit::Queue };
    policy.pause_early = is_bulk;
    policy.limits.max_queue = Some(max_queue);
    policy.max_wait = Some(max_wait);
}

impl Settings {
    fn resolve(&mut self, Base { policy: mut base, strategy, fleet }: Base) -> Result<Base> {
        if let Some(preset) = self.preset.take() {
            apply_preset(&mut base, preset);
        }
        // This table is inherited whole or not at all.
        if self.each.is_written() {
            base.each = policy::Limits::NONE;
        }
        let strategy = self.limits.strategy.or(strategy);
        let fleet = fleet
            .map(|terms| QuotaTerms { on_failure: self.limits.on_failure.or(terms.on_failure), ..terms });
        let policy = TenantPolicy {
            mode: self.mode.or(base.mode),
            limits: self.limits.resolve(&base.limits, strategy, fleet)?,
            weight: self.weight.or(base.weight),
            on_limit: self.on_limit.or(base.on_limit),
            max_wait: self.max_wait.or(base.max_wait),
            priority: self.priority.or(base.priority),
            pause_early: self.pause_early.or(base.pause_early),
            ramp_up: self.ramp_up.or(base.ramp_up),
            target_p99: self.target_p99.or(base.target_p99),
            split_by: self.split_by.or(base.split_by),
            each: self.each.limits.resolve_alone(&base.each, None)?,
            per_node: policy::Limits {
                max_share: self.max_share.or(base.per_node.max_share),
                ..policy::Limits::NONE
            },
        };
        self.each.set_written(policy.split_by.is_some());
        Ok(Base { policy, strategy, fleet })
    }

    /// A key that can have no effect is an error where it is written, and is dropped where it is inherited.
    fn resolve_listed(&mut self, mut base: Base) -> Result<TenantPolicy> {
        let has_customers = self.split_by.or(base.policy.split_by.clone()).is_some();
        if !has_customers {
            base.policy.each = policy::Limits::NONE;
        }
        let mut policy = self.resolve(base)?.policy;
        if !has_customers && policy.each != policy::Limits::NONE {
            let problem = "nothing tells the customers apart; add a key such as split_by = \"keyspace\"";
            return Err(self.each.location().error(problem));
        }
        let can_ramp = policy::Limits { fleet_rate: None, ..policy.limits.clone() }.restrict_sending();
        if !can_ramp && policy.ramp_up.take().is_some() {
            self.ramp_up
                .refuse("there is no limit to ramp up to; remove it, or set one such as rate = \"1000/s\"")?;
            self.ramp_up.set(Some(None));
        }
        self.limits.refuse_unused_keys(&policy.limits).map(|()| policy)
    }
}

pub(super) fn resolve(
    defaults: &mut Settings,
    tables: &mut [Table<Tenant>],
    mode: Enforcement,
    fleet: Option<QuotaTerms>,
) -> Result<(TenantPolicy, Vec<ListedTenant>)> {
    let defaults = defaults.resolve(Base::built_in(mode, fleet))?;
    let lines: Vec<_> = tables.iter().map(Table::line).collect();
    let mut tenants: Vec<ListedTenant> = Vec::new();
    for table in tables {
        let name = table.name.require("every tenant needs a name; add one such as name = \"etl\"")?;
        let policy = table.settings.resolve_listed(defaults.clone())?;
        let matcher = matcher(&table.r#match)?;
        for (earlier, line) in tenants.iter().zip(&lines) {
            if earlier.name == name {
                let problem =
                    format!("{name:?} is already listed on line {line}; merge the two, or rename one");
                return Err(table.name.error(problem));
            }
            if earlier.matcher.as_ref().zip(matcher.as_ref()).is_some_and(|(a, b)| same_clients(a, b)) {
                return Err(table.r#match.location().error(format!(
                    "{:?} on line {line} has the same match and comes first; merge the two, or change one",
                    earlier.name
                )));
            }
        }
        tenants.push(ListedTenant { name, matcher, policy });
    }
    Ok((defaults.policy, tenants))
}

fn matcher(table: &Table<Match>) -> Result<Option<Matcher>> {
    let matcher = Matcher {
        user: table.user.get().unwrap_or_default(),
        application: table.application.get().unwrap_or_default(),
        address: table.address.get().unwrap_or_default(),
        certificate: table.certificate.get().unwrap_or_default(),
    };
    if matcher == Matcher::default() {
        return table
            .refuse(format!("the table is empty; remove it, or write it like {MATCH_EXAMPLE}"))
            .map(|()| None);
    }
    Ok(Some(matcher))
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

/// Names are compared exactly, so a stray space would make an entry fit nobody.
fn refuse_blank(text: &str) -> Result<(), String> {
    match text.trim() {
        "" => Err("the text is empty; write a name".to_owned()),
        trimmed if trimmed != text => Err(format!("{text:?} starts or ends with a space; write {trimmed:?}")),
        _ => Ok(()),
    }
}

fn split_by(text: &str) -> Result<SplitBy, String> {
    let (kind, name) = text.split_once(':').unwrap_or((text, ""));
    match (kind.trim().to_lowercase().as_str(), name.trim()) {
        ("keyspace", "") => Ok(SplitBy::Keyspace),
        ("column", name) if !name.is_empty() => Ok(SplitBy::Column(name.trim_matches('"').into())),
        ("payload", key) if !key.is_empty() => Ok(SplitBy::Payload(key.into())),
        _ => Err(format!("{text:?} is unknown; write \"keyspace\", \"column:NAME\" or \"payload:KEY\"")),
    }
}
