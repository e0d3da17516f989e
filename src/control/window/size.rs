//! The window's size, and the steps by which answers move it.

use std::mem;

use super::round::{Means, SAME};
use crate::control::{Profile, Sample};

/// What a new window allows.
const INITIAL_REQUESTS: f64 = 16.0;

/// A round trip of answers moves the window by this part of their headroom, within these bounds. Growth is four times
/// as quick as a cut, so it takes a delay of most requests, which is what a queue causes, to narrow the window.
const GAIN: f64 = 0.5;
pub(super) const MAX_GROWTH: f64 = 1.0;
pub(super) const MAX_CUT: f64 = 0.25;

/// Each whole step without a late answer raises the boost by about this part, up to that of slow start.
const BOOST: f64 = 0.3;
const SLOW_START: f64 = 1e6;

/// The step of an answer that is about 6% late, which is more than jitter.
const CLEARLY_LATE: f64 = -0.03;

#[derive(Debug)]
pub(super) struct Size {
    profile: Profile,
    pub seats: f64,
    /// The seats when the node last had no queue.
    calm_seats: f64,
    /// Twice the most requests that have been in flight and were answered in time.
    pub max_requests: f64,
    /// Multiplies growth, once it is above one. A late answer sets it below, since a few timely ones can be luck.
    boost: f64,
    /// Slow start hears of a full node only a round trip later, by when it has doubled again.
    may_have_overshot: bool,
}

/// By what part an answer moves the window.
#[inline]
pub(super) fn step(target: f64, latency: f64) -> f64 {
    (GAIN * (target / latency - 1.0)).clamp(-MAX_CUT, MAX_GROWTH)
}

impl Size {
    pub(super) fn new(profile: Profile) -> Self {
        Self {
            profile,
            seats: profile.initial_seats(),
            calm_seats: profile.initial_seats(),
            max_requests: INITIAL_REQUESTS,
            boost: SLOW_START,
            may_have_overshot: false,
        }
    }

    pub(super) fn is_in_slow_start(&self) -> bool {
        self.boost >= SLOW_START
    }

    pub(super) fn cut_to(&mut self, seats: f64, floor: f64) {
        self.seats = self.seats.min(seats.max(floor));
    }

    /// How much of a whole step these answers make. All proxies step at one pace, however many answers they get, so
    /// that none takes the room before the others.
    fn part(&self, one: &Means, count: u32, last: &Means) -> f64 {
        let round_trip = last.latency.max(one.baseline) * (one.seats / self.seats).max(1.0);
        let answered = (one.seats * f64::from(count) / self.seats).min(1.0);
        answered * self.profile.part_of_step(round_trip)
    }

    /// For late answers, each like `one`. `last` is the last round.
    pub(super) fn cut(&mut self, one: &Means, sample: &Sample, last: &Means) {
        let floor = self.profile.floor(one.seats);
        // A quiet tenant has a slow answer now and then, on an idle node too.
        if sample.held_back || last.step < 0.0 || !self.is_in_slow_start() {
            self.boost = 0.5;
        }
        if sample.held_back && one.step < CLEARLY_LATE && mem::take(&mut self.may_have_overshot) {
            let in_flight = one.seats.max(last.seats) * f64::from(sample.depth);
            self.cut_to((in_flight * SAME).max(self.seats / 2.0), floor);
        }
        self.cut_to(self.seats * (1.0 + one.step * self.part(one, sample.count, last)), floor);
    }

    /// For timely ones, up to `most`.
    pub(super) fn grow(&mut self, one: &Means, count: u32, last: &Means, most: f64) {
        let (part, boost) = (self.part(one, count, last), self.boost.max(1.0));
        // A slow statement cannot see a short queue in its own latency, so it heeds a round of quick ones.
        let doubling = (1.0 - one.seats + last.seats + last.step.max(0.0) * boost).min(MAX_GROWTH);
        let growth = (self.seats * one.step * part * boost)
            .min(doubling * self.seats.min(one.seats * f64::from(count)));
        self.seats = self.seats.max((self.seats + growth).min(most));
        self.may_have_overshot |= self.is_in_slow_start();
        self.boost = (self.boost * (1.0 + part * BOOST)).min(SLOW_START);
    }

    /// The node has no queue. Undoes the cuts since it last had none, up to `most`: after a stall, growing back step by
    /// step would hold up a load that was never its cause.
    pub(super) fn restore(&mut self, most: f64) {
        self.seats = self.seats.max(self.calm_seats.min(most));
        self.calm_seats = self.seats;
    }

    /// Lets a new window's requests be in flight for so many times as long.
    pub(super) fn stretch(&mut self, times: f64) {
        self.max_requests = self.max_requests.max(INITIAL_REQUESTS * times);
    }

    /// Keeps only this part of what it has learnt.
    pub(super) fn forget(&mut self, part: f64) {
        self.cut_to(self.seats * part, self.profile.initial_seats());
        self.max_requests = (self.max_requests * part).max(INITIAL_REQUESTS);
    }
}
