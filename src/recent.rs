//! A map of bounded size that keeps what was used recently.

use std::{borrow::Borrow, hash::Hash, mem};

use crate::hashing::HashMap;

/// Entries live in two generations. A use moves an entry to the young one, and when an insertion finds that
/// one full, the old one is dropped. So at most two generations' worth is held.
#[derive(Debug)]
pub(crate) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    generation: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub(crate) fn new(generation: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), generation }
    }

    pub(crate) fn set_generation(&mut self, generation: usize) {
        self.generation = generation;
    }

    pub(crate) fn count(&self) -> usize {
        self.young.len() + self.old.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.young.iter().chain(&self.old)
    }

    pub(crate) fn remove(&mut self, key: &K) {
        self.young.remove(key);
        self.old.remove(key);
    }

    #[inline(always)]
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        if !self.old.is_empty()
            && let Some((key, value)) = self.old.remove_entry(key)
        {
            return Some(self.young.entry(key).or_insert(value));
        }
        self.young.get_mut(key)
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        if let Some(known) = self.get(&key) {
            *known = value;
            return;
        }
        if self.young.len() >= self.generation {
            self.old = mem::take(&mut self.young);
            // Uses may have moved up to a whole generation more into it.
            let mut room = self.generation;
            self.old.retain(|_, _| room.checked_sub(1).map(|left| room = left).is_some());
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_is_used_and_stays_bounded() {
        let mut map = Recent::new(100);
        map.insert(0, "kept");
        for key in 1..10_000 {
            map.insert(key, "passing");
            assert_eq!(map.get(&0), Some(&mut "kept"));
            assert!(map.count() <= 200);
        }
        assert_eq!(map.get(&1), None);
    }

    #[test]
    fn stays_bounded_when_everything_is_used() {
        let mut map = Recent::new(10);
        for key in 0..1000 {
            map.insert(key, ());
            (0..key).for_each(|used| _ = map.get(&used));
            assert!(map.count() <= 20);
        }
    }
}
