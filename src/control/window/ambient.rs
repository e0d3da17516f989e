//! When probes are made, and what the window learns from them about ambient latency.

use std::{mem, time::Duration};

use super::{
    FAR, LIGHT_LOAD, SLOW, Window,
    probe::{self, Probe, Reason},
    round::Means,
    steering::{BRAKE, RELAPSE},
};
use crate::moment::Moment;

/// Ambient latency that probes keep finding is checked more and more seldom, down to this.
const MAX_AUDIT_PERIOD: Duration = Duration::from_secs(256);

/// If a probe leaves this part of the excess, none of it was our queue.
const UNMOVED: f64 = 0.6;

const FEW_ANSWERS: f64 = 6.0;

/// A sidecar with more headroom than this takes two probes to be sure. One can fail for all sidecars, when slow
/// statements happen to hold most of the node, and those that believed it would crowd the others out.
const CAN_WAIT: f64 = 0.7;

/// A sidecar's probe allows for statements of at most so many times the mean latency. If a rare scan made it longer, and
/// so rarer, the busiest sidecars would sit out the others' probes, and the queue would never drain.
const RARE_SPAN: f64 = 2.0;

impl Window {
    /// If the node has become much quicker, what is left of the excess may be our own queue.
    pub(super) fn forget_ambient(&mut self) {
        if self.last.excess() * 2.0 < self.target.ambient {
            self.target.ambient +=
                (self.last.excess() * 2.0 - self.target.ambient) * self.last.confidence(&self.last);
            self.audit_period = probe::PERIOD;
        }
    }

    pub(super) fn plan_probe(&mut self, epoch: Duration, now: Moment) -> Option<Probe> {
        let last = &self.last;
        let is_loaded = self.size.is_some() || last.depth >= LIGHT_LOAD;
        let asked_every = match self.size {
            None if self.has_standing_queue() => Some(probe::PERIOD),
            Some(_) if self.headroom < SLOW && last.held_back > 0.5 => Some(probe::PERIOD),
            _ if is_loaded && self.target.counted_ambient() > 0.0 => Some(self.audit_period),
            _ => None,
        };
        let routine =
            self.size.is_some() && (last.held_back > 0.5 || self.headroom < 1.0 && last.held_back > 0.0);
        // Newcomers depend on a sidecar's probes to see the node without a queue.
        let routine_every = routine.then_some(probe::PERIOD * if self.has_peers { 1 } else { 4 });
        let span = if self.has_peers { last.span.min(last.latency * RARE_SPAN) } else { last.span };
        let last = Means { span, ..*last };
        Probe::plan(Reason { routine_every, asked_every }, self.load(), &last, self.rng.f64(), epoch, now)
    }

    pub(super) fn end_probe(&mut self, probe: &Probe, now: Moment) {
        let Some(found) = probe.finding() else { return };
        let (before, load) = (self.target.ambient, self.load());
        let found_before = mem::replace(&mut self.last_found, found.excess());
        let can_wait = self.has_peers && self.headroom >= CAN_WAIT;
        let is_sure =
            (!can_wait && found.count >= FEW_ANSWERS && self.last.latency < probe.latency_before / SLOW)
                || found_before >= self.last.excess() * UNMOVED;
        let stays_slow = self.headroom < SLOW && is_sure;
        let varies = found.needed().max(self.last.needed()) / 4.0 - 0.9;
        // The finding counts as much as it has answers, against `doubt` for what was believed.
        let (excess, doubt) = match found.excess() {
            // The last round knows better how much it is that has not gone away.
            excess if excess >= self.last.excess() * UNMOVED && stays_slow => (self.last.excess(), 1.0),
            // A sidecar that wrongly took its queue for ambient would crowd the others out.
            excess if excess > before => (excess.min(found_before.max(before)), varies.max(FEW_ANSWERS)),
            excess => (excess, varies),
        };
        self.target.ambient += (excess - before) * found.count / (found.count + doubt);
        self.target.ambient = self.target.ambient.min(before.max(self.last.excess()));
        let headroom = self.target.headroom(&self.last, load);
        if found.latency < self.last.latency * FAR
            && self.target.headroom(&Means { least: found.least.min(self.last.least), ..self.last }, load)
                < FAR
        {
            self.queue_proven_until = now + RELAPSE;
            self.trial = None;
        }
        if self.headroom < 1.0 && headroom >= SLOW && headroom > self.headroom / SLOW {
            self.undo_cuts(self.brake / BRAKE, now);
        }
        let is_confirmed = self.target.ambient >= before * 0.8;
        self.audit_period =
            if is_confirmed { (self.audit_period * 2).min(MAX_AUDIT_PERIOD) } else { probe::PERIOD };
        self.last_probe = Some(now);
        self.brake = self.size.map_or(load, |size| size.min(load * 2.0)) * BRAKE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Adaptive;

    const ROUND: Means = Means {
        count: 50.0,
        depth: 2.0,
        latency: 0.006,
        unclipped: 0.006,
        least: 0.000_3,
        excess_squared: 0.0,
        span: 0.006,
        weight: 1.0,
        held_back: 1.0,
        prompt: 0.0,
    };

    fn narrow_sidecar(last: Means, headroom: f64) -> Window {
        let window = Window::new(Adaptive::default(), true, fastrand::Rng::with_seed(1));
        Window { size: Some(2.0), last, headroom, ..window }
    }

    fn at(milliseconds: u64) -> Moment {
        Moment::START + Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_rare_scan_does_not_keep_a_sidecar_out_of_the_next_probe() {
        let takes_part = |last| {
            let probe = narrow_sidecar(last, 1.0).plan_probe(Duration::ZERO, at(100)).unwrap();
            probe.covers(at(1950))
        };
        let only_scans = Means { latency: 0.2, unclipped: 0.2, least: 0.2, span: 0.2, ..ROUND };
        assert_eq!([ROUND, Means { span: 0.08, ..ROUND }, only_scans].map(takes_part), [true, true, false]);
    }

    #[test]
    fn a_sidecar_that_is_only_a_little_slow_believes_the_second_probe_and_not_the_first() {
        let believed = |headroom| {
            let mut window = narrow_sidecar(ROUND, headroom);
            let mut probe = window.plan_probe(Duration::ZERO, at(100)).unwrap();
            probe.add(at(1950), &Means { count: 8.0, ..ROUND });
            [2000, 4000].map(|now| {
                window.end_probe(&probe, at(now));
                window.target.ambient > 0.004
            })
        };
        assert_eq!([0.85, 0.5].map(believed), [[false, true], [true, true]]);
    }
}
