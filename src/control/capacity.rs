//! How much node time a node can give in a second, which is what `max_share` is a share of.
//!
//! That shows only while the node is full, and a capped tenant never fills it. So a *probe* lets such a tenant have more
//! and more in flight until the work that the node does stops growing, as BBR finds a link's bandwidth at its start.

use std::time::Duration;

use crate::moment::Moment;

/// A round lasts at least this long, and as long as its dearest statement takes.
const MIN_ROUND: Duration = Duration::from_millis(25);

/// The node is full when twice the load has not made it do this many times the work, in so many rounds running.
const GROWTH: f64 = 1.25;
const FLAT_ROUNDS: u8 = 2;

/// The next probe may begin this long after one that filled the node, and after one whose tenant had too little to send.
const AFTER_FULL: Duration = Duration::from_secs(60);
const AFTER_UNFILLED: Duration = Duration::from_secs(5);

const MIN_DEPTH: f64 = 2.0;

#[derive(Debug)]
pub struct Capacity {
    /// What the last probe that filled the node found. Until there is one, the most that the node has been seen to do.
    value: f64,
    is_proven: bool,
    round: Round,
    probe: Option<Probe>,
    next_probe: Moment,
}

/// It ends with an answer to a request that was sent within it, so it holds whole round trips.
#[derive(Clone, Copy, Debug, Default)]
struct Round {
    began: Moment,
    work: Duration,
    dearest: Duration,
    /// Whether a request waited for its share in it.
    was_limited: bool,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    depth: f64,
    /// The cost of the statement that set it off.
    cost: Duration,
    /// The first round at a depth still holds answers from the depth before.
    is_settling: bool,
    best: f64,
    flat: Flat,
}

/// The rounds since the work last grew.
#[derive(Clone, Copy, Debug, Default)]
struct Flat {
    rounds: u8,
    work: Duration,
    time: Duration,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { value: 1.0, is_proven: false, round: Round::default(), probe: None, next_probe: Moment::START }
    }
}

impl Capacity {
    /// In seconds of node time for each second: about the number of requests that the node works on at once.
    pub fn get(&self) -> f64 {
        self.value
    }

    /// How many requests a capped tenant may have in flight, whatever its share.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub fn probe_depth(&self) -> u64 {
        self.probe.map_or(0, |probe| probe.depth as u64)
    }

    /// A request of this cost has had to wait for its share. True if a probe has begun, which lets it go after all.
    pub fn on_limited(&mut self, cost: Duration, now: Moment) -> bool {
        self.round.was_limited = true;
        let begins = self.probe.is_none() && now >= self.next_probe;
        if begins {
            let depth = self.value.max(MIN_DEPTH);
            self.probe = Some(Probe { depth, cost, is_settling: true, best: 0.0, flat: Flat::default() });
            self.round = Round { began: now, ..Round::default() };
        }
        begins
    }

    /// The node has answered `count` requests, each of this cost.
    #[inline]
    pub fn on_results(&mut self, count: u32, cost: Duration, sent: Moment, now: Moment) {
        let round = &mut self.round;
        round.work += cost * count;
        round.dearest = round.dearest.max(cost);
        let length = MIN_ROUND.max(round.dearest).max(self.probe.map_or(Duration::ZERO, |probe| probe.cost));
        // Answers come in bunches, so a round that is measured takes two lengths to even them out.
        let lengths = if self.probe.is_some_and(|probe| probe.is_settling) { 1 } else { 2 };
        if sent >= round.began && now - round.began >= length * lengths {
            self.end_round(now);
        }
    }

    fn end_round(&mut self, now: Moment) {
        let round = std::mem::replace(&mut self.round, Round { began: now, ..Round::default() });
        let rate = round.work.div_duration_f64(now - round.began);
        if !self.is_proven {
            self.value = self.value.max(rate);
        }
        let Some(probe) = &mut self.probe else { return };
        if std::mem::take(&mut probe.is_settling) {
            return;
        }
        let has_grown = rate >= probe.best * GROWTH;
        probe.best = probe.best.max(rate);
        let Flat { rounds, work, time } = probe.flat;
        let longer = Flat { rounds: rounds + 1, work: work + round.work, time: time + (now - round.began) };
        probe.flat = if has_grown { Flat::default() } else { longer };
        if !round.was_limited {
            self.value = self.value.max(probe.best);
            self.end_probe(now + AFTER_UNFILLED);
        } else if probe.flat.rounds >= FLAT_ROUNDS {
            // The best round may have had a bunch of answers too many, and the flat ones a pause of the node.
            self.value = longer.work.div_duration_f64(longer.time).max(probe.best / GROWTH).max(1.0);
            self.is_proven = true;
            self.end_probe(now + AFTER_FULL);
        } else if has_grown {
            // The rate includes other tenants' work, so this doubles the node's whole load.
            probe.depth += probe.depth.max(rate);
            probe.is_settling = true;
        }
    }

    fn end_probe(&mut self, next: Moment) {
        self.probe = None;
        self.next_probe = next;
    }
}
