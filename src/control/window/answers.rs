//! What each answer changes of a window, and each round and probe that it ends.

use std::time::Duration;

use super::{
    PROBES_TO_TRUST, Window,
    ambient::Ambient,
    flight::Pacer,
    probe::Probe,
    round::{Means, SAME},
    seats,
    size::{self, MAX_CUT},
};
use crate::{
    control::{Controller, Sample, Usage},
    moment::Moment,
};

/// For so long after a rest, a window needs no probe.
const RESTED_FOR: Duration = Duration::from_secs(3);

/// Two rounds that are far too late cut the window at once, to no less than this part of what is in flight.
const DEEPEST_CUT: f64 = 0.25;

/// Fewer in flight than this are no queue that a probe would have to drain.
const FEW: f64 = 8.0;

impl Window {
    #[inline]
    pub(super) fn learn(&mut self, sample: &Sample, usage: &Usage, now: Moment) {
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
        if sample.sent < self.last_revision || self.last.is_far_from_late() {
            return;
        }
        let (before, after) = (seats(sample.size), self.seats_of(baseline));
        let count = sample.depth.min(sample.of_flow);
        let share = (before * f64::from(count) / (before + seats(self.in_flight.total().size))).min(1.0);
        let floor = (after * self.last.load).max(self.profile.floor(after));
        self.size.cut_to(self.size.seats * (1.0 - share * (1.0 - after / before)), floor);
        // The usual rate is too high by no more than this. Forgetting it would let a new flood take it from other tenants.
        self.usual.scale(baseline / sample.expected.as_secs_f64());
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
        // Between sidecars, what is presumed to be ambient can be the queue of many light loads.
        let is_presumed = self.profile.has_peers && self.ambient.limit().is_some();
        self.usual.on_round((now - began).as_secs_f64(), is_congested || is_presumed);
        if is_used && let Some(excess) = self.ambient.judge(&self.last, is_at_floor, self.profile) {
            self.undo_cuts(excess);
        } else if is_used && is_congested {
            // A queue's length is in proportion to what is in flight, which may be far less than the window.
            let part = self.target(baseline, each) / (baseline + excess);
            // One late answer says too little for a window to go below one request by it.
            let in_use = (load * each).max(seats(self.in_flight.total().size).min(self.size.seats));
            self.size.cut_to(in_use * part.clamp(DEEPEST_CUT, 1.0), floor.max(each));
        } else if self.last.is_far_from_late() {
            self.size.restore(self.usual.unchanged_seats());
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
