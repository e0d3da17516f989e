//! Turns admission's activity into hours, and holds them until they are stored.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use super::{
    hour::{HOUR, Hour},
    period::{Amounts, OTHERS, Period},
    stretches::{Second, Stretch, Stretches},
};
use crate::{admission::Activity, moment::Moment, statement::Catalog};

/// While the disk fails, so many hours are held.
const MAX_UNSAVED: usize = 25;

/// `status` shows so many of the stretches that have ended in the last hour.
const RECENT_STRETCHES: usize = 5;

#[derive(Debug, Default)]
pub(crate) struct Recorder {
    /// Since the last tick.
    used: Period,
    second: Second,
    last_tick: Moment,
    stretches: Stretches,
    recent: VecDeque<Stretch>,
    /// By their starts.
    unsaved: BTreeMap<u64, Hour>,
}

impl Recorder {
    /// `count` is told each part of the node time, with its tenant and table.
    pub(crate) fn add(
        &mut self,
        activity: &Activity,
        catalog: &Catalog,
        mut count: impl FnMut(&Arc<str>, &Arc<str>, f64),
    ) {
        let others = Arc::from(OTHERS);
        for (name, uses) in &activity.uses {
            let tenant = self.used.tenant(name);
            for (digest, used) in uses {
                let amounts = Amounts::from(*used);
                let description = catalog.find_for(*digest, activity.hides_keyspaces.contains(name));
                let table = description.as_ref().map(|known| &known.table).filter(|table| !table.is_empty());
                count(name, table.unwrap_or(&others), amounts.node_seconds);
                tenant.total.add(&amounts);
                tenant.statements.entry(*digest).or_default().add(&amounts);
                table
                    .into_iter()
                    .for_each(|table| tenant.tables.entry(Arc::clone(table)).or_default().add(&amounts));
            }
        }
        for (name, _, limit, hold) in &activity.holds {
            self.used.tenant(name).held.entry(limit.to_string()).or_default().add(&(*hold).into());
        }
        self.second.hides_keyspaces.extend(activity.hides_keyspaces.iter().cloned());
        self.second.holds.extend(activity.holds.iter().cloned());
        for (name, times) in &activity.times {
            self.second.times.entry(Arc::clone(name)).or_default().add(times);
        }
    }

    /// Ends a second, at which the wall clock shows `at`. Gives the stretches that have ended.
    pub(crate) fn tick(&mut self, catalog: &Catalog, at: u64, now: Moment) -> Vec<Stretch> {
        let seconds = (now - mem::replace(&mut self.last_tick, now)).as_secs_f64().max(1.0);
        let mut used = mem::take(&mut self.used);
        let second = mem::take(&mut self.second);
        let changed = self.stretches.record(&second, &used, catalog, at);
        if !used.0.is_empty() {
            used.set_peaks(seconds, at);
            let hour = self.unsaved.entry(at - at % HOUR).or_default();
            hour.record(&used, at, |name, digest| {
                catalog.find_for(digest, second.hides_keyspaces.contains(name))
            });
            hour.record_stretches(&changed);
        }
        if self.unsaved.len() > MAX_UNSAVED {
            self.unsaved.pop_first();
        }
        let ended = self.stretches.take_ended(at);
        self.recent.extend(ended.iter().cloned());
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_STRETCHES));
        self.recent.retain(|stretch| at.saturating_sub(stretch.ended) < HOUR);
        ended
    }

    /// For a proxy that stops.
    pub(crate) fn end_stretches(&mut self) -> Vec<Stretch> {
        self.stretches.take_ended(u64::MAX)
    }

    /// The last few that have ended, and those that go on.
    pub(crate) fn stretches(&self) -> Vec<Stretch> {
        self.recent.iter().chain(self.stretches.open()).cloned().collect()
    }

    pub(crate) fn unsaved(&self) -> &BTreeMap<u64, Hour> {
        &self.unsaved
    }

    pub(crate) fn take_unsaved(&mut self) -> BTreeMap<u64, Hour> {
        mem::take(&mut self.unsaved)
    }

    /// Takes back an hour that could not be stored.
    pub(crate) fn put_back(&mut self, start: u64, mut hour: Hour) {
        hour.add(&self.unsaved.remove(&start).unwrap_or_default());
        self.unsaved.insert(start, hour);
    }
}
