//! The stretches of time in which a limit held requests back, each with the tenant that caused it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::period::Period;
use crate::{
    admission::Hold,
    policy::Limit,
    spread::Spread,
    statement::{Catalog, Digest},
};

/// A stretch ends when its limit has held nothing back for so many seconds.
const GAP: u64 = 5;

/// How many are followed at a time, and how many nodes and statements each tells apart.
const MAX_OPEN: usize = 64;
const MAX_CANDIDATES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stretch {
    pub began: u64,
    /// The last second in which a request was held back.
    pub ended: u64,
    pub limit: String,
    /// The one at which the most were.
    pub node: Arc<str>,
    /// The one that met the limit. For a limit that all share, the one that used the most node time.
    pub tenant: Arc<str>,
    /// That tenant's statement with the most node time, and its outline.
    pub statement: Option<Digest>,
    pub outline: Box<str>,
    pub delayed: u64,
    pub refused: u64,
    /// Of all other tenants, with their time in the proxy.
    pub others_p99_ms: Option<f64>,
}

impl Stretch {
    pub(crate) fn seconds(&self) -> u64 {
        self.ended.saturating_sub(self.began).saturating_add(1)
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        (self.began, &self.tenant, &self.limit) == (other.began, &other.tenant, &other.limit)
    }
}

/// What stretches need to know of one second, beside its use.
#[derive(Debug, Default)]
pub(super) struct Second {
    /// By tenant and node.
    pub holds: Vec<(Arc<str>, Arc<str>, Limit, Hold)>,
    pub times: BTreeMap<Arc<str>, Spread>,
    pub hides_keyspaces: BTreeSet<Arc<str>>,
}

#[derive(Debug, Default)]
struct Open {
    stretch: Stretch,
    nodes: Tally<Arc<str>>,
    statements: Tally<Digest>,
    others: Spread,
}

#[derive(Debug)]
struct Tally<K>(BTreeMap<K, f64>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Tally<K> {
    fn add(&mut self, key: &K, amount: f64) {
        *self.0.entry(key.clone()).or_default() += amount;
        if self.0.len() > MAX_CANDIDATES {
            let least = self.0.iter().min_by(|a, b| a.1.total_cmp(b.1)).map(|(key, _)| key.clone());
            least.iter().for_each(|key| _ = self.0.remove(key));
        }
    }

    fn most(&self) -> Option<K> {
        self.0.iter().max_by(|a, b| a.1.total_cmp(b.1)).map(|(key, _)| key.clone())
    }
}

#[derive(Debug, Default)]
pub(super) struct Stretches(BTreeMap<(Arc<str>, Limit), Open>);

impl Stretches {
    pub(super) fn open(&self) -> impl Iterator<Item = &Stretch> {
        self.0.values().map(|open| &open.stretch)
    }

    /// Learns of the second that ends `at`, and gives the stretches that it has changed.
    pub(super) fn record(
        &mut self,
        second: &Second,
        used: &Period,
        catalog: &Catalog,
        at: u64,
    ) -> Vec<Stretch> {
        let heaviest = used.0.iter().max_by(|a, b| a.1.total.node_seconds.total_cmp(&b.1.total.node_seconds));
        let mut changed = Vec::new();
        for (tenant, node, limit, hold) in &second.holds {
            let cause = heaviest.filter(|(_, used)| limit.is_shared() && used.total.requests > 0);
            let key = (Arc::clone(cause.map_or(tenant, |(name, _)| name)), *limit);
            if self.0.len() >= MAX_OPEN && !self.0.contains_key(&key) {
                continue;
            }
            let open = self.0.entry(key.clone()).or_insert_with(|| {
                // A request is counted when its wait ends.
                let waited =
                    hold.waited.checked_div(u32::try_from(hold.delayed + hold.refused).unwrap_or(u32::MAX));
                let began = at.saturating_sub(waited.unwrap_or(Duration::ZERO).as_secs());
                let stretch =
                    Stretch { began, limit: limit.to_string(), tenant: key.0.clone(), ..Stretch::default() };
                Open { stretch, ..Open::default() }
            });
            open.stretch.ended = at;
            open.stretch.delayed += hold.delayed;
            open.stretch.refused += hold.refused;
            open.nodes.add(node, (hold.delayed + hold.refused) as f64);
            if !changed.contains(&key) {
                changed.push(key);
            }
        }
        let mut all_times = Spread::default();
        second.times.values().filter(|_| !changed.is_empty()).for_each(|times| all_times.add(times));
        let update = |key: &(Arc<str>, Limit)| {
            let Open { stretch, nodes, statements, others } = self.0.get_mut(key)?;
            others.add(&all_times);
            second.times.get(&key.0).into_iter().for_each(|own| others.subtract(own));
            let own = used.0.get(&key.0).into_iter().flat_map(|tenant| &tenant.statements);
            own.for_each(|(digest, amounts)| statements.add(digest, amounts.node_seconds));
            stretch.node = nodes.most().unwrap_or_default();
            stretch.statement = statements.most();
            let description = stretch
                .statement
                .and_then(|digest| catalog.find_for(digest, second.hides_keyspaces.contains(&key.0)));
            stretch.outline = description.map(|known| known.outline.clone()).unwrap_or_default();
            stretch.others_p99_ms = others.p99_ms();
            Some(stretch.clone())
        };
        changed.iter().filter_map(update).collect()
    }

    pub(super) fn take_ended(&mut self, at: u64) -> Vec<Stretch> {
        let has_ended = |_: &_, open: &mut Open| at.abs_diff(open.stretch.ended) >= GAP;
        self.0.extract_if(.., has_ended).map(|(_, open)| open.stretch).collect()
    }
}
