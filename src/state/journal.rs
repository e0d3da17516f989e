//! The last change to each temporary limit. Two journals merge into one, whichever is merged into which.
//!
//! A limit that is removed stays until it would have ended, so that an older copy cannot bring it back.
//! Times are milliseconds since 1970.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::policy::TemporaryLimit;

/// Past this, the earliest removals are forgotten. Other copies have long since merged them.
const MAX_REMOVED: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub limit: TemporaryLimit,
    /// The name of the fleet, if the limit is one of a fleet's.
    pub fleet: Option<String>,
    pub ends_at: u64,
    pub changed_at: u64,
    pub removed: bool,
}

impl Record {
    /// The limit, with the time that it has left. A clock that was put back does not add to that.
    pub(super) fn remaining(&self, now: u64) -> TemporaryLimit {
        let seconds = self.ends_at.saturating_sub(now).div_ceil(1000).min(self.limit.seconds);
        TemporaryLimit { seconds, ..self.limit.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Journal {
    /// By id.
    limits: BTreeMap<String, Record>,
}

impl Journal {
    pub(super) fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }

    #[cfg(any(feature = "fleet", test))]
    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.limits.values()
    }

    /// Records that a limit was set or removed. Its `seconds` are those that it has left.
    pub(super) fn record(&mut self, limit: TemporaryLimit, fleet: Option<String>, removed: bool, now: u64) {
        let id = limit.id.to_ascii_lowercase();
        let earlier = self.limits.get(&id);
        // It must win over the earlier record, whatever the clock has done.
        let changed_at = earlier.map_or(now, |earlier| now.max(earlier.changed_at.saturating_add(1)));
        let ends_at = now.saturating_add(limit.seconds.saturating_mul(1000));
        self.limits.insert(id, Record { limit, fleet, ends_at, changed_at, removed });
        self.prune(now);
    }

    /// Takes the records that are later in `other`, and gives them from the earliest.
    pub(super) fn merge(&mut self, other: &Self, now: u64) -> Vec<Record> {
        let mut newer = Vec::new();
        for (id, record) in &other.limits {
            let rank = |record: &Record| (record.changed_at, record.removed, record.ends_at);
            if record.ends_at > now && self.limits.get(id).is_none_or(|own| rank(own) < rank(record)) {
                self.limits.insert(id.clone(), record.clone());
                newer.push(record.clone());
            }
        }
        self.prune(now);
        newer.sort_by_key(|record| record.changed_at);
        newer
    }

    fn prune(&mut self, now: u64) {
        self.limits.retain(|_, record| record.ends_at > now);
        let removals = self.limits.iter().filter(|(_, record)| record.removed);
        let mut removals: Vec<_> = removals.map(|(id, record)| (record.changed_at, id.clone())).collect();
        removals.sort_unstable();
        for (_, id) in removals.iter().rev().skip(MAX_REMOVED) {
            self.limits.remove(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(id: usize, seconds: u64) -> TemporaryLimit {
        TemporaryLimit { id: format!("{id:08x}"), seconds, ..TemporaryLimit::default() }
    }

    #[test]
    fn a_removal_wins_over_an_older_copy_even_if_the_clock_went_back() {
        let mut older = Journal::default();
        older.record(limit(1, 60), None, false, 10_000);
        let mut newer = older.clone();
        newer.record(limit(1, 59), None, true, 4000);
        assert_eq!(newer.merge(&older, 5000), []);
        assert!(matches!(older.merge(&newer, 5000).as_slice(), [Record { removed: true, .. }]));
        assert_eq!(older, newer);
    }

    #[test]
    fn a_limit_has_the_rest_of_its_time_and_never_more_than_it_was_given() {
        let mut saved = Journal::default();
        saved.record(limit(1, 60), None, false, 100_000);
        let left =
            |now| Journal::default().merge(&saved, now).first().map(|record| record.remaining(now).seconds);
        assert_eq!(
            [0, 100_000, 130_000, 159_999, 160_000].map(left),
            [Some(60), Some(60), Some(30), Some(1), None]
        );
    }

    #[test]
    fn removals_are_bounded_and_push_out_no_limit() {
        let mut journal = Journal::default();
        for id in 0..MAX_REMOVED + 10 {
            journal.record(limit(id, 60), None, id > 0, id as u64);
        }
        let ids: Vec<_> = journal.records().map(|record| record.limit.id.as_str()).collect();
        assert_eq!((&ids[..2], ids.len()), (&["00000000", "0000000a"][..], MAX_REMOVED + 1));
    }
}
