//! The latency that a window steers towards.
//!
//! A request's *excess* is its latency over the least that its statement has ever taken, so a change in the mix
//! of statements does not look like load. Some excess is *ambient*: it comes from variance, or from load that
//! is not ours, and sending less does not remove it. The rest is our queue, which may be so long and no longer.

use std::time::Duration;

use super::round::Means;
use crate::policy::Adaptive;

/// Slow statements need a queue in proportion to keep the node busy: this part of their unloaded latency.
const RELATIVE_DELAY: f64 = 0.35;

/// A proxy that serves all of a node's tenants aims at this many times the allowed delay.
const SOLE_SCALE: f64 = 1.75;

/// Much of the cost of requests quicker than so many seconds is system calls and wake-ups, which a deep queue lets
/// the node share between them. For them it aims at this depth, as far as that takes between these scales.
const QUICK: f64 = 0.000_3;
const BATCHED_DEPTH: f64 = 160.0;
const MIN_BATCHED_SCALE: f64 = 1.25;
const MAX_BATCHED_SCALE: f64 = 6.0;
/// A busy node that answers fewer than this a second spends its time on something else.
const BATCHED_RATE: f64 = 8000.0;

/// A sidecar's scale starts at the first, and rises by the second each time its load, for its weight, falls by a factor of e from
/// [`FULL_LOAD`]. All sidecars see the same queue, so they come to rest where their scales are equal.
const SIDECAR_SCALE: f64 = 1.3;
const SHARE_SLOPE: f64 = 0.15;
const FULL_LOAD: f64 = 1024.0;
/// Below one request in flight it rises by this much more, since so few answers steer slowly and noisily.
const SMALL_SHARE_SLOPE: f64 = 0.6;
const MAX_WEIGHT: f64 = 64.0;

/// A [modest](super::appetite) sidecar's scale is this much more. Sidecars differ in what they measure by more than
/// the slope makes up for. Floods can bear that, and a tenant that needs all of its share cannot.
const MODEST: f64 = 2.25;

/// `target_p99` is judged over this many answers, and can cut the delay to this part.
const TAIL_SAMPLES: u32 = 200;
const TIGHTEST: f64 = 0.1;

#[derive(Debug)]
pub(super) struct Target {
    allowed: f64,
    p99: Option<Duration>,
    has_peers: bool,
    pub is_modest: bool,
    /// As measured.
    pub ambient: f64,
    /// How much of the delay is left by `target_p99`.
    slack: f64,
    /// Answers since `slack` last moved, and those of them that were late.
    tail: (u32, u32),
}

impl Target {
    pub(super) fn new(settings: &Adaptive, has_peers: bool) -> Self {
        let allowed = settings
            .target_p99
            .map_or(settings.allowed_delay, |p99| settings.allowed_delay.min(p99 / 4))
            .as_secs_f64();
        Self {
            allowed,
            p99: settings.target_p99,
            has_peers,
            is_modest: false,
            ambient: 0.0,
            slack: 1.0,
            tail: (0, 0),
        }
    }

    pub(super) fn allowed(&self) -> f64 {
        self.allowed
    }

    /// An excess that is too small to be called a queue.
    pub(super) fn negligible(&self) -> f64 {
        self.allowed * self.slack / 2.0
    }

    /// A little ambient excess is left out, since sidecars that measured it differently would share unfairly.
    pub(super) fn counted_ambient(&self) -> f64 {
        (self.ambient - self.negligible()).max(0.0)
    }

    pub(super) fn unloaded(&self, round: &Means) -> f64 {
        round.least + self.counted_ambient()
    }

    /// The target over the round's latency, at this load. Below one, the round was slow.
    pub(super) fn headroom(&self, round: &Means, load: f64) -> f64 {
        self.headroom_if(self.is_modest, round, load)
    }

    pub(super) fn headroom_if(&self, is_modest: bool, round: &Means, load: f64) -> f64 {
        let rate = load / round.latency.max(f64::EPSILON);
        let scale = if self.has_peers {
            let want = round.weight.min(MAX_WEIGHT) / load;
            let scale = SIDECAR_SCALE
                + SHARE_SLOPE * (FULL_LOAD * want).ln_1p()
                + SMALL_SHARE_SLOPE * want.ln().clamp(0.0, 2.0);
            if is_modest { scale + MODEST } else { scale }
        } else if round.least < QUICK && rate >= BATCHED_RATE {
            (BATCHED_DEPTH / rate / self.allowed).clamp(MIN_BATCHED_SCALE, MAX_BATCHED_SCALE)
        } else {
            SOLE_SCALE
        };
        let unloaded = self.unloaded(round);
        let delay = self.allowed.max(unloaded * RELATIVE_DELAY) * scale;
        (unloaded + delay * self.slack) / round.latency.max(f64::EPSILON)
    }

    pub(super) fn record_latency(&mut self, latency: Duration, count: u32) {
        if let Some(p99) = self.p99 {
            self.tail = (
                self.tail.0.saturating_add(count),
                self.tail.1.saturating_add(if latency > p99 { count } else { 0 }),
            );
        }
    }

    /// Ends a round. It takes many rounds that were in time to undo one that was not.
    pub(super) fn follow_tail(&mut self) {
        let (all, late) = self.tail;
        if all >= TAIL_SAMPLES || late > TAIL_SAMPLES / 100 {
            self.slack = (self.slack * if late > all / 100 { 0.85 } else { 1.01 }).clamp(TIGHTEST, 1.0);
            self.tail = (0, 0);
        }
    }
}
