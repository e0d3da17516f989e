//! How much may be in flight at a node, steered by how late its answers are. `docs/scheduling.md` explains it.
//!
//! Each request has a [target](target) latency. It holds *seats* of the window: its baseline over its target, which is
//! the part of its time in flight in which it is being served. So the window comes to about the number of the node's
//! servers whatever the statements are, and one that was learnt from point reads also holds back scans.

mod ambient;
mod answers;
mod flight;
mod probe;
mod round;
mod size;
mod tail;
mod target;
#[cfg(test)]
mod tests;
mod usual;

use std::{mem, num::NonZeroU32, time::Duration};

use self::{
    ambient::Ambient,
    flight::{InFlight, Pacer},
    probe::Probe,
    round::{Means, Round},
    size::{MAX_CUT, Size},
    tail::Tail,
    target::Target,
    usual::Usual,
};
use super::{Controller, Estimate, Flight, Phase, Profile, Sample, Usage, Wait};
use crate::{moment::Moment, policy::Adaptive};

/// The size of a whole seat.
const SEAT: f64 = (1 << 24) as f64;

/// A window that has not been half full for this long is halved.
const MEMORY: Duration = Duration::from_secs(300);

/// A window that has not been a quarter full for this long has rested, and its queue has drained by itself.
const REST: Duration = Duration::from_millis(500);

/// Requests that are sent as one take at most this part of the window.
const BUNDLE: f64 = 0.25;

/// One probe can fail to drain a queue because other proxies did not join in.
const PROBES_TO_TRUST: u32 = 3;

/// Times are in seconds, and sizes in seats.
#[derive(Debug)]
pub(super) struct Window {
    settings: Adaptive,
    profile: Profile,
    size: Size,
    target: Target,
    in_flight: InFlight,
    pacer: Pacer,
    usual: Usual,
    round: Round,
    last: Means,
    ambient: Ambient,
    probe: Probe,
    /// How many more probes must drain nothing, before what it takes for unloaded latency is known to be no queue.
    probes_to_trust: u32,
    tail: Tail,
    /// When it was last a quarter full, and half full.
    last_used: Moment,
    last_needed: Moment,
    last_rest: Moment,
    last_overload: Moment,
    last_revision: Moment,
}

impl Controller for Window {
    #[inline]
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 0 to SEAT")]
    fn size_of(&self, estimate: &Estimate) -> u64 {
        let seats = estimate.baseline.map_or(1.0, |nanos| self.seats_of(nanos as f64 * 1e-9));
        (seats * SEAT) as u64 + 1
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    fn check(&mut self, now: Moment, in_flight: u32, backlog: u64) -> Result<(), Wait> {
        if !self.settings.enabled || in_flight < self.min_in_flight() {
            return Ok(());
        }
        let expiry = self.in_flight.expire(self.pacer.queue, now);
        let until = if self.fills(self.in_flight.total(), 1.0) { expiry } else { self.pacer.next() };
        match until.min(self.next_usual(backlog, self.probe.slows(now), now).unwrap_or(until)) - now {
            Duration::ZERO => Ok(()),
            wait => Err(Wait { window: self.requests().ceil() as u64, retry_after: Some(wait) }),
        }
    }

    fn is_usual(&self, now: Moment, backlog: u64) -> bool {
        // Beside a flood, it is the flood that a probe slows.
        let is_slowed = self.probe.slows(now) && backlog < usual::MAX_BACKLOG;
        self.next_usual(0, is_slowed, now) == Some(now)
    }

    #[inline]
    fn has_room(&self, now: Moment, in_flight: u32, more: Flight) -> bool {
        !self.settings.enabled
            || !self.fills(self.in_flight.total().plus(more), 1.0)
                && self.pacer.has_room(self.gap(more, now), now)
            || in_flight + more.requests <= self.min_in_flight()
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    fn largest_bundle(&self, size: u64) -> u32 {
        let requests = (self.allowed_seats() / seats(size)).min(self.size.max_requests);
        if self.settings.enabled { (requests * BUNDLE) as u32 } else { u32::MAX }
    }

    #[inline]
    fn on_sent(&mut self, now: Moment, sent: Flight, backlog: u64) {
        if !self.settings.enabled {
            return;
        }
        self.in_flight.add(sent, self.pacer.queue, now);
        self.pacer.take(self.gap(sent, now), now);
        // A flood must not use up the usual rate of the tenants beside it.
        if self.target.is_alone || backlog < usual::MAX_BACKLOG {
            self.usual.on_sent(sent, self.last.weight, self.target.competes, now);
        }
        if now - self.last_needed >= MEMORY {
            self.size.forget(0.5_f64.powf((now - self.last_needed).div_duration_f64(MEMORY)));
            self.last_needed = now;
        }
        if now - self.last_used >= REST {
            self.last_rest = now;
        }
        if self.fills(self.in_flight.total(), 0.25) {
            self.last_used = now;
        }
        if self.fills(self.in_flight.total(), 0.5) {
            self.last_needed = now;
        }
    }

    #[inline]
    fn on_ended(&mut self, sent: Moment, ended: Flight) {
        self.in_flight.remove(sent, ended);
    }

    fn on_answer(&mut self, now: Moment, sample: &Sample, usage: &Usage) {
        if self.settings.enabled {
            self.learn(sample, usage, now);
        }
    }

    fn update(&mut self, settings: Adaptive) {
        if settings != self.settings {
            *self = Self { in_flight: mem::take(&mut self.in_flight), ..Self::new(settings, self.profile) };
        }
    }

    fn window(&self) -> Option<f64> {
        self.settings.enabled.then(|| self.requests())
    }

    fn gives_way(&self) -> bool {
        self.tail.part() < 1.0
    }

    fn has_met_limit(&self) -> bool {
        !self.size.is_in_slow_start()
    }

    fn phase(&self, sent: Moment) -> Phase {
        if self.probe.measures(sent) && (self.profile.has_peers || self.probe.backs_off()) {
            Phase::Drained
        } else if self.last_used >= sent && self.last.step < -MAX_CUT / 2.0 {
            Phase::Congested
        } else {
            Phase::Steady
        }
    }
}

fn seats(size: u64) -> f64 {
    size as f64 / SEAT
}

impl Window {
    pub(super) fn new(settings: Adaptive, profile: Profile) -> Self {
        let last = Means { seats: 1.0, weight: 1.0, step: 1.0, latency: 1.0, ..Means::default() };
        let (size, mut target) = (Size::new(profile), Target::new(settings, profile));
        target.follow_share(size.seats, &last);
        Self {
            settings,
            profile,
            size,
            target,
            in_flight: InFlight::default(),
            pacer: Pacer::default(),
            usual: Usual::default(),
            round: Round::default(),
            last,
            ambient: Ambient::default(),
            probe: Probe::default(),
            probes_to_trust: PROBES_TO_TRUST,
            tail: Tail::default(),
            last_used: Moment::START,
            last_needed: Moment::START,
            last_rest: Moment::START,
            last_overload: Moment::START,
            last_revision: Moment::START,
        }
    }

    fn min_in_flight(&self) -> u32 {
        self.settings.min_in_flight.map_or(0, NonZeroU32::get)
    }

    fn next_usual(&self, backlog: u64, is_slowed: bool, now: Moment) -> Option<Moment> {
        self.usual.next(backlog, now).filter(|_| !is_slowed && !self.gives_way())
    }

    fn allowed_seats(&self) -> f64 {
        self.size.seats * self.tail.part()
    }

    /// How many requests like the recent ones may be in flight.
    fn requests(&self) -> f64 {
        (self.allowed_seats() / self.last.seats).min(self.size.max_requests).max(self.min_in_flight().into())
    }

    /// Whether these take at least that part of the window.
    #[inline]
    fn fills(&self, flight: Flight, part: f64) -> bool {
        f64::from(flight.requests) >= part * self.size.max_requests
            || seats(flight.size) >= part * self.allowed_seats()
    }

    /// The latency that a request which holds so many seats may have.
    fn target(&self, baseline: f64, seats: f64) -> f64 {
        self.target.latency(baseline, seats) + self.ambient.allowed()
    }

    /// About what a target allows over the baseline. It is the same in all proxies, so their seats are alike.
    fn room(&self) -> f64 {
        self.ambient.allowed() + self.target.shortest_queue()
    }

    fn seats_of(&self, baseline: f64) -> f64 {
        baseline / (baseline + self.room())
    }

    /// How long these requests would take to pass, if they had the whole window.
    #[inline]
    fn gap(&self, flight: Flight, now: Moment) -> Duration {
        let count = f64::from(flight.requests);
        // While it is limited to a rate, quicker answers must not make it send faster.
        let queue = if self.ambient.limit().is_some() { self.room() } else { self.pacer.queue };
        // The sum of each one's seats times its latency.
        let seat_seconds = flight.baselines as f64 * 1e-9 + seats(flight.size) * (queue - self.room());
        // The usual load passes a window that a stall has cut to nothing, and must not be paced at that size for long after.
        let floor =
            self.profile.floor(seats(flight.size) / count).max(self.usual.free_seats()) * self.tail.part();
        let gap = seat_seconds / self.allowed_seats().max(floor);
        Pacer::gap(if self.probe.slows(now) { 2.0 * count / self.last.rate } else { gap })
    }
}
