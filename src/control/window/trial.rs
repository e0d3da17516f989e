//! A run of very slow rounds, in which the window is cut and it is seen whether that helps.

use super::round::{MIN_LENGTH, Means};

/// Halving the load has helped if latency fell to this part of what it was.
const HELPED: f64 = 0.7;
const HALVED: f64 = 0.55;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Helped,
    /// It is too early to say.
    Cut,
    /// The last cut has not helped yet. Other proxies may be a round behind.
    Hold,
    NoUse,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    /// The load and the latency that later rounds are compared with.
    pub load: f64,
    latency: f64,
    /// The least excess since then.
    pub excess: f64,
    /// Rounds at half that load, or less, that were no faster.
    failures: u32,
    /// Whether the window was open before, and nothing has helped since.
    pub unproven: bool,
}

impl Trial {
    pub(super) fn new(load: f64, round: &Means, unproven: bool) -> Self {
        Self { load, latency: round.unclipped, excess: round.unclipped - round.least, failures: 0, unproven }
    }

    /// A growing queue is at its longest for the requests that were still in it at the cut. If they took less
    /// than a round, they are only the slowest of theirs.
    pub(super) fn record_earlier(&mut self, earlier: &Means) {
        if self.failures == 0
            && earlier.unclipped > MIN_LENGTH.as_secs_f64()
            && earlier.depth > self.load * HALVED
        {
            self.latency = self.latency.max(earlier.unclipped - earlier.error());
        }
    }

    /// Learns from a round at this load.
    pub(super) fn judge(&mut self, load: f64, at_floor: bool, round: &Means) -> Finding {
        self.excess = self.excess.min(round.unclipped - round.least);
        if load > self.load * HALVED && !at_floor {
            if round.unclipped - round.error() > self.latency {
                // The first round caught only the start of the trouble.
                *self = Self::new(load, round, self.unproven);
            }
        } else if round.unclipped + round.error() <= self.latency * HELPED {
            *self = Self::new(load, round, false);
            return Finding::Helped;
        } else {
            self.failures += 1;
        }
        match self.failures {
            0 => Finding::Cut,
            1 => Finding::Hold,
            _ => Finding::NoUse,
        }
    }
}
