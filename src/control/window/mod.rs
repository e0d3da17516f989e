//! How many requests a node may have in flight, found from its latency.
//!
//! The window starts open. Near its [target](target) it is steered gently, and [probes](probe) tell our queue
//! from ambient latency. Far above the target it is cut hard, in a [trial] that undoes the cuts if they do not
//! help. So overload never becomes the baseline, and latency that is not ours never closes the window.

mod ambient;
mod appetite;
mod probe;
mod round;
mod steering;
mod target;
#[cfg(test)]
mod tests;
mod trial;

use std::time::Duration;

use self::{
    appetite::Appetite,
    probe::Probe,
    round::{Means, Round},
    target::Target,
    trial::Trial,
};
use super::{Controller, Flight, Phase, Sample, Usage, Wait};
use crate::{moment::Moment, policy::Adaptive};

/// With fewer in flight than this, there is no queue of ours to blame.
const LIGHT_LOAD: f64 = 4.0;

/// Below this headroom a round is far from the target.
const FAR: f64 = 0.5;

/// Below this headroom a round is slow by more than chance.
const SLOW: f64 = 0.9;

/// A round need not be precise if its excess is this many times what is allowed.
const OBVIOUS: f64 = 8.0;

/// A rest lasts at most so many seconds, and so many times its statement's least latency more, up to the last.
const REST_SECONDS: f64 = 0.15;
const REST_LATENCIES: f64 = 8.0;
const MAX_REST_SECONDS: f64 = 2.0;

/// A window opens when it has held nothing back for this long.
const REOPEN_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Window {
    settings: Adaptive,
    has_peers: bool,
    rng: fastrand::Rng,
    /// `None` while it is open.
    size: Option<f64>,
    /// What gentle steps and distress may not cut it below.
    brake: f64,
    target: Target,
    appetite: Appetite,
    round: Round,
    last: Means,
    headroom: f64,
    /// The same without a modest sidecar's raise, under which a queue would pass for a statement's own time.
    plain_headroom: f64,
    /// Answers a second, over the last few rounds.
    rate: f64,
    /// The slow rounds running.
    slow: u32,
    /// Those of them in which latency did not fall.
    undrained: f64,
    trial: Option<Trial>,
    /// When it was last cut hard, and the answers a second before that run of cuts.
    last_cut: Option<(Moment, f64)>,
    probe: Option<Probe>,
    /// How often what it counts on is checked, while it holds nothing back.
    audit_period: Duration,
    last_probe: Option<Moment>,
    /// The excess that it found. Ambient latency rises only as far as two probes agree.
    last_found: f64,
    /// A probe or a cut has shown that the node is slow because of a queue. If our cuts do not help, others' will.
    queue_proven_until: Moment,
    /// How many rounds running it has grown.
    growing: u32,
    last_needed: Moment,
    /// With whether the last round was distressed.
    last_distress: Option<(Moment, bool)>,
    /// When the last answer came, what it was like, and a number from 0 to 1 that was drawn then.
    pace: (Moment, Means, f64),
}

impl Controller for Window {
    fn update(&mut self, settings: Adaptive) {
        if settings != self.settings {
            *self = Self::new(settings, self.has_peers, self.rng.fork());
        }
    }

    fn window(&self) -> Option<f64> {
        self.size
    }

    fn phase(&self, _sent: Moment) -> Phase {
        let so_far = &self.round.means;
        let is_near_target =
            self.plain_headroom > SLOW && so_far.unclipped <= self.last.latency * self.plain_headroom / FAR;
        if is_near_target { Phase::Steady } else { Phase::Congested }
    }

    /// A window of 2.3 has three requests in flight for three answers in ten, and one
    /// of 0.2 rests four times as long as each request took.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    fn check(&self, now: Moment, flight: Flight) -> Result<(), Wait> {
        let full = |retry_after| {
            let window = self.size.unwrap_or(self.last.depth).ceil() as u64;
            Err(Wait { window, retry_after })
        };
        let (answered, answer, chance) = self.pace;
        if self.size.is_some_and(|size| flight.requests >= ((size + chance) as u32).max(1)) {
            return full(None);
        }
        if let Some(delay) = self.probe.as_ref().and_then(|probe| probe.delay(now)) {
            return full(Some(delay));
        }
        let Some(size) = self.size.filter(|size| *size < 1.0) else { return Ok(()) };
        let rest = (answer.latency * (1.0 / size - 1.0))
            .min(REST_SECONDS + answer.least * REST_LATENCIES)
            .min(MAX_REST_SECONDS);
        let until = answered + Duration::from_secs_f64(rest * (0.5 + chance));
        if now < until { full(Some(until - now)) } else { Ok(()) }
    }

    fn has_room(&self, now: Moment, flight: Flight) -> bool {
        self.size.is_none_or(|size| f64::from(flight.requests) <= size)
            && self.probe.as_ref().is_none_or(|probe| !probe.covers(now))
    }

    fn on_sent(&mut self, now: Moment, _sent: Flight) {
        self.probe.iter_mut().for_each(|probe| probe.on_sent(now));
    }

    fn on_answer(&mut self, now: Moment, sample: &Sample, usage: &Usage) {
        if !self.settings.enabled {
            return;
        }
        let expected = self.last.excess().max(self.target.ambient) + self.target.allowed();
        let usual_least = if self.last.count > 0.0 { self.last.least } else { f64::MAX };
        let one = Means::of(sample, usual_least, expected, self.target.negligible());
        self.pace = (now, one, self.rng.f64());
        self.target.record_latency(sample.latency, sample.count);
        if let Some(probe) = self.probe.take_if(|probe| probe.is_over(now)) {
            self.end_probe(&probe, now);
        }
        match &mut self.probe {
            Some(probe) if probe.covers(sample.sent) && !sample.overloaded => probe.add(sample.sent, &one),
            // A round that ended now would hold only the slowest requests from before the probe.
            Some(probe) if probe.covers(now) && !sample.overloaded => _ = self.round.add(sample, &one, now),
            _ if self.round.add(sample, &one, now) => self.end_round(*usage, now),
            _ => {}
        }
    }
}

impl Window {
    pub(super) fn new(settings: Adaptive, has_peers: bool, rng: fastrand::Rng) -> Self {
        Self {
            settings,
            has_peers,
            rng,
            size: None,
            brake: 0.0,
            target: Target::new(&settings, has_peers),
            appetite: Appetite::default(),
            round: Round::new(Moment::START, 0.0, 0.0, &Means::default()),
            last: Means::default(),
            headroom: f64::INFINITY,
            plain_headroom: f64::INFINITY,
            rate: 0.0,
            slow: 0,
            undrained: 0.0,
            trial: None,
            last_cut: None,
            probe: None,
            audit_period: probe::PERIOD,
            last_probe: None,
            last_found: 0.0,
            queue_proven_until: Moment::START,
            growing: 0,
            last_needed: Moment::START,
            last_distress: None,
            pace: (Moment::START, Means::default(), 0.0),
        }
    }

    fn end_round(&mut self, usage: Usage, now: Moment) {
        let (round, before, latency_before) = (self.round, self.size, self.last.unclipped);
        if round.means.count > 0.0 {
            self.last = round.means;
            self.rate += (self.load() / self.last.unclipped.max(f64::EPSILON) - self.rate) / 4.0;
            self.target.follow_tail();
            let [plain, raised] =
                [false, true].map(|is_modest| self.target.headroom_if(is_modest, &self.last, self.load()));
            self.target.is_modest =
                self.appetite.judge(usage, &self.last, raised, self.target.allowed(), now);
            self.headroom = if self.target.is_modest { raised } else { plain };
            self.plain_headroom = plain;
        }
        self.trial.iter_mut().for_each(|trial| trial.record_earlier(&round.earlier));
        // Otherwise there is nobody to protect.
        let needed = usage.shared
            || self.has_peers
            || self.settings.target_p99.is_some()
            || self.last_distress.is_some_and(|(at, _)| now - at < REOPEN_AFTER);
        let mut cut = false;
        if let Some(load) = round.distress() {
            self.back_off(load, now);
            cut = true;
        } else {
            self.last_distress.iter_mut().for_each(|(_, running)| *running = false);
            match self.size {
                _ if !needed => self.open(),
                None => self.watch(latency_before, now),
                Some(size) => self.steer(size, round.lasted(now), now),
            }
        }
        let factor = self.size.map_or(1.0, |size| size / before.unwrap_or(self.last.depth.max(size)));
        // After a large change, requests that are still in flight say nothing about the new size.
        cut |= self.trial.is_some() || !(0.4..=3.0).contains(&factor);
        let span = if self.size.is_some() { self.last.span * factor.min(1.0) } else { 0.0 };
        let obvious = OBVIOUS * (self.target.allowed() + self.target.ambient);
        self.round = Round::new(if cut { now } else { round.sent_from }, span, obvious, &self.last);
        if self.probe.is_none_or(|probe| !probe.has_begun(now)) {
            self.probe = if needed { self.plan_probe(usage.epoch, now) } else { None };
        }
    }

    /// How many were in flight in the last round.
    fn load(&self) -> f64 {
        self.load_at(self.last.depth)
    }

    /// A window below one, or requests that were let past it, make the depth more than the load.
    fn load_at(&self, depth: f64) -> f64 {
        self.size.map_or(depth, |size| size.min(depth))
    }

    fn open(&mut self) {
        self.resize(None);
        self.trial = None;
        self.slow = 0;
    }
}
