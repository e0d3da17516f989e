//! The limits of one rule or customer, kept for each key in fixed memory.
//!
//! A pen exists only while it differs from a new one, so keys that stay within their limits cost next to
//! nothing. When a table is full all the same, it drops a pen whose key has not met its limit. If it finds none,
//! the new key counts in a pen that it shares with others.

use std::sync::Arc;

use slab::Slab;

use super::{
    backlog::Backlog,
    meter::{Charge, Meter},
};
use crate::{
    hashing::HashMap,
    moment::Moment,
    policy::{Exceeded, FIRST_SHARED},
};

/// How many pens each new one looks at, to drop those that have rested.
const SWEEP: usize = 2;
/// How many it looks at for a place in a full table.
const SEARCH: usize = 32;

#[derive(Debug)]
pub(super) struct Pen {
    pub key: u64,
    pub meter: Meter,
    pub backlog: Backlog,
    /// What last kept the first in the backlog from passing.
    pub cause: Option<Exceeded>,
    /// The requests that wait in it or, for a customer, anywhere; and their size.
    pub queued: u64,
    pub queued_bytes: u64,
    used_lately: bool,
    has_met_limit: bool,
    /// The revision of the policy that its meter follows.
    pub revision: u64,
    /// If it is only observed and has a lease, the tenant that opened it.
    pub owner: Option<Arc<str>>,
}

impl Pen {
    fn new(key: u64, meter: Meter) -> Self {
        Self {
            key,
            meter,
            backlog: Backlog::default(),
            cause: None,
            queued: 0,
            queued_bytes: 0,
            used_lately: false,
            has_met_limit: false,
            revision: 0,
            owner: None,
        }
    }

    /// Whether a request that is not yet in the pen may pass, which it may not ahead of those that are.
    pub fn check(&mut self, charge: Charge, now: Moment) -> Result<(), Exceeded> {
        self.meter.check(charge, now).inspect_err(|_| self.has_met_limit = true)?;
        self.cause.filter(|_| !self.backlog.is_empty()).map_or(Ok(()), Err)
    }

    fn is_in_use(&self) -> bool {
        self.queued > 0 || self.meter.in_flight.used > 0
    }
}

#[derive(Debug)]
pub(super) struct Pens {
    capacity: usize,
    places: HashMap<u64, usize>,
    pens: Slab<Pen>,
    hand: usize,
    /// Two for each tenant at most.
    shared: HashMap<u64, Pen>,
}

impl Pens {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, places: HashMap::default(), pens: Slab::new(), hand: 0, shared: HashMap::default() }
    }

    pub fn get(&mut self, key: u64) -> Option<&mut Pen> {
        match self.places.get(&key) {
            Some(place) => self.pens.get_mut(*place),
            None => self.shared.get_mut(&key),
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut Pen)> {
        self.pens.iter_mut().map(|(_, pen)| pen).chain(self.shared.values_mut()).map(|pen| (pen.key, pen))
    }

    pub fn is_in_use(&self) -> bool {
        self.pens.iter().map(|(_, pen)| pen).chain(self.shared.values()).any(Pen::is_in_use)
    }

    pub fn is_full(&self) -> bool {
        self.pens.len() >= self.capacity
    }

    /// The key's pen or, if there is no place for that, the one whose key is `shared`.
    pub fn open(&mut self, key: u64, shared: u64, meter: impl FnOnce() -> Meter, now: Moment) -> &mut Pen {
        if let Some(place) = self.places.get(&key) {
            let pen = &mut self.pens[*place];
            pen.used_lately = true;
            return pen;
        }
        if key >= FIRST_SHARED {
            return self.open_shared(key, meter, now);
        }
        if !self.make_room(key, now) {
            return self.open_shared(shared, meter, now);
        }
        let place = self.pens.insert(Pen::new(key, meter()));
        self.places.insert(key, place);
        &mut self.pens[place]
    }

    fn open_shared(&mut self, key: u64, meter: impl FnOnce() -> Meter, now: Moment) -> &mut Pen {
        if !self.shared.contains_key(&key) {
            self.shared.retain(|_, pen| pen.is_in_use() || !pen.meter.is_rested(now));
        }
        self.shared.entry(key).or_insert_with(|| Pen::new(key, meter()))
    }

    /// Whether the key has a pen, or can now be given one.
    pub fn make_room(&mut self, key: u64, now: Moment) -> bool {
        if key >= FIRST_SHARED || self.places.contains_key(&key) {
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
        self.hand = (self.hand + 1) % self.pens.capacity().clamp(1, self.capacity);
        let Some(pen) = self.pens.get_mut(self.hand).filter(|pen| !pen.is_in_use()) else { return };
        let gives_way =
            is_full && !pen.has_met_limit && !(std::mem::take(&mut pen.used_lately) && spares_lately_used);
        if gives_way || pen.meter.is_rested(now) {
            self.places.remove(&pen.key);
            self.pens.remove(self.hand);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;
    use crate::policy::{Limits, Period, Rate, RateLimit, Scope, Strategy};

    /// Offers a hot key after every tenth cold one, a microsecond apart. Gives how often the hot key passed,
    /// and the most pens that there were.
    fn churn(per: Period, count: u64) -> (u32, usize) {
        let rate = Rate { count: NonZeroU64::new(count).unwrap(), per };
        let limits =
            Limits { rate: Some(RateLimit { rate, strategy: Strategy::LeakyBucket }), ..Limits::default() };
        let (mut pens, mut passed, mut most) = (Pens::new(1000), 0, 0);
        let charge = Charge { tokens: 1, ..Charge::NONE };
        for step in 0..100_000 {
            let (key, now) = (if step % 10 == 0 { 0 } else { step }, Moment(step * 1000));
            let pen = pens.open(key, FIRST_SHARED, || Meter::new(Scope::Each, &limits), now);
            if pen.check(charge, now).is_ok() {
                pen.meter.take(charge, now);
                pen.meter.settle(charge, 0, now);
                passed += u32::from(key == 0);
            } else {
                assert_eq!(key, 0, "a cold key was held up");
            }
            most = most.max(pens.pens.len());
        }
        (passed, most)
    }

    #[test]
    fn a_hot_key_keeps_its_pen_in_a_full_table() {
        assert_eq!(churn(Period::Hour, 1), (1, 1000));
    }

    #[test]
    fn keys_within_their_limit_do_not_fill_the_table() {
        let (passed, most) = churn(Period::Second, 10_000);
        assert_eq!(passed, 1000);
        assert!(most <= 256, "{most}");
    }
}
