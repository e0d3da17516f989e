//! What each round does to the window: narrowing it, gentle steps, hard cuts, and opening it again.

use std::time::Duration;

use super::{
    FAR, LIGHT_LOAD, REOPEN_AFTER, SLOW, Window, probe,
    trial::{Finding, Trial},
};
use crate::moment::Moment;

/// An open window stays so until this many rounds running are slow. One pause at the node spoils two.
const PATIENCE: f64 = 3.0;

/// A sidecar with this many in flight waits one round more, and one with a tenth of it ten.
const HEAVY_LOAD: f64 = 40.0;
const MAX_MORE_PATIENCE: f64 = 10.0;

/// A hard cut to below this many in flight at most halves them.
const FEW: f64 = 6.0;

/// For this long after a hard cut, one slow round is enough for another.
pub(super) const RELAPSE: Duration = Duration::from_secs(3);

/// A round that lasts longer than this may take a larger step.
const BOLDER_AFTER: Duration = Duration::from_millis(250);

/// A trial cuts the window by a factor between these.
const HARDEST_CUT: f64 = 1.0 / 16.0;
const MILDEST_CUT: f64 = 0.7;

/// A gentle step changes the window by at most these factors, and all between two probes by at most the brake.
const STEP_DOWN: f64 = 0.85;
const STEP_UP: f64 = 1.5;
pub(super) const BRAKE: f64 = 0.25;

/// Each distressed round cuts the window by the first factor, and a run of them by at most the second.
const DISTRESS_CUT: f64 = 0.7;
const MAX_DISTRESS_CUT: f64 = 0.125;

/// A sidecar's window can be so small that it rests between requests.
const SIDECAR_FLOOR: f64 = 0.01;

impl Window {
    fn floor(&self) -> f64 {
        self.settings
            .min_in_flight
            .map_or(if self.has_peers { SIDECAR_FLOOR } else { 1.0 }, |floor| floor.get().into())
    }

    /// The only place where the size changes. `None` opens the window.
    pub(super) fn resize(&mut self, size: impl Into<Option<f64>>) {
        self.size = size.into().map(|size| size.max(self.floor()));
    }

    fn rate_before_cuts(&self, now: Moment) -> Option<f64> {
        self.last_cut.filter(|(at, _)| now - *at < RELAPSE).map(|(_, rate)| rate)
    }

    /// Latency has turned out to be ambient. Goes back to `load` at least, and to the throughput before the cuts.
    pub(super) fn undo_cuts(&mut self, load: f64, now: Moment) {
        let for_rate = self.rate_before_cuts(now).map_or(0.0, |rate| rate * self.target.unloaded(&self.last));
        self.resize(self.size.map(|size| size.max(load).max(for_rate)));
        self.last_cut = None;
    }

    fn is_quick_sidecar(&self) -> bool {
        self.has_peers && self.last.least <= self.target.allowed()
    }

    fn cut_hard(&mut self, now: Moment) {
        let load = self.load();
        let rate = self.rate_before_cuts(now).unwrap_or(self.rate);
        self.last_cut = Some((now, rate));
        // A sidecar with a few quick requests in flight is more likely a victim than a cause.
        let is_slight = self.is_quick_sidecar() && load < FEW * 2.0;
        let hard = (load * self.headroom.clamp(HARDEST_CUT, MILDEST_CUT)).max(FEW.min(load / 2.0));
        self.resize(if is_slight { load * MILDEST_CUT } else { hard });
    }

    /// A sidecar with little in flight waits longer, so that those with much have cut first.
    fn is_out_of_patience(&self) -> bool {
        let longer = if self.has_peers { (HEAVY_LOAD / self.load()).min(MAX_MORE_PATIENCE) } else { 0.0 };
        f64::from(self.slow) >= PATIENCE + longer.floor()
    }

    /// Whether an open window has been slow for long enough, and not on its way back.
    pub(super) fn has_standing_queue(&self) -> bool {
        self.is_out_of_patience() && self.undrained >= PATIENCE
    }

    /// The node has said that it has too much.
    pub(super) fn back_off(&mut self, depth: f64, now: Moment) {
        let load = self.load_at(depth);
        if !matches!(self.last_distress.replace((now, true)), Some((_, true))) {
            self.brake = (load * MAX_DISTRESS_CUT).max(load.min(1.0));
        }
        self.trial = None;
        self.last_needed = now;
        self.resize((load * DISTRESS_CUT).max(self.brake));
    }

    /// The window is open.
    pub(super) fn watch(&mut self, latency_before: f64, now: Moment) {
        let last = self.last;
        self.forget_ambient();
        self.slow =
            if self.headroom < 1.0 && last.depth >= LIGHT_LOAD { self.slow.saturating_add(1) } else { 0 };
        // A queue that drains by itself, as after a pause, needs no help. A sharp fall soon after the start
        // is other proxies' cuts.
        let sharp = if f64::from(self.slow) <= PATIENCE * 2.0 { 0.5 } else { 0.0 };
        let drains = (sharp..0.95).contains(&(last.unclipped / latency_before));
        self.undrained = if self.slow == 0 { 0.0 } else { self.undrained + f64::from(u8::from(!drains)) };
        if !self.has_standing_queue() {
            return;
        }
        if self.headroom < FAR {
            self.trial = Some(Trial::new(last.depth, &last, true));
            self.cut_hard(now);
        } else if self.last_probe.is_some_and(|at| now - at < probe::PERIOD) {
            self.resize(last.depth);
        } else {
            return;
        }
        self.last_needed = now;
        self.brake = self.size.unwrap_or(0.0) * BRAKE;
    }

    /// A queue delays every request, so if most met none, the rest are slow for another reason. A sidecar that went on
    /// narrowing would have too few answers in its probes ever to learn that.
    fn is_narrow_in_vain(&self, size: f64) -> bool {
        let last = &self.last;
        let is_slight = self.is_quick_sidecar() && size < LIGHT_LOAD;
        is_slight && self.trial.is_none() && self.headroom < 1.0 && last.held_back > 0.5 && last.prompt > 0.5
    }

    /// The window is narrow.
    pub(super) fn steer(&mut self, size: f64, lasted: Duration, now: Moment) {
        let (last, load) = (self.last, self.load());
        if last.held_back > 0.0 {
            self.last_needed = now;
        } else if now - self.last_needed >= REOPEN_AFTER {
            return self.open();
        }
        self.forget_ambient();
        if self.is_narrow_in_vain(size) {
            self.slow = 0;
            self.growing = 0;
            return self.resize(size * STEP_UP);
        }
        // A slow round with little in flight and nothing waiting says nothing about the window.
        let matters = last.held_back > 0.5 || last.depth >= LIGHT_LOAD.min(size * 0.9);
        let far = self.headroom < if self.trial.is_some() { SLOW } else { FAR };
        self.slow = if far && matters { self.slow.saturating_add(1) } else { 0 };
        // A cut can seem to be enough because the quick requests that waited have gone first.
        let is_fresh = self.rate_before_cuts(now).is_some();
        if far && (self.trial.is_some() || is_fresh && matters || self.is_out_of_patience()) {
            return self.cut(size, load, now);
        }
        if self.trial.take().is_some() {
            return;
        }
        // Growth that leaves latency as it was can be bolder, and so can a step that has taken long.
        let grows = self.headroom > 1.0 && (last.held_back > 0.0 || size < last.depth * 2.0);
        self.growing = if grows { self.growing.saturating_add(1) } else { 0 };
        let boldness =
            (lasted.div_duration_f64(BOLDER_AFTER)).max(f64::from(self.growing) / 2.0).clamp(1.0, 4.0);
        let step =
            self.headroom.powf(last.confidence(&last) * boldness.min(if grows { 4.0 } else { 2.0 }) / 2.0);
        let step = step.clamp(STEP_DOWN.powf(boldness), STEP_UP);
        if step < 1.0 && matters {
            self.resize((size.min(last.depth * 2.0) * step).max(self.brake.min(size)));
        } else if grows {
            self.resize(size * step);
        }
    }

    /// The window is narrow, and the node far too slow.
    fn cut(&mut self, size: f64, load: f64, now: Moment) {
        let mut trial = self.trial.take().unwrap_or(Trial::new(load, &self.last, false));
        let finding = trial.judge(load, size <= self.floor(), &self.last);
        match finding {
            Finding::NoUse if now >= self.queue_proven_until => {
                self.target.ambient = trial.excess;
                self.slow = 0;
                self.audit_period = probe::PERIOD;
                self.resize(self.size.filter(|_| !trial.unproven));
                self.undo_cuts(trial.load, now);
            }
            Finding::NoUse => {
                self.trial = Some(trial);
                self.resize(size.max(trial.load / 2.0));
            }
            Finding::Hold => self.trial = Some(trial),
            Finding::Helped | Finding::Cut => {
                if finding == Finding::Helped && self.has_peers {
                    self.queue_proven_until = now + RELAPSE;
                }
                self.trial = Some(trial);
                self.cut_hard(now);
            }
        }
        self.brake = self.size.unwrap_or(0.0) * BRAKE;
    }
}
