//! How much may be in flight at a node, steered by how late its answers are. `docs/scheduling.md` explains it.
//!
//! Each request has a [target](target) latency. It holds *seats* of the window: its baseline over its target, which is
//! the part of its time in flight in which it is being served. So the window comes to about the number of the node's
//! servers whatever the statements are, and one that was learnt from point reads also holds back scans.

mod ambient;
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
    round::{Means, Round, SAME},
    size::{MAX_CUT, MAX_GROWTH, Size},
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
/// For so long after that it needs no probe.
const RESTED_FOR: Duration = Duration::from_secs(3);

/// Two rounds that are far too late cut the window at once, to no less than this part of what is in flight.
const DEEPEST_CUT: f64 = 0.25;

/// Requests that are sent as one take at most this part of the window.
const BUNDLE: f64 = 0.25;

/// Fewer in flight than this are no queue that a probe would have to drain.
const FEW: f64 = 8.0;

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
        match until.min(self.next_usual(backlog, now).unwrap_or(until)) - now {
            Duration::ZERO => Ok(()),
            wait => Err(Wait { window: self.requests().ceil() as u64, retry_after: Some(wait) }),
        }
    }

    fn is_usual(&self, now: Moment) -> bool {
        self.next_usual(0, now) == Some(now)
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
        if !self.settings.enabled {
            return;
        }
        self.target.is_alone = !usage.is_shared;
        // A window that is hardly in use is not what makes answers late.
        let is_used = sample.held_back || self.last_used >= sample.sent;
        if sample.overloaded {
            return self.on_overload(sample, is_used, now);
        }
        let Some(one) = self.observe(sample, is_used, now) else { return };
        if self.probe.has_ended(now) {
            self.end_probe(usage, now);
        }
        let unit = self.target.shortest_queue();
        self.probe.on_answer(sample, &one, unit);
        // While the queue is drained, a timely answer does not show that the node can take more.
        if self.probe.slows(sample.sent) {
            return;
        }
        let answered = one.seats * f64::from(sample.count);
        let part = (answered / (answered + seats(self.in_flight.total().size)))
            .min(self.profile.most_of_one_answer());
        self.pacer.follow(one.excess, self.target(one.baseline, 0.0) - one.baseline, part);
        if is_used {
            self.steer(sample, usage, &one);
        }
        if (is_used || self.ambient.allowed() > 0.0) && self.round.add(sample, &one, unit, now) {
            self.end_round(is_used, usage, now);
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

    // What may be sent.

    fn min_in_flight(&self) -> u32 {
        self.settings.min_in_flight.map_or(0, NonZeroU32::get)
    }

    fn next_usual(&self, backlog: u64, now: Moment) -> Option<Moment> {
        self.usual.next(backlog, now).filter(|_| !self.probe.slows(now) && !self.gives_way())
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
        let floor = self.profile.floor(seats(flight.size) / count) * self.tail.part();
        let gap = seat_seconds / self.allowed_seats().max(floor);
        Pacer::gap(if self.probe.slows(now) { 2.0 * count / self.last.rate } else { gap })
    }

    // What an answer changes.

    fn on_overload(&mut self, sample: &Sample, is_used: bool, now: Moment) {
        self.last_overload = now;
        let each = seats(sample.size);
        if is_used {
            let cut = MAX_CUT * (each * f64::from(sample.count)).min(self.size.seats);
            // One statement can fail for ever, so failures leave room for a whole request.
            self.size.cut_to(self.size.seats - cut, each);
        }
    }

    /// Learns what any answer shows, in a probe or not. `None` if there is nothing to judge it by.
    fn observe(&mut self, sample: &Sample, is_used: bool, now: Moment) -> Option<Means> {
        let (baseline, each) = (sample.baseline?.as_secs_f64(), seats(sample.size));
        let latency = sample.latency.as_secs_f64().max(f64::EPSILON);
        if is_used && baseline * SAME < sample.expected.as_secs_f64() {
            self.follow_baseline(sample, baseline, now);
        }
        let one = Means {
            excess: latency - baseline,
            step: size::step(self.target(baseline, each), latency),
            latency,
            baseline,
            load: f64::from(sample.depth).min(self.allowed_seats() / each),
            seats: each,
            rate: 0.0,
            weight: sample.weight,
            held_back: sample.held_back.into(),
        };
        if one.step > 0.0 {
            self.size.max_requests = self.size.max_requests.max(2.0 * f64::from(sample.depth));
        }
        let p99 = sample.target_p99.into_iter().chain(self.settings.target_p99).min();
        let p99 = p99.filter(|p99| baseline < p99.as_secs_f64());
        self.tail.on_answer(p99.map(|p99| is_used && sample.latency > p99), sample.count, now);
        // Ambient latency that no probe has confirmed may be a queue too.
        let met_queue =
            self.ambient.limit().is_some() || one.excess > self.ambient.allowed() + self.target.queue() / 2.0;
        self.usual.on_answer(baseline * f64::from(sample.count), sample.held_back || met_queue, now);
        if latency < self.target.shortest_queue() && !self.probe.has_begun(now) {
            self.probes_to_trust = 0;
        }
        Some(one)
    }

    /// A baseline that held a queue has fallen, and its requests now take fewer seats. No more of them may go for that.
    fn follow_baseline(&mut self, sample: &Sample, baseline: f64, now: Moment) {
        let unused = (sample.expected.as_secs_f64() - baseline) * f64::from(sample.count);
        self.pacer.give_back(Pacer::gap(unused / self.allowed_seats().max(1.0)));
        // Far below its target the window may double anyway, and the revisions of many statements would keep it small.
        if sample.sent < self.last_revision || self.last.step > MAX_GROWTH / 2.0 {
            return;
        }
        let (before, after) = (seats(sample.size), self.seats_of(baseline));
        let count = sample.depth.min(sample.of_flow);
        let share = (before * f64::from(count) / (before + seats(self.in_flight.total().size))).min(1.0);
        let floor = (after * self.last.load).max(self.profile.floor(after));
        self.size.cut_to(self.size.seats * (1.0 - share * (1.0 - after / before)), floor);
        self.usual = Usual::default();
        self.last_revision = now;
    }

    fn steer(&mut self, sample: &Sample, usage: &Usage, one: &Means) {
        if one.step < 0.0 {
            return self.size.cut(one, sample, &self.last);
        }
        // A quiet tenant's answers say nothing of the room for what waits.
        let is_needed = sample.held_back || !usage.is_holding_back && self.last_needed >= sample.sent;
        if is_needed && sample.sent >= self.last_overload && !self.gives_way() {
            // `max_requests` can be what holds requests back, and the seats must not run ahead of it.
            let in_use = (one.seats * self.size.max_requests).max(seats(self.in_flight.total().size));
            let most = (2.0 * in_use).min(self.ambient.limit().unwrap_or(f64::MAX));
            self.size.grow(one, sample.count, &self.last, most);
        }
    }

    fn end_round(&mut self, is_used: bool, usage: &Usage, now: Moment) {
        let (was_far, began) = (self.last.is_far_too_late(), self.round.began);
        self.last = self.round.end(self.target.shortest_queue(), now);
        let Means { load, seats: each, baseline, excess, .. } = self.last;
        let floor = self.profile.floor(each);
        let is_at_floor = self.size.seats <= floor.max(each * f64::from(self.min_in_flight())) * SAME;
        self.ambient.follow(&self.last);
        let is_congested = was_far && self.last.is_far_too_late();
        self.usual.on_round((now - began).as_secs_f64(), is_congested || self.ambient.limit().is_some());
        if is_used && let Some(excess) = self.ambient.judge(&self.last, is_at_floor, self.profile) {
            self.undo_cuts(excess);
        } else if is_used && is_congested {
            // A queue's length is in proportion to what is in flight, which may be far less than the window.
            let part = self.target(baseline, each) / (baseline + excess);
            // One late answer says too little for a window to go below one request by it.
            let in_use = (load * each).max(seats(self.in_flight.total().size).min(self.size.seats));
            self.size.cut_to(in_use * part.clamp(DEEPEST_CUT, 1.0), floor.max(each));
        }
        self.target.follow_share(self.size.seats, &self.last);
        if !self.probe.has_begun(now) {
            self.plan_probe(usage, now);
        }
    }

    /// They have not shortened this `excess`, so it is no queue of ours.
    fn undo_cuts(&mut self, excess: f64) {
        let (room, Means { load, seats: each, baseline, latency, weight, .. }) = (self.room(), self.last);
        // By Little's law, this is the work that it does now, or would with one in flight.
        let work = load.max(weight.min(1.0)) * baseline / latency;
        let floor = if self.profile.has_peers { 0.0 } else { self.profile.floor(each) };
        self.size.seats = self.usual.seats().max(work).max(floor);
        if self.target.is_outdone_by(excess) {
            (self.target.competes, self.ambient) = (true, Ambient::default());
            self.size.seats = self.size.seats.max(self.profile.initial_seats());
        } else {
            self.ambient.presume(excess, self.size.seats);
        }
        self.size.stretch(self.room() / room);
    }

    fn plan_probe(&mut self, usage: &Usage, now: Moment) {
        // Sidecars back off for each other's sake too.
        let is_in_doubt = self.profile.has_peers || self.target.competes || self.ambient.allowed() > 0.0;
        let Means { held_back, load, latency, .. } = self.last;
        let is_suspect =
            self.probes_to_trust > 0 && load >= FEW && latency > 2.0 * self.target.shortest_queue();
        let has_rested = now - self.last_rest < RESTED_FOR && !is_in_doubt;
        self.probe = Probe::plan(
            &self.last,
            is_in_doubt || self.target.is_new,
            self.ambient.limit().is_some(),
            held_back > 0.5 && !has_rested || is_suspect,
            usage.epoch,
            now,
        );
    }

    fn end_probe(&mut self, usage: &Usage, now: Moment) {
        let (backed_off, unit) = (self.probe.backs_off(), self.target.shortest_queue());
        let found = self.probe.finding(unit);
        if let Some(found) = found {
            let ambient = self.ambient.allowed();
            self.ambient.on_probe(found.excess, self.last.excess, backed_off, unit);
            if self.ambient.allowed() * SAME < ambient {
                // That was a queue after all, so the rate that it excused was no usual one.
                self.usual.forget_rate();
            }
            if !self.probe.meets_routine() {
                self.target.on_probe_of_competitors(found.excess);
            }
            let has_drained = found.latency * SAME < self.last.latency;
            self.probes_to_trust = if has_drained {
                PROBES_TO_TRUST
            } else {
                self.probes_to_trust.saturating_sub(backed_off.into())
            };
        } else if backed_off {
            self.ambient.relax();
        }
        self.target.is_new &= !backed_off && found.is_none();
        self.plan_probe(usage, now);
    }
}
