//! The few requests that are looked at closely, for rankings, decision logs and traces.
//!
//! Each request is taken with the same chance, which falls as the load rises, so the cost is the same at any load.

use std::{
    fmt, mem,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::touched::Partitions;
use crate::{
    admission::{Outcome, ShadowDecision, Signal},
    moment::Moment,
    policy::Limit,
    statement::{Digest, Key, Statement},
};

/// How many requests are taken in a round, which lasts a second, and how many more are traced at most.
const PER_ROUND: u32 = 1000;

/// When the load jumps, the chance halves each time that this many more have been taken.
const HALVE_EVERY: u32 = 128;

/// Samples that have ended beyond this many are dropped, until they are collected.
const MAX_ENDED: usize = 4096;

/// The trace that a client sent a request in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace: u128,
    pub span: u64,
    pub sampled: bool,
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, u8::from(self.sampled))
    }
}

impl TraceParent {
    /// What it is sent under.
    pub const KEY: &str = "traceparent";

    /// Reads the text of a W3C `traceparent`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.split('-');
        let mut hex = |len| u128::from_str_radix(fields.next().filter(|field| field.len() == len)?, 16).ok();
        let (_version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?.try_into().ok()?, hex(2)?);
        (trace != 0 && span != 0).then_some(Self { trace, span, sampled: flags & 1 == 1 })
    }
}

/// Why a request was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// How many requests it stands for; zero if it is only traced.
    pub weight: u32,
    pub traced: bool,
    pub parent: Option<TraceParent>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub choice: Choice,
    pub tenant: Arc<str>,
    pub client: IpAddr,
    pub node: Arc<str>,
    /// Of a batch, the first.
    pub statement: Arc<Statement>,
    pub partitions: Partitions,
    pub customer: Option<Key>,
    /// Of the request and its answer.
    pub bytes: u64,
    pub arrived: Moment,
    /// `None` if it was refused.
    pub sent: Option<Moment>,
    pub ended: Moment,
    pub signal: Option<Signal>,
    /// The limit that it waited for or was refused by.
    pub limit: Option<Limit>,
    /// What was left, on its arrival, of the limit that was nearest.
    pub remaining: Option<(u64, Limit)>,
    pub shadow: Option<ShadowDecision>,
}

impl Sample {
    /// What rules and `limit` know its statement by.
    pub fn digest(&self) -> Digest {
        self.statement.id()
    }

    /// As in the metrics.
    pub fn outcome(&self) -> &'static str {
        match (self.sent, self.limit) {
            (None, _) => Outcome::Refused.name(),
            (Some(_), Some(_)) => Outcome::Delayed.name(),
            (Some(_), None) => "admitted",
        }
    }
}

#[derive(Debug)]
pub struct Sampler {
    /// One request in two to the power of this is taken.
    rarity: AtomicU32,
    /// In this round: how many were taken, how many those stand for, and how many were traced.
    taken: AtomicU32,
    seen: AtomicU64,
    traced: AtomicU32,
    /// Of 2^32 requests that come in no trace, how many start one. `None` if nothing is traced.
    trace_odds: Option<u64>,
    ended: Mutex<Vec<Sample>>,
}

impl Sampler {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 0 to 2^32")]
    pub fn new(trace_percent: Option<f64>) -> Self {
        Self {
            rarity: AtomicU32::new(0),
            taken: AtomicU32::new(0),
            seen: AtomicU64::new(0),
            traced: AtomicU32::new(0),
            trace_odds: trace_percent.map(|percent| (percent / 100.0 * 2f64.powi(32)) as u64),
            ended: Mutex::new(Vec::with_capacity(MAX_ENDED)),
        }
    }

    pub fn traces(&self) -> bool {
        self.trace_odds.is_some()
    }

    /// Whether [`Self::choose`] would leave a request that comes in no trace.
    #[inline]
    pub fn passes_over(&self, random: u64) -> bool {
        random.trailing_zeros() < self.rarity.load(Relaxed)
            && self.trace_odds.is_none_or(|odds| random >> 32 >= odds)
    }

    /// Decides by a random number whether a request is taken. A client's trace decides whether it is traced.
    pub fn choose(&self, random: u64, parent: Option<TraceParent>) -> Option<Choice> {
        let rarity = self.rarity.load(Relaxed);
        let mut choice = Choice { parent, ..Choice::default() };
        if random.trailing_zeros() >= rarity {
            choice.weight = 1 << rarity;
            self.seen.fetch_add(choice.weight.into(), Relaxed);
            let taken = self.taken.fetch_add(1, Relaxed);
            if taken > PER_ROUND && taken.is_multiple_of(HALVE_EVERY) {
                self.rarity.store((rarity + 1).min(31), Relaxed);
            }
        }
        if let Some(odds) = self.trace_odds {
            let wanted = parent.map_or(random >> 32 < odds, |parent| parent.sampled);
            choice.traced = wanted && self.traced.fetch_add(1, Relaxed) < PER_ROUND;
        }
        (choice.weight > 0 || choice.traced).then_some(choice)
    }

    pub fn end(&self, sample: Sample) {
        let mut ended = self.ended.lock();
        if ended.len() < MAX_ENDED {
            ended.push(sample);
        }
    }

    pub fn collect(&self) -> Vec<Sample> {
        // With room for as many as came this time, a request seldom has to make it grow.
        let empty = Vec::with_capacity(self.ended.lock().len());
        mem::replace(&mut self.ended.lock(), empty)
    }

    /// Sets the chance for the next round by the load in the last.
    pub fn next_round(&self) {
        let one_in = self.seen.swap(0, Relaxed).div_ceil(PER_ROUND.into()).next_power_of_two();
        self.rarity.store(one_in.trailing_zeros().min(31), Relaxed);
        self.taken.store(0, Relaxed);
        self.traced.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_add_up_to_the_load_and_few_are_taken_even_when_it_jumps() {
        let (sampler, mut rng) = (Sampler::new(None), fastrand::Rng::with_seed(1));
        for (load, most) in [(500, 500), (2_000_000, 2800), (2_000_000, 1100), (2_000_000, 1100)] {
            let weights: Vec<_> = (0..load).filter_map(|_| sampler.choose(rng.u64(..), None)).collect();
            let sum: u32 = weights.iter().map(|choice| choice.weight).sum();
            assert!(
                weights.len() <= most && sum.abs_diff(load) <= load / 6,
                "{} stand for {sum}",
                weights.len()
            );
            sampler.next_round();
        }
    }

    #[test]
    fn a_traceparent_is_read_only_in_its_exact_form() {
        let parse = |text: &str| TraceParent::parse(text.as_bytes());
        let good = "00-000000000000000000000000000000ab-00000000000000cd-01";
        assert_eq!(parse(good), Some(TraceParent { trace: 0xAB, span: 0xCD, sampled: true }));
        for bad in [&good[1..], &good.replace("ab", "00"), &good.replace("cd", "zz"), ""] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
