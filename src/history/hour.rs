//! One hour's record, as it is stored, and the reports that are made of several.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    period::{Period, Rows},
    stretches::Stretch,
};
use crate::statement::{Description, Digest};

pub(crate) const MINUTE: u64 = 60;
pub(crate) const HOUR: u64 = 3600;

const HOUR_ROWS: Rows = Rows { tenants: 1024, tables: 512, statements: 128 };
const MINUTE_ROWS: Rows = Rows { tenants: 64, tables: 32, statements: 32 };
const REPORT_ROWS: Rows = Rows { tenants: 16_384, tables: 16_384, statements: 4096 };

/// An hour or a report keeps this many stretches: those that held the most requests back.
const MAX_STRETCHES: usize = 100;

type Descriptions = BTreeMap<Digest, Arc<Description>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hour {
    total: Period,
    /// By their starts. An old hour has none.
    minutes: BTreeMap<u64, Period>,
    statements: Descriptions,
    stretches: Vec<Stretch>,
}

impl Hour {
    /// Adds one second. `describe` is asked about its statements, each with its tenant.
    pub(super) fn record(
        &mut self,
        second: &Period,
        at: u64,
        describe: impl Fn(&str, Digest) -> Option<Arc<Description>>,
    ) {
        self.total.add_within(second, HOUR_ROWS);
        self.minutes.entry(at - at % MINUTE).or_default().add_within(second, MINUTE_ROWS);
        let kept = keep_used(&mut self.statements, self.minutes.values().chain([&self.total]));
        for (name, tenant) in &second.0 {
            for digest in tenant.statements.keys().filter(|digest| kept.contains(digest)) {
                if !self.statements.contains_key(digest) {
                    self.statements.extend(describe(name, *digest).map(|description| (*digest, description)));
                }
            }
        }
    }

    pub(super) fn record_stretches(&mut self, stretches: &[Stretch]) {
        add_stretches(&mut self.stretches, stretches);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.total.add(&other.total);
        other.minutes.iter().for_each(|(start, minute)| self.minutes.entry(*start).or_default().add(minute));
        self.statements.extend(other.statements.clone());
        add_stretches(&mut self.stretches, &other.stretches);
        self.trim();
    }

    pub(crate) fn drop_minutes(&mut self) {
        self.minutes.clear();
        self.trim();
    }

    fn trim(&mut self) {
        self.total.trim(HOUR_ROWS);
        self.minutes.values_mut().for_each(|minute| minute.trim(MINUTE_ROWS));
        keep_used(&mut self.statements, self.minutes.values().chain([&self.total]));
    }
}

/// Forgets the statements that no period has, and gives those that one has.
fn keep_used<'a>(
    statements: &mut Descriptions,
    periods: impl Iterator<Item = &'a Period>,
) -> BTreeSet<Digest> {
    let tenants = periods.flat_map(|period| period.0.values());
    let used: BTreeSet<_> = tenants.flat_map(|tenant| tenant.statements.keys().copied()).collect();
    statements.retain(|digest, _| used.contains(digest));
    used
}

/// A stretch that is recorded again takes the place of what was known of it before.
fn add_stretches(all: &mut Vec<Stretch>, more: &[Stretch]) {
    for stretch in more {
        match all.iter_mut().find(|known| known.is_same(stretch)) {
            Some(known) if known.ended <= stretch.ended => *known = stretch.clone(),
            Some(_) => {}
            None => all.push(stretch.clone()),
        }
    }
    keep_largest(all);
}

fn keep_largest(stretches: &mut Vec<Stretch>) {
    stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.delayed.saturating_add(stretch.refused)));
    stretches.truncate(MAX_STRETCHES);
    stretches.sort_by_key(|stretch| stretch.began);
}

/// What `/history` is asked.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Query {
    pub from: u64,
    pub to: u64,
    /// Whether to give each minute, in place of the sum.
    #[serde(default)]
    pub by_minute: bool,
}

impl Query {
    pub(crate) fn overlaps(&self, start: u64, length: u64) -> bool {
        start < self.to && self.from < start.saturating_add(length)
    }
}

/// What `/history` says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub tenants: Period,
    pub minutes: BTreeMap<u64, Period>,
    pub statements: Descriptions,
    pub stretches: Vec<Stretch>,
}

impl Report {
    /// Adds every minute of the hour that the query touches. If it has no minutes any more, all of it counts.
    pub(crate) fn add_hour(&mut self, start: u64, hour: &Hour, query: Query) {
        let minutes = hour.minutes.iter().filter(|(start, _)| query.overlaps(**start, MINUTE));
        if query.by_minute {
            minutes.for_each(|(start, minute)| self.minutes.entry(*start).or_default().add(minute));
        } else if query.overlaps(start, HOUR) && minutes.clone().count() == hour.minutes.len() {
            // The total has more rows than the minutes have.
            self.tenants.add(&hour.total);
        } else {
            minutes.for_each(|(_, minute)| self.tenants.add(minute));
        }
        self.tenants.trim(REPORT_ROWS);
        self.statements.extend(hour.statements.clone());
        keep_used(&mut self.statements, self.minutes.values().chain([&self.tenants]));
        let within = |stretch: &&Stretch| query.overlaps(stretch.began, stretch.seconds());
        add_stretches(
            &mut self.stretches,
            &hour.stretches.iter().filter(within).cloned().collect::<Vec<_>>(),
        );
    }

    /// Adds another proxy's sums.
    pub(crate) fn add(&mut self, other: Self) {
        self.tenants.add(&other.tenants);
        self.statements.extend(other.statements);
        self.stretches.extend(other.stretches);
        keep_largest(&mut self.stretches);
    }
}
