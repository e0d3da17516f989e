//! What each tenant did in some span of time. Periods add up, over time and over proxies.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    admission::{Hold, Use},
    statement::Digest,
};

/// The name for what has no row of its own.
pub(crate) const OTHERS: &str = "(others)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Amounts {
    /// Those that were answered by a node. A batch counts each of its statements.
    pub requests: u64,
    pub node_seconds: f64,
    pub bytes: u64,
    /// The most requests in one second. A tenant's include those that were refused.
    pub peak_rate: f64,
    /// The most node time in one second, and when that was.
    pub peak_node_seconds: f64,
    pub peak_at: u64,
}

impl Amounts {
    pub(crate) fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.node_seconds += other.node_seconds;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.peak_rate = self.peak_rate.max(other.peak_rate);
        if other.peak_node_seconds > self.peak_node_seconds {
            self.peak_node_seconds = other.peak_node_seconds;
            self.peak_at = other.peak_at;
        }
    }

    fn set_peak(&mut self, refused: u64, seconds: f64, at: u64) {
        self.peak_rate = (self.requests + refused) as f64 / seconds;
        self.peak_node_seconds = self.node_seconds / seconds;
        self.peak_at = at;
    }
}

impl From<Use> for Amounts {
    fn from(Use { requests, node_nanos, bytes }: Use) -> Self {
        Self { requests, node_seconds: node_nanos as f64 / 1e9, bytes, ..Self::default() }
    }
}

/// What one limit did to one tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Held {
    pub delayed: u64,
    pub refused: u64,
    /// Summed over the requests.
    pub waited_seconds: f64,
    /// In how many seconds it did so.
    pub seconds: u64,
}

impl Held {
    pub(crate) fn add(&mut self, other: &Self) {
        self.delayed = self.delayed.saturating_add(other.delayed);
        self.refused = self.refused.saturating_add(other.refused);
        self.waited_seconds += other.waited_seconds;
        self.seconds = self.seconds.saturating_add(other.seconds);
    }
}

impl From<Hold> for Held {
    fn from(Hold { delayed, refused, waited }: Hold) -> Self {
        Self { delayed, refused, waited_seconds: waited.as_secs_f64(), seconds: 0 }
    }
}

/// Its tables and its statements may add up to less than its total, since the lightest are dropped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TenantUse {
    pub total: Amounts,
    pub tables: BTreeMap<Arc<str>, Amounts>,
    pub statements: BTreeMap<Digest, Amounts>,
    /// By the limit's name.
    pub held: BTreeMap<String, Held>,
}

fn add_all<K: Ord + Clone, V: Default>(
    sums: &mut BTreeMap<K, V>,
    more: &BTreeMap<K, V>,
    add: fn(&mut V, &V),
) {
    more.iter().for_each(|(key, value)| add(sums.entry(key.clone()).or_default(), value));
}

impl TenantUse {
    pub(crate) fn add(&mut self, other: &Self) {
        self.total.add(&other.total);
        add_all(&mut self.tables, &other.tables, Amounts::add);
        add_all(&mut self.statements, &other.statements, Amounts::add);
        add_all(&mut self.held, &other.held, Held::add);
    }

    /// One that was only refused has no node time, and matters all the same.
    fn rank(&self) -> Reverse<(bool, u64)> {
        Reverse((self.refused() > 0, self.total.node_seconds.to_bits()))
    }

    pub(crate) fn refused(&self) -> u64 {
        self.held.values().fold(0, |sum, held| sum.saturating_add(held.refused))
    }
}

/// How many rows of each kind a period keeps, in all its tenants together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rows {
    pub tenants: usize,
    pub tables: usize,
    pub statements: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Period(pub BTreeMap<Arc<str>, TenantUse>);

impl Period {
    pub(crate) fn add(&mut self, other: &Self) {
        add_all(&mut self.0, &other.0, TenantUse::add);
    }

    /// The same as to add and then trim, but it makes no row for each of thousands of tenants that would be dropped.
    pub(super) fn add_within(&mut self, other: &Self, rows: Rows) {
        let (known, mut new): (Vec<_>, Vec<_>) =
            other.0.iter().partition(|(name, _)| self.0.contains_key(*name));
        new.sort_by_cached_key(|(_, tenant)| tenant.rank());
        let dropped = new.split_off(rows.tenants.min(new.len()));
        known.into_iter().chain(new).for_each(|(name, tenant)| self.tenant(name).add(tenant));
        if !dropped.is_empty() {
            let others = self.tenant(&OTHERS.into());
            dropped.into_iter().for_each(|(_, tenant)| others.add(tenant));
        }
        self.trim(rows);
    }

    pub(crate) fn node_seconds(&self) -> f64 {
        self.0.values().map(|tenant| tenant.total.node_seconds).sum()
    }

    pub(super) fn tenant(&mut self, name: &Arc<str>) -> &mut TenantUse {
        self.0.entry(Arc::clone(name)).or_default()
    }

    /// Makes it one of the seconds that peaks are taken over. It has lasted `seconds`, which is about one.
    pub(super) fn set_peaks(&mut self, seconds: f64, at: u64) {
        for tenant in self.0.values_mut() {
            tenant.total.set_peak(tenant.refused(), seconds, at);
            let parts = tenant.tables.values_mut().chain(tenant.statements.values_mut());
            parts.for_each(|amounts| amounts.set_peak(0, seconds, at));
            tenant.held.values_mut().for_each(|held| held.seconds = 1);
        }
    }

    /// Keeps the rows with the most node time. The other tenants are summed as [`OTHERS`], so no use is lost.
    pub(super) fn trim(&mut self, rows: Rows) {
        if self.0.len() > rows.tenants {
            let mut others = self.0.remove(OTHERS).unwrap_or_default();
            let mut tenants = Vec::from_iter(std::mem::take(&mut self.0));
            tenants.sort_by_cached_key(|(_, tenant)| tenant.rank());
            tenants.drain(rows.tenants - 1..).for_each(|(_, tenant)| others.add(&tenant));
            self.0.extend(tenants.into_iter().chain([(OTHERS.into(), others)]));
        }
        keep_heaviest(self.0.values_mut().map(|tenant| &mut tenant.tables).collect(), rows.tables);
        keep_heaviest(self.0.values_mut().map(|tenant| &mut tenant.statements).collect(), rows.statements);
    }
}

fn keep_heaviest<K: Ord>(mut maps: Vec<&mut BTreeMap<K, Amounts>>, most: usize) {
    let mut times: Vec<_> = maps.iter().flat_map(|map| map.values()).map(|row| row.node_seconds).collect();
    if times.len() <= most {
        return;
    }
    let first_dropped = *times.select_nth_unstable_by(most, |a, b| b.total_cmp(a)).1;
    maps.iter_mut().for_each(|map| map.retain(|_, row| row.node_seconds > first_dropped));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_within_the_rows_keeps_what_adding_and_trimming_would() {
        let (mut rng, rows) = (fastrand::Rng::with_seed(1), Rows { tenants: 8, tables: 4, statements: 6 });
        let (mut within, mut trimmed) = (Period::default(), Period::default());
        for _ in 0..50 {
            let mut second = Period::default();
            for _ in 0..rng.usize(..40) {
                // Whole numbers add up alike in any order.
                let amounts = Amounts { requests: 1, node_seconds: rng.u32(..).into(), ..Amounts::default() };
                let tenant = second.tenant(&rng.u8(..60).to_string().into());
                tenant.total.add(&amounts);
                tenant.statements.entry(Digest(rng.u64(..5))).or_default().add(&amounts);
            }
            within.add_within(&second, rows);
            trimmed.add(&second);
            trimmed.trim(rows);
            assert_eq!(within, trimmed);
        }
    }
}
