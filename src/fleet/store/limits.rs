//! A fleet's temporary limits in a quota server's memory. `limits.lua` is the same for Redis.

use std::collections::VecDeque;

use super::{Change, KNOWN_FOR, MAX_KNOWN_IDS, MAX_LIMITS, Restore};
use crate::policy::TemporaryLimit;

#[derive(Debug)]
struct Stored {
    order: TemporaryLimit,
    ends: f64,
    /// When an operator set it. Zero if it was restored.
    set_at: f64,
}

#[derive(Debug, Default)]
pub(super) struct Limits {
    stored: Vec<Stored>,
    /// The ids that it has seen, and when, from the earliest.
    known: VecDeque<(String, f64)>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.known.is_empty()
    }

    pub fn expire(&mut self, now: f64) {
        self.stored.retain(|limit| limit.ends > now);
        while self.known.pop_front_if(|(_, at)| now - *at > KNOWN_FOR.into()).is_some() {}
    }

    /// Gives the limits after the change.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "positive, and under a day")]
    pub fn change(&mut self, change: Option<Change>, now: f64) -> Result<Vec<TemporaryLimit>, String> {
        self.expire(now);
        match change {
            Some(Change::Put(order)) => {
                self.stored.retain(|other| other.order.on != order.on);
                if self.stored.len() >= MAX_LIMITS {
                    return Err(format!("the fleet has {MAX_LIMITS} temporary limits already; remove one"));
                }
                self.add(*order, now, now);
            }
            Some(Change::Remove(id)) => {
                self.stored.retain(|limit| limit.order.id != id);
                self.remember(id, now);
            }
            Some(Change::Restore(known)) => self.restore(known, now),
            None => {}
        }
        let remaining = |limit: &Stored| TemporaryLimit {
            seconds: (limit.ends - now).ceil() as u64,
            ..limit.order.clone()
        };
        Ok(self.stored.iter().map(remaining).collect())
    }

    fn restore(&mut self, Restore { limits, removed }: Restore, now: f64) {
        let is_removed =
            |limit: &Stored| removed.get(&limit.order.id).is_some_and(|ago| limit.set_at < now - ago);
        for limit in self.stored.extract_if(.., |limit| is_removed(limit)).collect::<Vec<_>>() {
            self.remember(limit.order.id, now);
        }
        for order in limits {
            let has_room =
                self.stored.len() < MAX_LIMITS && self.stored.iter().all(|other| other.order.on != order.on);
            if has_room && self.known.iter().all(|(id, _)| *id != order.id) {
                self.add(order, 0.0, now);
            }
        }
    }

    fn add(&mut self, order: TemporaryLimit, set_at: f64, now: f64) {
        self.remember(order.id.clone(), now);
        self.stored.push(Stored { ends: now + order.seconds as f64, order, set_at });
    }

    fn remember(&mut self, id: String, now: f64) {
        self.known.retain(|(other, _)| *other != id);
        if self.known.len() >= MAX_KNOWN_IDS {
            self.known.pop_front();
        }
        self.known.push_back((id, now));
    }
}
