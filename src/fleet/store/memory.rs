//! The state of a quota server that is alone.

use std::collections::HashMap;

use super::{Change, Entry, Hour, KEPT_HOURS, MAX_LIMITS, POOL_LIFE, REPLAY_HOURS, Use};
use crate::admission::{
    Order,
    fleet::{Drawn, Grant, Pool, TENANT},
};

const MAX_FLEETS: usize = 64;
const MAX_POOLS: usize = 100_000;

/// Of totals, and of what each run has added to them.
const MAX_COUNTS: usize = 2_000_000;

/// In seconds.
const TIDY_EVERY: f64 = 600.0;

const FULL: &str = "the quota server's memory is full; give it a store";

#[derive(Debug, Default)]
struct Fleet {
    pools: HashMap<String, Pool>,
    /// By tenant and hour.
    totals: HashMap<(String, u64), u64>,
    /// By tenant, hour and run.
    counted: HashMap<(String, u64, u64), u64>,
    /// Each with when it ends.
    limits: Vec<(Order, f64)>,
    tidied: f64,
}

#[derive(Debug, Default)]
pub(super) struct Memory(HashMap<String, Fleet>);

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a time since 1970")]
fn hour_of(now: f64) -> u64 {
    (now / 3600.0) as u64
}

impl Fleet {
    fn pool(&mut self, name: &str) -> Result<&mut Pool, String> {
        if self.pools.len() >= MAX_POOLS && !self.pools.contains_key(name) {
            return Err(FULL.into());
        }
        Ok(self.pools.entry(name.into()).or_default())
    }

    fn add(&mut self, tenant: &str, hour: u64, count: u64) {
        let total = self.totals.entry((tenant.into(), hour)).or_default();
        *total = total.saturating_add(count);
    }

    fn is_full(&self) -> bool {
        self.totals.len() + self.counted.len() >= MAX_COUNTS
    }

    fn count(&mut self, tenant: &str, Use { run, hour, total }: Use, now: f64) -> Result<(), String> {
        let key = (tenant.to_owned(), hour, run);
        let before = self.counted.get(&key).copied();
        if total > before.unwrap_or(0) && hour.abs_diff(hour_of(now)) <= REPLAY_HOURS {
            if before.is_none() && self.is_full() {
                return Err(FULL.into());
            }
            self.counted.insert(key, total);
            self.add(tenant, hour, total - before.unwrap_or(0));
        }
        Ok(())
    }
}

impl Memory {
    fn fleet(&mut self, name: &str, now: f64) -> Result<&mut Fleet, String> {
        if self.0.len() >= MAX_FLEETS && !self.0.contains_key(name) {
            return Err(FULL.into());
        }
        let fleet = self.0.entry(name.into()).or_default();
        if (now - fleet.tidied).abs() > TIDY_EVERY {
            fleet.tidied = now;
            fleet.pools.retain(|_, pool| now - pool.at() < POOL_LIFE.into());
            fleet.counted.retain(|(_, hour, _), _| hour + REPLAY_HOURS >= hour_of(now));
            fleet.totals.retain(|(_, hour), _| hour + KEPT_HOURS >= hour_of(now));
        }
        Ok(fleet)
    }

    pub fn report(&mut self, fleet: &str, entry: &Entry, now: f64) -> Result<Grant, String> {
        let fleet = self.fleet(fleet, now)?;
        if let Some((tenant, used)) = entry.name.strip_prefix(TENANT).zip(entry.used) {
            fleet.count(tenant, used, now)?;
        }
        let Some(report) = &entry.report else { return Ok(Grant::default()) };
        fleet.pool(&entry.name)?.report(report, now).ok_or_else(|| "the quota has too many proxies".into())
    }

    pub fn draw(
        &mut self,
        fleet: &str,
        name: &str,
        known: f64,
        hits: u32,
        now: f64,
    ) -> Result<Drawn, String> {
        let fleet = self.fleet(fleet, now)?;
        if known <= 0.0 && !fleet.pools.contains_key(name) {
            return Ok(Drawn { passed: true, ..Drawn::default() });
        }
        let drawn = fleet.pool(name)?.draw(known, hits.into(), now);
        if let Some(tenant) = name.strip_prefix(TENANT).filter(|_| drawn.passed && !fleet.is_full()) {
            fleet.add(tenant, hour_of(now), hits.into());
        }
        Ok(drawn)
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "positive, and under a day")]
    pub fn limits(&mut self, fleet: &str, change: Option<Change>, now: f64) -> Result<Vec<Order>, String> {
        let limits = &mut self.fleet(fleet, now)?.limits;
        limits.retain(|(_, ends)| *ends > now);
        match change {
            Some(Change::Put(order)) => {
                limits.retain(|(other, _)| other.on != order.on);
                if limits.len() >= MAX_LIMITS {
                    return Err(format!("the fleet has {MAX_LIMITS} temporary limits already; remove one"));
                }
                let ends = now + order.seconds as f64;
                limits.push((*order, ends));
            }
            Some(Change::Remove(id)) => limits.retain(|(order, _)| order.id != id),
            None => {}
        }
        Ok(limits
            .iter()
            .map(|(order, ends)| Order { seconds: (ends - now).ceil() as u64, ..order.clone() })
            .collect())
    }

    pub fn usage(&self, fleet: &str, since_hour: u64, wanted: Option<&str>) -> Vec<Hour> {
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
