//! A fleet's temporary limits in a quota server's memory. `limits.lua` is the same for Redis.

use std::collections::VecDeque;

use super::{Change, KNOWN_FOR, MAX_KNOWN_IDS, MAX_LIMITS, Restore};
use crate::policy::TemporaryLimit;

#[derive(Debug)]
struct Stored {
    limit: TemporaryLimit,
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
    pub(super) fn is_empty(&self) -> bool {
        self.stored.is_empty() && self.known.is_empty()
    }

    pub(super) fn expire(&mut self, now: f64) {
        self.stored.retain(|one| one.ends > now);
        while self.known.pop_front_if(|(_, at)| now - *at > KNOWN_FOR.into()).is_some() {}
    }

    /// Gives the limits after the change.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "positive, and under a day")]
    pub(super) fn change(&mut self, change: Option<Change>, now: f64) -> Result<Vec<TemporaryLimit>, String> {
        self.expire(now);
        match change {
            Some(Change::Put(limit)) => {
                self.stored.retain(|other| other.limit.on != limit.on);
                if self.stored.len() >= MAX_LIMITS {
                    return Err(format!("the fleet has {MAX_LIMITS} temporary limits already; remove one"));
                }
                self.add(*limit, now, now);
            }
            Some(Change::Remove(id)) => {
                self.stored.retain(|one| one.limit.id != id);
                self.remember(id, now);
            }
            Some(Change::Restore(known)) => self.restore(known, now),
            None => {}
        }
        let remaining =
            |one: &Stored| TemporaryLimit { seconds: (one.ends - now).ceil() as u64, ..one.limit.clone() };
        Ok(self.stored.iter().map(remaining).collect())
    }

    fn restore(&mut self, Restore { limits, removed }: Restore, now: f64) {
        let is_removed = |one: &Stored| removed.get(&one.limit.id).is_some_and(|ago| one.set_at < now - ago);
        for one in self.stored.extract_if(.., |one| is_removed(one)).collect::<Vec<_>>() {
            self.remember(one.limit.id, now);
        }
        for limit in limits {
            let has_room =
                self.stored.len() < MAX_LIMITS && self.stored.iter().all(|other| other.limit.on != limit.on);
            if has_room && self.known.iter().all(|(id, _)| *id != limit.id) {
                self.add(limit, 0.0, now);
            }
        }
    }

    fn add(&mut self, limit: TemporaryLimit, set_at: f64, now: f64) {
        self.remember(limit.id.clone(), now);
        self.stored.push(Stored { ends: now + limit.seconds as f64, limit, set_at });
    }

    fn remember(&mut self, id: String, now: f64) {
        self.known.retain(|(other, _)| *other != id);
        if self.known.len() >= MAX_KNOWN_IDS {
            self.known.pop_front();
        }
        self.known.push_back((id, now));
    }
}
