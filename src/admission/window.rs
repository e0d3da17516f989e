//! How many requests a node may have in flight, found from its latency.
//!
//! Answers are judged in rounds. A request's *excess* is its latency over the least that its statement has
//! ever taken, so a change in the mix of statements does not look like load. Some excess is *ambient*: it
//! comes from variance, or from load that is not ours, and sending less does not remove it. The window steers
//! the rest towards the allowed delay.
//!
//! The ambient part is learnt by trial. It rises only when halving the load has failed to lower latency, so
//! overload can never become the baseline. It falls when a probe, one round at a low load, finds less.

use std::time::Duration;

use super::policy::Adaptive;
use crate::moment::Moment;

/// A round needs this long and this many answers, so that its mean is more than one hiccup.
const ROUND: Duration = Duration::from_millis(100);
const ROUND_SAMPLES: u32 = 8;

/// An open window stays so until this many rounds running are slow. One pause at the node spoils two.
const PATIENCE: u32 = 3;

/// With fewer in flight than this, there is no queue of ours to blame.
const LIGHT_LOAD: f64 = 4.0;

/// Slow statements need a queue in proportion to keep the node busy: this part of their unloaded latency.
const RELATIVE_DELAY: f64 = 0.75;

/// Halving the load has helped if latency fell to this part of what it was.
const HELPED: f64 = 0.8;

/// A probe costs about one round's throughput, so one in twenty rounds is the most that can be spared.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// A window that has held nothing back for this long opens.
const REOPEN_AFTER: Duration = Duration::from_secs(10);

/// How long an open window trusts a trial that did not help. It doubles with each such trial in a row.
const MIN_TRUST: Duration = Duration::from_secs(10);
const MAX_TRUST: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub sent: Moment,
    /// How many were in flight when it was sent, itself included.
    pub depth: u32,
    pub latency: Duration,
    /// The least latency of its statement, unless this is the first answer to it.
    pub least: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Round {
    /// Only requests sent from now on count, since earlier ones met another window.
    sent_from: Moment,
    first_answer: Moment,
    samples: u32,
    sums: Means,
    held_back: bool,
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
struct Means {
    depth: f64,
    latency: f64,
    least: f64,
}

impl Means {
    fn excess(&self) -> f64 {
        (self.latency - self.least).max(0.0)
    }
}

/// A run of slow rounds, in which the window falls and it is seen whether that helps.
#[derive(Clone, Copy, Debug)]
struct Trial {
    /// The round that later ones are compared with.
    anchor: Means,
    least_excess: f64,
    /// Rounds at half the anchor's load, or less, that were no faster.
    failures: u32,
    /// Whether the window was open before, and nothing has helped since.
    unproven: bool,
}

impl Trial {
    fn new(anchor: Means, unproven: bool) -> Self {
        Self { anchor, least_excess: anchor.excess(), failures: 0, unproven }
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Open,
    Narrow { size: f64, trial: Option<Trial> },
    Probing { size: f64, resume: f64 },
}

#[derive(Debug)]
pub(super) struct Window {
    settings: Adaptive,
    state: State,
    round: Round,
    last: Means,
    slow_rounds: u32,
    ambient: f64,
    /// While the window is open, `ambient` holds only up to this load and this time.
    trusted: (f64, Moment),
    trust: Duration,
    next_probe: Moment,
    last_needed: Moment,
}

impl Window {
    pub fn new(settings: Adaptive) -> Self {
        Self {
            settings,
            state: State::Open,
            round: Round::default(),
            last: Means::default(),
            slow_rounds: 0,
            ambient: 0.0,
            trusted: (0.0, Moment::START),
            trust: MIN_TRUST,
            next_probe: Moment::START,
            last_needed: Moment::START,
        }
    }

    /// `None` while it is open.
    pub fn size(&self) -> Option<u32> {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "positive; the cast saturates"
        )]
        match self.state {
            State::Open => None,
            State::Narrow { size, .. } | State::Probing { size, .. } => Some((size + 0.5) as u32),
        }
    }

    pub fn note_holding_back(&mut self) {
        self.round.held_back = true;
    }

    /// Unless the node is `shared` there is nobody to protect, and the window stays open.
    pub fn observe(&mut self, sample: Sample, shared: bool, now: Moment) {
        let round = &mut self.round;
        if !self.settings.enabled || sample.sent < round.sent_from {
            return;
        }
        if round.samples == 0 {
            round.first_answer = now;
        }
        let latency = sample.latency.as_secs_f64();
        round.samples = round.samples.saturating_add(1);
        round.sums.depth += f64::from(sample.depth);
        round.sums.latency += latency;
        round.sums.least += sample.least.map_or(self.last.least.min(latency), |least| least.as_secs_f64());
        if round.samples >= ROUND_SAMPLES && now - round.first_answer >= ROUND {
            self.end_round(shared, now);
        }
    }

    fn end_round(&mut self, shared: bool, now: Moment) {
        let Round { samples, sums, held_back, sent_from, .. } = self.round;
        let count = f64::from(samples);
        self.last =
            Means { depth: sums.depth / count, latency: sums.latency / count, least: sums.least / count };
        let before = self.size();
        self.state = match self.state {
            State::Narrow { size, trial } if shared => self.steer(size, trial, held_back, now),
            State::Probing { resume, .. } if shared => self.end_probe(resume, now),
            _ => self.watch(shared, now),
        };
        self.round =
            Round { sent_from: if self.size() == before { sent_from } else { now }, ..Round::default() };
    }

    fn unloaded(&self) -> f64 {
        self.last.least + self.ambient
    }

    /// The target latency over the last round's. Below one, the round was slow.
    fn headroom(&self) -> f64 {
        let delay = self.settings.allowed_delay.as_secs_f64().max(self.unloaded() * RELATIVE_DELAY);
        (self.unloaded() + delay) / self.last.latency.max(f64::EPSILON)
    }

    fn narrow(&self, size: f64, trial: Option<Trial>) -> State {
        State::Narrow { size: self.at_least_floor(size), trial }
    }

    fn at_least_floor(&self, size: f64) -> f64 {
        size.max(self.settings.min_in_flight.get().into())
    }

    /// The window is open.
    fn watch(&mut self, shared: bool, now: Moment) -> State {
        if self.last.depth > self.trusted.0 || now >= self.trusted.1 {
            self.ambient = 0.0;
        }
        let slow = self.headroom() < 1.0 && self.last.depth >= LIGHT_LOAD;
        self.slow_rounds = if slow { self.slow_rounds.saturating_add(1) } else { 0 };
        if self.slow_rounds < PATIENCE || !shared {
            return State::Open;
        }
        self.last_needed = now;
        self.narrow(self.last.depth * self.headroom().clamp(0.25, 0.5), Some(Trial::new(self.last, true)))
    }

    /// The window is narrow.
    fn steer(&mut self, size: f64, trial: Option<Trial>, held_back: bool, now: Moment) -> State {
        if held_back {
            self.last_needed = now;
        } else if now - self.last_needed >= REOPEN_AFTER {
            self.slow_rounds = 0;
            return State::Open;
        }
        if self.last.excess() < self.ambient / 2.0 {
            // The node has changed, and what is left of the excess may be our own queue.
            (self.ambient, self.next_probe) = (self.last.excess(), now);
        }
        // A slow round in which the window was far from full says nothing about the window.
        if self.headroom() < 1.0 && (trial.is_some() || self.last.depth * 2.0 >= size) {
            return self.shrink(size, trial, now);
        }
        self.slow_rounds = 0;
        if !held_back {
            return self.narrow(size, None);
        }
        let ambient_matters = self.ambient * 4.0 > self.settings.allowed_delay.as_secs_f64();
        if ambient_matters && now >= self.next_probe {
            // Half the load at which, by Little's law, the queue would just be empty.
            let low = size * 0.5 * (self.unloaded() / self.last.latency).min(1.0);
            return State::Probing { size: self.at_least_floor(low), resume: size };
        }
        self.narrow(size * self.headroom().min(4.0).sqrt(), None)
    }

    /// The window is narrow, and the round was slow.
    fn shrink(&mut self, size: f64, trial: Option<Trial>, now: Moment) -> State {
        let last = self.last;
        let mut trial = trial.unwrap_or(Trial::new(last, false));
        trial.least_excess = trial.least_excess.min(last.excess());
        let alone = last.depth < 1.5;
        if last.depth > trial.anchor.depth * 0.55 && !alone {
            if last.latency > trial.anchor.latency {
                // The anchor caught only the start of the trouble.
                trial = Trial::new(last, trial.unproven);
            }
        } else if last.latency <= trial.anchor.latency * HELPED && !alone {
            trial = Trial::new(last, false);
            self.trust = MIN_TRUST;
        } else {
            trial.failures += 1;
        }
        if trial.failures >= 2 {
            return self.accept_ambient(trial, now);
        }
        self.slow_rounds = self.slow_rounds.saturating_add(1);
        let factor = match self.slow_rounds {
            // One slow round is often a pause for garbage collection.
            1 => self.headroom().sqrt().max(0.85),
            2 | 3 => self.headroom().max(0.5),
            _ => self.headroom().clamp(0.25, 0.7),
        };
        self.narrow(size * factor, Some(trial))
    }

    /// Sending less did not help: undoes the cuts that were of no use.
    fn accept_ambient(&mut self, trial: Trial, now: Moment) -> State {
        self.ambient = trial.least_excess;
        self.slow_rounds = 0;
        self.trusted = (trial.anchor.depth * 4.0, now + self.trust);
        self.trust = (self.trust * 2).min(MAX_TRUST);
        self.next_probe = now + PROBE_INTERVAL / 2;
        if trial.unproven { State::Open } else { self.narrow(trial.anchor.depth, None) }
    }

    fn end_probe(&mut self, resume: f64, now: Moment) -> State {
        let found_less = self.last.excess() < self.ambient * HELPED;
        self.ambient = self.ambient.min(self.last.excess());
        self.next_probe = now + if found_less { ROUND * 3 } else { PROBE_INTERVAL };
        self.narrow(resume, None)
    }
}
