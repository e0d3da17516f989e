//! Finds a tenant's statements that keep failing at one node, in a way that costs the node much.

use std::time::Duration;

use crate::{hashing::HashMap, moment::Moment, policy, statement::Digest};

/// A bad answer adds one to a statement's score, up to this, and a good one takes one away. So a statement of which
/// only some values are bad keeps returning to zero, and is left alone.
const MAX_SCORE: u32 = 10;

/// How many statements are followed. Any others go to the node, as they would directly.
const MAX_FOLLOWED: usize = 64;

/// A statement is forgotten when it has had no bad answer for this long.
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Timeouts,
    /// The node gave the read up, as it does past `tombstone_failure_threshold`.
    ReadFailures,
    TombstoneWarnings,
}

impl Trouble {
    pub fn name(self) -> &'static str {
        match self {
            Self::Timeouts => "timeouts",
            Self::ReadFailures => "read failures",
            Self::TombstoneWarnings => "tombstone warnings",
        }
    }
}

#[derive(Debug)]
struct Record {
    score: u32,
    first: Moment,
    last: Moment,
    /// `Some` once it is a runaway.
    trouble: Option<Trouble>,
}

#[derive(Debug, Default)]
pub struct Runaways(HashMap<Digest, Record>);

impl Runaways {
    /// It takes as long a run as a breaker does, since a pause at the node fails many requests at once.
    pub fn on_trouble(
        &mut self,
        statement: Digest,
        trouble: Trouble,
        settings: &policy::Breaker,
        now: Moment,
    ) {
        if self.0.len() < MAX_FOLLOWED {
            self.0.entry(statement).or_insert(Record { score: 0, first: now, last: now, trouble: None });
        }
        let Some(record) = self.0.get_mut(&statement) else { return };
        let enough = settings.min_failures.get();
        record.score = (record.score + 1).min(MAX_SCORE.max(enough));
        record.last = now;
        if record.score >= enough && now - record.first >= settings.failing_for {
            record.trouble = Some(trouble);
        }
    }

    #[inline]
    pub fn on_results(&mut self, statement: Digest, count: u32) {
        let Some(record) = self.0.get_mut(&statement) else { return };
        record.score = record.score.saturating_sub(count);
        if record.score == 0 {
            self.0.remove(&statement);
        }
    }

    #[inline]
    pub fn contains(&self, statement: Digest) -> bool {
        self.0.get(&statement).is_some_and(|record| record.trouble.is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Digest, Trouble)> {
        self.0.iter().filter_map(|(statement, record)| Some((*statement, record.trouble?)))
    }

    pub fn tick(&mut self, now: Moment) {
        self.0.retain(|_, record| now - record.last < FORGET_AFTER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the statement was a runaway after each answer, given one every 10 ms for ten seconds.
    fn verdicts(mut is_bad: impl FnMut(u64) -> bool) -> Vec<bool> {
        let mut runaways = Runaways::default();
        let verdict = |step| {
            let now = Moment::START + Duration::from_millis(step * 10);
            match is_bad(step) {
                true => runaways.on_trouble(Digest(1), Trouble::Timeouts, &policy::Breaker::default(), now),
                false => runaways.on_results(Digest(1), 1),
            }
            runaways.contains(Digest(1))
        };
        (0..1000).map(verdict).collect()
    }

    #[test]
    fn it_is_one_after_a_second_of_mostly_bad_answers_until_ten_are_good() {
        let verdicts = verdicts(|step| step < 500 && step % 10 != 5);
        assert_eq!(verdicts.iter().position(|held| *held), Some(100));
        assert_eq!(verdicts.iter().rposition(|held| *held), Some(508));
    }

    #[test]
    fn a_pause_or_some_bad_values_make_none() {
        let mut rng = fastrand::Rng::with_seed(1);
        assert!(!verdicts(|step| step < 80).contains(&true));
        assert!(!verdicts(|_| rng.u8(..100) < 25).contains(&true));
    }

    #[test]
    fn few_are_followed_and_those_that_are_no_longer_sent_are_forgotten() {
        let mut runaways = Runaways::default();
        for second in 0..5 {
            let now = Moment::START + Duration::from_secs(second);
            (0..100)
                .for_each(|id| runaways.on_trouble(Digest(id), Trouble::Timeouts, &Default::default(), now));
        }
        assert_eq!(runaways.iter().count(), MAX_FOLLOWED);
        runaways.tick(Moment::START + Duration::from_secs(64));
        assert_eq!(runaways.iter().count(), 0);
    }
}
