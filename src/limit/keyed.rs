//! A limiter for each key, such as a partition or a customer, in bounded memory.
//!
//! A key has state only while that differs from a new key's, so keys that stay within their limits cost next to
//! nothing. When the table is full all the same, it drops a key that has not met its limit. If it finds none,
//! the new key counts under an overflow key, which it shares with others.

use slab::Slab;

use super::{
    limiter::{Charge, Limiter},
    share::Price,
};
use crate::{
    hashing::HashMap,
    moment::Moment,
    policy::{Exceeded, Limits, Scope, is_overflow_key},
    queue::Slice,
};

/// How many keys each new one looks at, to drop those that are idle.
const SWEEP: usize = 2;
/// How many it looks at for a place in a full table.
const SEARCH: usize = 32;

/// What a key's user keeps beside its limiter.
pub trait InUse: Default {
    /// Whether the key must stay.
    fn is_in_use(&self) -> bool;
}

#[derive(Debug)]
pub struct KeyState<V> {
    key: u64,
    pub limiter: Limiter,
    pub value: V,
    used_lately: bool,
    has_met_limit: bool,
    /// The revision of the limits that its limiter follows.
    revision: u64,
}

impl<V: InUse> KeyState<V> {
    pub fn key(&self) -> u64 {
        self.key
    }

    /// A key that has met its limit keeps its place in a full table.
    pub fn check(&mut self, charge: Charge, price: Price, now: Moment) -> Result<(), Exceeded> {
        let checked = self.limiter.check(charge, now).and_then(|()| self.limiter.check_share(price, now));
        checked.inspect_err(|_| self.has_met_limit = true)
    }

    fn is_in_use(&self) -> bool {
        self.value.is_in_use() || self.limiter.in_flight().used() > 0
    }
}

#[derive(Debug)]
pub struct KeyedLimiter<V> {
    /// Overflow keys do not count towards it. There are two for each tenant at most.
    capacity: usize,
    overflow_keys: usize,
    places: HashMap<u64, usize>,
    states: Slab<KeyState<V>>,
    /// The hand of the CLOCK algorithm, and the number of places that it goes round.
    hand: usize,
    places_used: usize,
}

impl<V: InUse> KeyedLimiter<V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            overflow_keys: 0,
            places: HashMap::default(),
            states: Slab::new(),
            hand: 0,
            places_used: 0,
        }
    }

    pub fn find(&mut self, key: u64) -> Option<&mut KeyState<V>> {
        self.states.get_mut(*self.places.get(&key)?)
    }

    pub fn visit(&mut self, slice: &mut Slice, mut visit: impl FnMut(&mut KeyState<V>)) {
        for place in slice.of(self.places_used) {
            self.states.get_mut(place).into_iter().for_each(&mut visit);
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.states.iter().any(|(_, state)| state.is_in_use())
    }

    pub fn is_full(&self) -> bool {
        self.states.len() - self.overflow_keys >= self.capacity
    }

    /// The state of `key` or, if there is no place for that, of `overflow`. It takes on `limits` if it is new, or
    /// if it last did so under another `revision`.
    pub fn open(
        &mut self,
        key: u64,
        overflow: u64,
        (scope, limits): (Scope, &Limits),
        revision: u64,
        now: Moment,
    ) -> Option<&mut KeyState<V>> {
        if let Some(place) = self.places.get(&key) {
            let state = self.states.get_mut(*place)?;
            state.used_lately = true;
            if std::mem::replace(&mut state.revision, revision) != revision {
                state.limiter.update(limits, now);
            }
            return Some(state);
        }
        if !self.make_room(key, now) {
            return self.open(overflow, overflow, (scope, limits), revision, now);
        }
        let mut limiter = Limiter::new(scope, limits);
        limiter.update(limits, now);
        let state = KeyState {
            key,
            limiter,
            value: V::default(),
            used_lately: false,
            has_met_limit: false,
            revision,
        };
        let place = self.states.insert(state);
        self.places.insert(key, place);
        self.places_used = self.places_used.max(place + 1);
        self.overflow_keys += usize::from(is_overflow_key(key));
        self.states.get_mut(place)
    }

    /// Whether the key has a place, or can now be given one.
    pub fn make_room(&mut self, key: u64, now: Moment) -> bool {
        if is_overflow_key(key) || self.places.contains_key(&key) {
            return true;
        }
        for step in 0..SEARCH {
            if step >= SWEEP && !self.is_full() {
                break;
            }
            self.sweep_one(step < SEARCH / 2, now);
        }
        !self.is_full()
    }

    fn sweep_one(&mut self, spares_lately_used: bool, now: Moment) {
        let is_full = self.is_full();
        self.hand = (self.hand + 1) % self.states.capacity().clamp(1, self.capacity.max(self.places_used));
        let Some(state) = self.states.get_mut(self.hand).filter(|state| !state.is_in_use()) else { return };
        let may_evict = is_full && !state.has_met_limit && !is_overflow_key(state.key);
        let evicts = may_evict && !(std::mem::take(&mut state.used_lately) && spares_lately_used);
        if evicts || state.limiter.is_idle(now) {
            self.overflow_keys -= usize::from(is_overflow_key(state.key));
            self.places.remove(&state.key);
            self.states.remove(self.hand);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;
    use crate::policy::{Period, Rate, RateLimit, Strategy, overflow_key};

    impl InUse for () {
        fn is_in_use(&self) -> bool {
            false
        }
    }

    fn limits(per: Period, count: u64) -> Limits {
        let rate = Rate { count: NonZeroU64::new(count).unwrap(), per };
        Limits { rate: Some(RateLimit { rate, strategy: Strategy::LeakyBucket }), ..Limits::default() }
    }

    fn passes(table: &mut KeyedLimiter<()>, key: u64, limits: &Limits, now: Moment) -> bool {
        let charge = Charge { requests: 1, tokens: 1, ..Charge::NONE };
        let state = table.open(key, overflow_key(1, false), (Scope::Each, limits), 0, now).unwrap();
        let passes = state.check(charge, Price::default(), now).is_ok();
        if passes {
            state.limiter.take(charge, now);
            state.limiter.settle(charge, 0, now);
        }
        passes
    }

    /// Offers a hot key after every tenth cold one, a microsecond apart. Gives how often the hot key passed,
    /// and the most keys that there were.
    fn churn(limits: &Limits) -> (u32, usize) {
        let (mut table, mut passed, mut most) = (KeyedLimiter::new(1000), 0, 0);
        for step in 0..100_000 {
            let key = if step % 10 == 0 { 0 } else { step };
            let passes = passes(&mut table, key, limits, Moment(step * 1000));
            assert!(passes || key == 0, "a cold key was held up");
            passed += u32::from(passes && key == 0);
            most = most.max(table.states.len());
        }
        (passed, most)
    }

    #[test]
    fn a_hot_key_keeps_its_place_in_a_full_table() {
        assert_eq!(churn(&limits(Period::Hour, 1)), (1, 1000));
    }

    #[test]
    fn keys_within_their_limit_do_not_fill_the_table() {
        let (passed, most) = churn(&limits(Period::Second, 10_000));
        assert_eq!(passed, 1000);
        assert!(most <= 256, "{most}");
    }

    #[test]
    fn keys_that_find_the_table_full_of_hot_ones_share_one_limit() {
        let (mut table, limits) = (KeyedLimiter::new(10), limits(Period::Hour, 1));
        let keys = (0..100).flat_map(|key| [key, key]);
        assert_eq!(keys.filter(|key| passes(&mut table, *key, &limits, Moment::START)).count(), 11);
    }
}
