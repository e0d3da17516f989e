//! Means over the answers of about one round trip.

use std::time::Duration;

use super::size::{MAX_CUT, MAX_GROWTH};
use crate::{control::Sample, moment::Moment};

const MIN_ROUND: Duration = Duration::from_millis(10);

/// Latency that stays within this factor has not changed.
pub(super) const SAME: f64 = 1.25;

/// Of one answer or many. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Means {
    /// Latency over the baseline.
    pub excess: f64,
    /// By what part that moves the window.
    pub step: f64,
    pub latency: f64,
    pub baseline: f64,
    /// How many were in flight, which can be less than one in a window that small.
    pub load: f64,
    /// Of each request.
    pub seats: f64,
    /// Answers a second, in a whole round.
    pub rate: f64,
    pub weight: f64,
    /// The part that waited for the window.
    pub held_back: f64,
}

impl Means {
    /// Whether nearly all answers have taken about twice their target, or longer.
    pub(super) fn is_far_too_late(&self) -> bool {
        self.step * SAME < -MAX_CUT
    }

    /// Whether answers have taken about half of their target, or less.
    pub(super) fn is_far_from_late(&self) -> bool {
        self.step > MAX_GROWTH / 2.0
    }
}

/// Answers count by their seats. The mean of their excess is geometric, so that a few slow ones hardly move it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Round {
    pub began: Moment,
    count: f64,
    sums: Means,
}

impl Round {
    /// True if it is complete. `unit` is an excess that is small, and the same for all answers.
    pub(super) fn add(&mut self, sample: &Sample, one: &Means, unit: f64, now: Moment) -> bool {
        let (sums, seats) = (&mut self.sums, one.seats * f64::from(sample.count));
        self.count += f64::from(sample.count);
        sums.seats += seats;
        sums.excess += seats * (one.excess.max(0.0) / unit).ln_1p();
        sums.step += seats * one.step;
        sums.latency += seats * one.latency;
        sums.baseline += seats * one.baseline;
        sums.load += seats * one.load;
        sums.weight += seats * one.weight;
        sums.held_back += seats * one.held_back;
        sample.sent >= self.began && now - self.began >= MIN_ROUND
    }

    /// `None` if it has no answer.
    pub(super) fn means(&self, unit: f64) -> Option<Means> {
        let Means { excess, step, latency, baseline, load, seats, weight, held_back, .. } = self.sums;
        (seats > 0.0).then(|| Means {
            excess: (excess / seats).exp_m1() * unit,
            step: step / seats,
            latency: latency / seats,
            baseline: baseline / seats,
            load: load / seats,
            seats: seats / self.count,
            rate: 0.0,
            weight: weight / seats,
            held_back: held_back / seats,
        })
    }

    pub(super) fn end(&mut self, unit: f64, now: Moment) -> Means {
        let round = std::mem::replace(self, Self { began: now, ..Self::default() });
        let means = round.means(unit).unwrap_or_default();
        // A round can begin with a rest, in which the window was not in use.
        let rate = (round.count / (now - round.began).as_secs_f64()).max(means.load / means.latency);
        Means { rate, ..means }
    }
}
