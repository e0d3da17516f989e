//! At most one timer for each key. A timer that fires early does no harm, so none is ever put off.

use std::{collections::BTreeSet, hash::Hash};

use crate::{hashing::HashMap, moment::Moment};

#[derive(Debug)]
pub(crate) struct Timers<K> {
    by_time: BTreeSet<(Moment, K)>,
    times: HashMap<K, Moment>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), times: HashMap::default() }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    /// Makes the key's timer fire no later than `at`.
    pub(crate) fn set(&mut self, key: K, at: Moment) {
        if self.times.get(&key).is_none_or(|set| at < *set) {
            self.cancel(key);
            self.times.insert(key, at);
            self.by_time.insert((at, key));
        }
    }

    pub(crate) fn cancel(&mut self, key: K) {
        if let Some(at) = self.times.remove(&key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub(crate) fn next(&self) -> Option<Moment> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&mut self, now: Moment) -> Option<K> {
        let (_, key) = *self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.cancel(key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_fires_once_at_the_earliest_time_that_it_was_set_to() {
        let mut timers = Timers::default();
        for (key, at) in [('a', 30), ('b', 20), ('a', 10), ('b', 40), ('c', 5), ('d', 50)] {
            timers.set(key, Moment(at));
        }
        timers.cancel('c');
        assert_eq!(std::iter::from_fn(|| timers.pop_due(Moment(45))).collect::<String>(), "ab");
        assert_eq!(timers.next(), Some(Moment(50)));
    }
}
