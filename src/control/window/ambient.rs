//! Latency that is no queue of ours: a far or slow replica, or load that bypasses the proxies.
//!
//! In a queue, less in flight means less latency. So when cuts have had no effect, they are undone, and what remains is
//! taken as *ambient*. It could still be the queue of other proxies, so until a [probe](super::probe) has confirmed it,
//! this proxy may only go on at the rate that it had before.

use super::round::{Means, SAME};
use crate::control::Profile;

/// A verdict takes so many late rounds at half the load or less, since one or two can be a pause of the node.
const TRIAL_ROUNDS: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Ambient {
    /// In seconds.
    excess: f64,
    /// The excess of the last few rounds.
    recent: f64,
    /// The most seats, while no probe has confirmed it.
    limit: Option<f64>,
    trial: Option<Trial>,
    /// By the last probes. A small sidecar has one answer in each, so it rises only as far as three agree.
    last_found: [f64; 2],
}

/// A run of late rounds, since latency last changed.
#[derive(Clone, Copy, Debug)]
struct Trial {
    load: f64,
    excess: f64,
    rounds: u32,
}

impl Ambient {
    /// It varies, so the target allows somewhat more.
    #[inline]
    pub(super) fn allowed(&self) -> f64 {
        self.excess * SAME
    }

    #[inline]
    pub(super) fn limit(&self) -> Option<f64> {
        self.limit
    }

    /// What is left once ambient latency has clearly fallen may be a queue, so all of it is judged anew.
    pub(super) fn follow(&mut self, round: &Means) {
        self.recent += (round.excess - self.recent) / 8.0;
        if self.recent * SAME * SAME < self.excess {
            (self.excess, self.limit) = (0.0, None);
        }
    }

    /// Takes a round in which the window was in use. Gives the excess, if cuts have not shortened it.
    pub(super) fn judge(&mut self, round: &Means, is_at_floor: bool, profile: Profile) -> Option<f64> {
        // Proxies must not outbid each other between probes, but one at its floor would starve.
        let before = self.trial.take().filter(|_| self.limit.is_none() || is_at_floor);
        if round.step >= 0.0 {
            return None;
        }
        let trial = self.trial.insert(match before {
            // With so little in flight, a round is a single answer, and those vary.
            Some(trial) if is_at_floor => Trial { excess: trial.excess.midpoint(round.excess), ..trial },
            Some(trial) if (trial.excess / SAME..trial.excess * SAME).contains(&round.excess) => {
                Trial { load: trial.load.max(round.load), ..trial }
            }
            _ => Trial { load: round.load, excess: round.excess, rounds: 0 },
        });
        // Near the target, other sidecars take what this one gives up, and latency stays as it is.
        let is_telling = round.is_far_too_late() || !profile.has_peers;
        trial.rounds += u32::from(is_at_floor || is_telling && round.load * 2.0 <= trial.load);
        self.trial.take_if(|trial| trial.rounds >= TRIAL_ROUNDS).map(|trial| trial.excess)
    }

    /// Takes the `excess` as ambient, for no more than these `seats` until a probe has confirmed it.
    pub(super) fn presume(&mut self, excess: f64, seats: f64) {
        (self.excess, self.recent, self.limit) = (excess, excess, Some(seats));
    }

    /// For a load so small that a probe has had no answer. The next one needs more to go by.
    pub(super) fn relax(&mut self) {
        self.limit = self.limit.map(|seats| seats * 4.0);
    }

    /// `found` remained in a probe, and `before` is the excess outside it. Less than `negligible` is not counted.
    pub(super) fn on_probe(&mut self, found: f64, before: f64, has_backed_off: bool, negligible: f64) {
        let excess = (found - negligible).max(0.0);
        let (has_fallen, has_risen) = (found * SAME < before, found > before * SAME);
        // A queue that was still draining is not ambient, and what is slower than the full load was a pause.
        if has_backed_off && !has_risen || has_fallen {
            let [last, earlier] = self.last_found;
            self.last_found = [if has_fallen { 0.0 } else { excess }, last];
            let most = if has_fallen { self.excess } else { self.excess.max(last.min(earlier)) };
            (self.excess, self.recent, self.limit) = (excess.min(most), found, None);
        } else if has_backed_off {
            self.excess = self.excess.min(excess);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is ambient after each probe. Each has what it found, and the excess before it.
    fn after<const N: usize>(probes: [(f64, f64); N]) -> [f64; N] {
        let mut ambient = Ambient::default();
        probes.map(|(found, before)| {
            ambient.on_probe(found, before, true, 0.0);
            ambient.excess
        })
    }

    #[test]
    fn it_rises_as_far_as_three_probes_agree() {
        assert_eq!(after([(8.0, 8.0), (7.0, 7.0), (9.0, 9.0)]), [0.0, 0.0, 7.0]);
    }

    #[test]
    fn it_is_never_more_than_the_last_probe_found() {
        assert_eq!(after([(8.0, 8.0), (8.0, 8.0), (8.0, 8.0), (2.0, 1.0)]), [0.0, 0.0, 8.0, 2.0]);
    }
}
