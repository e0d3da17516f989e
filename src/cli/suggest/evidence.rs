//! What the recorded minutes say about each tenant's usual traffic.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    cli::table::span,
    history::{HOUR, MINUTE, Report, TenantUse},
    statement::{Description, Digest, Kind},
};

/// Traffic follows the time of day, so less than this may lack the usual peak.
const ENOUGH: u64 = 24 * HOUR;

/// Minutes are a flood if their peak is over this many times that of all the rest, and they are rare: at most one in
/// twenty, or the two that a short flood can fall in.
const FLOOD_FACTOR: f64 = 3.0;
const FLOOD_RARITY: usize = 20;
const FLOOD_MINUTES: usize = 2;

/// Limits hold for each proxy, so the minutes of different proxies stay apart.
pub(super) struct Traffic {
    reports: Vec<Report>,
    pub from: u64,
    pub to: u64,
}

/// One tenant's traffic in one proxy and minute, with the minute's start.
pub(super) type Minute<'a> = (u64, &'a TenantUse);

impl Traffic {
    /// `None` if there was none.
    pub(super) fn of(reports: Vec<Report>) -> Option<Self> {
        let starts = || reports.iter().flat_map(|report| report.minutes.keys().copied());
        Some(Self { from: starts().min()?, to: starts().max()?.saturating_add(MINUTE), reports })
    }

    pub(super) fn proxies(&self) -> usize {
        self.reports.len()
    }

    /// Says so if too little has been seen.
    pub(super) fn doubt(&self) -> Option<String> {
        let seen = self.to - self.from;
        (seen < ENOUGH)
            .then(|| format!("only {} of traffic has been seen, which may lack a day's peak", span(seen)))
    }

    pub(super) fn describe(&self, statement: Digest) -> Option<&Arc<Description>> {
        self.reports.iter().find_map(|report| report.statements.get(&statement))
    }

    /// Each proxy's minutes, with all their tenants.
    pub(super) fn minutes(&self) -> impl Iterator<Item = (u64, &BTreeMap<Arc<str>, TenantUse>)> {
        self.reports.iter().flat_map(|report| &report.minutes).map(|(start, period)| (*start, &period.0))
    }

    pub(super) fn by_tenant(&self) -> BTreeMap<&str, Vec<Minute<'_>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (start, tenants) in self.minutes() {
            tenants.iter().for_each(|(name, tenant)| all.entry(&**name).or_default().push((start, tenant)));
        }
        all
    }
}

/// One tenant's minutes, summed apart from its floods.
pub(super) struct Evidence {
    pub usual: TenantUse,
    pub usual_minutes: usize,
    pub floods: TenantUse,
    pub flood_minutes: BTreeSet<u64>,
}

impl Evidence {
    pub(super) fn of(minutes: &[Minute<'_>]) -> Self {
        let mut flood_minutes = floods(minutes, |tenant| tenant.total.peak_rate);
        flood_minutes.extend(floods(minutes, |tenant| tenant.total.peak_node_seconds));
        if minutes.iter().all(|(start, _)| flood_minutes.contains(start)) {
            flood_minutes.clear();
        }
        let mut usual = TenantUse::default();
        let mut floods = TenantUse::default();
        for (start, tenant) in minutes {
            if flood_minutes.contains(start) { &mut floods } else { &mut usual }.add(tenant);
        }
        let all_minutes = minutes.iter().map(|(start, _)| start).collect::<BTreeSet<_>>().len();
        Self { usual, usual_minutes: all_minutes - flood_minutes.len(), floods, flood_minutes }
    }

    /// The part of its usual node time that went to statements of this kind.
    pub(super) fn share_of(&self, traffic: &Traffic, kind: Kind) -> f64 {
        let is_such = |digest: Digest| traffic.describe(digest).is_some_and(|known| known.kind == Some(kind));
        let such = self.usual.statements.iter().filter(|(digest, _)| is_such(**digest));
        such.map(|(_, amounts)| amounts.node_seconds).sum::<f64>()
            / self.usual.total.node_seconds.max(f64::MIN_POSITIVE)
    }
}

/// The starts of the minutes whose `peak` stands far above the rest.
fn floods(minutes: &[Minute<'_>], peak: fn(&TenantUse) -> f64) -> BTreeSet<u64> {
    let mut peaks = BTreeMap::<u64, f64>::new();
    for (start, tenant) in minutes {
        let highest = peaks.entry(*start).or_default();
        *highest = highest.max(peak(tenant));
    }
    let mut highest_first: Vec<_> = peaks.values().copied().collect();
    highest_first.sort_by(|a, b| b.total_cmp(a));
    // At least half of the minutes are usual, however few there are.
    let rare = (peaks.len() / FLOOD_RARITY).max(FLOOD_MINUTES).min(peaks.len() / 2);
    let usual = highest_first.get(rare).copied().unwrap_or(f64::INFINITY);
    peaks.into_iter().filter(|(_, peak)| *peak > usual * FLOOD_FACTOR).map(|(start, _)| start).collect()
}
