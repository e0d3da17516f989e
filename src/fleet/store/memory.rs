//! The state of a quota server that is alone.

use std::collections::HashMap;

use super::{Change, Entry, Hour, KEPT_HOURS, POOL_LIFE, REPLAY_HOURS, Use, limits::Limits};
use crate::{
    admission::TENANT_QUOTA,
    fleet::hour_of,
    limit::pool::{Drawn, Grant, Pool},
    policy::TemporaryLimit,
};

/// A fleet that holds nothing does not count.
const MAX_FLEETS: usize = 64;

/// Past this, the quotas that have been unused longest are forgotten.
const MAX_POOLS: usize = 100_000;

/// Bounds `totals` and `counted` together. Past this, the oldest hours are forgotten.
const MAX_COUNTS: usize = 2_000_000;

/// In seconds.
const EXPIRE_EVERY: f64 = 600.0;

#[derive(Debug, Default)]
struct Fleet {
    pools: HashMap<String, Pool>,
    /// By tenant and hour.
    totals: HashMap<(String, u64), u64>,
    /// By tenant, hour and run.
    counted: HashMap<(String, u64, u64), u64>,
    limits: Limits,
    expired_at: f64,
}

#[derive(Debug, Default)]
pub(super) struct Memory(HashMap<String, Fleet>);

impl Fleet {
    fn pool(&mut self, name: &str) -> &mut Pool {
        if self.pools.len() >= MAX_POOLS && !self.pools.contains_key(name) {
            let mut used: Vec<_> = self.pools.values().map(Pool::at).collect();
            let (_, median, _) = used.select_nth_unstable_by(MAX_POOLS / 2, f64::total_cmp);
            self.pools.retain(|_, pool| pool.at() > *median);
        }
        self.pools.entry(name.into()).or_default()
    }

    fn add(&mut self, tenant: &str, hour: u64, count: u64) {
        let total = self.totals.entry((tenant.into(), hour)).or_default();
        *total = total.saturating_add(count);
        self.trim_counts(MAX_COUNTS);
    }

    /// Refusing new counts would fail the reports that carry them, and so the quotas.
    fn trim_counts(&mut self, most: usize) {
        while self.totals.len() + self.counted.len() > most
            && let Some(oldest) = self.totals.keys().map(|(_, hour)| *hour).min()
        {
            self.totals.retain(|(_, hour), _| *hour > oldest);
            self.counted.retain(|(_, hour, _), _| *hour > oldest);
            tracing::error!(
                "the oldest hour of the totals is dropped; to keep them, give the quota server a store"
            );
        }
    }

    fn count(&mut self, tenant: &str, Use { run, hour, total }: Use, now: f64) {
        let key = (tenant.to_owned(), hour, run);
        let before = self.counted.get(&key).copied().unwrap_or(0);
        if total > before && hour.abs_diff(hour_of(now)) <= REPLAY_HOURS {
            self.counted.insert(key, total);
            self.add(tenant, hour, total - before);
        }
    }

    fn expire(&mut self, now: f64) {
        if (now - self.expired_at).abs() > EXPIRE_EVERY {
            self.expired_at = now;
            self.pools.retain(|_, pool| now - pool.at() < POOL_LIFE.into());
            self.counted.retain(|(_, hour, _), _| hour + REPLAY_HOURS >= hour_of(now));
            self.totals.retain(|(_, hour), _| hour + KEPT_HOURS >= hour_of(now));
            self.limits.expire(now);
        }
    }

    fn is_empty(&self) -> bool {
        self.pools.is_empty() && self.totals.is_empty() && self.limits.is_empty()
    }
}

impl Memory {
    fn fleet(&mut self, name: &str, now: f64) -> Result<&mut Fleet, String> {
        if !self.0.contains_key(name) {
            self.0.values_mut().for_each(|fleet| fleet.expire(now));
            self.0.retain(|_, fleet| !fleet.is_empty());
            if self.0.len() >= MAX_FLEETS {
                return Err(format!("the quota server's memory holds {MAX_FLEETS} fleets; give it a store"));
            }
        }
        let fleet = self.0.entry(name.into()).or_default();
        fleet.expire(now);
        Ok(fleet)
    }

    pub(super) fn report(&mut self, fleet: &str, entry: &Entry, now: f64) -> Result<Grant, String> {
        let fleet = self.fleet(fleet, now)?;
        if let Some((tenant, used)) = entry.name.strip_prefix(TENANT_QUOTA).zip(entry.used) {
            fleet.count(tenant, used, now);
        }
        Ok(entry.report.map(|report| fleet.pool(&entry.name).report(&report, now)).unwrap_or_default())
    }

    pub(super) fn draw(
        &mut self,
        fleet: &str,
        name: &str,
        known: f64,
        hits: u32,
        now: f64,
    ) -> Result<Drawn, String> {
        if known <= 0.0 && !self.0.get(fleet).is_some_and(|fleet| fleet.pools.contains_key(name)) {
            return Ok(Drawn { passed: true, ..Drawn::default() });
        }
        let fleet = self.fleet(fleet, now)?;
        let drawn = fleet.pool(name).draw(known, hits.into(), now);
        if let Some(tenant) = name.strip_prefix(TENANT_QUOTA).filter(|_| drawn.passed) {
            fleet.add(tenant, hour_of(now), hits.into());
        }
        Ok(drawn)
    }

    pub(super) fn limits(
        &mut self,
        fleet: &str,
        change: Option<Change>,
        now: f64,
    ) -> Result<Vec<TemporaryLimit>, String> {
        self.fleet(fleet, now)?.limits.change(change, now)
    }

    pub(super) fn usage(&self, fleet: &str, since_hour: u64, wanted: Option<&str>) -> Vec<Hour> {
        let totals = self.0.get(fleet).into_iter().flat_map(|fleet| &fleet.totals);
        let totals = totals.filter(|((tenant, hour), _)| {
            *hour >= since_hour && wanted.is_none_or(|wanted| wanted == tenant)
        });
        totals
            .map(|((tenant, hour), requests)| Hour {
                hour: *hour,
                tenant: tenant.clone(),
                requests: *requests,
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_were_only_asked_about_keep_no_fleet_out() {
        let mut memory = Memory::default();
        for name in (0..200).map(|number| format!("fleet{number}")) {
            assert!(memory.draw(&name, "tenant:a", 0.0, 1, 0.0).unwrap().passed);
            assert_eq!(memory.limits(&name, None, 0.0), Ok(vec![]));
        }
        assert_eq!(memory.draw("prod", "tenant:a", 100.0, 1, 0.0).unwrap().level, 9.0);
    }

    #[test]
    fn a_full_table_of_quotas_takes_new_ones_and_keeps_those_in_use() {
        let mut memory = Memory::default();
        let mut passed = 0;
        for number in 0..MAX_POOLS + 100 {
            let now = number as f64 / 1000.0;
            assert!(memory.draw("f", &format!("rule:{number}"), 1.0, 1, now).unwrap().passed);
            passed += u32::from(memory.draw("f", "rule:busy", 1e-4, 1, now).unwrap().passed);
        }
        assert_eq!(passed, 1);
        assert!(memory.0["f"].pools.len() < MAX_POOLS);
    }

    #[test]
    fn full_totals_lose_their_oldest_hour() {
        let mut fleet = Fleet::default();
        (0..4).for_each(|hour| fleet.count("a", Use { run: 1, hour, total: 5 }, 0.0));
        fleet.trim_counts(7);
        let mut hours: Vec<_> = fleet.totals.keys().map(|(_, hour)| *hour).collect();
        hours.sort_unstable();
        assert_eq!((hours, fleet.counted.len()), (vec![1, 2, 3], 3));
    }
}
