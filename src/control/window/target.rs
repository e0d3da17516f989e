//! The latency that a request may have: its statement's baseline, what is ambient, and a short queue.

use std::time::Duration;

use super::round::Means;
use crate::{control::Profile, policy::Adaptive};

/// The queue that is allowed, in `allowed_delay`s. A tenant that is alone delays only those who come later, or who use
/// another coordinator, so it may have the deep queue in which Cassandra is quickest.
const SIDECAR_QUEUE: f64 = 1.3;
const SHARED_QUEUE: f64 = 2.2;
const LONE_QUEUE: f64 = 9.0;

/// A node needs some hundreds of quick requests in flight for that, and on a slow one they take longer than this queue.
/// So as the window falls from so many requests to none, the deep queue grows by up to so many times its length.
const EFFICIENT_REQUESTS: f64 = 400.0;
const STRETCH: f64 = 1.5;

/// All proxies see the same queue, and come to rest where they allow the same one. So one with fewer seats for its
/// weight allows more: this many `allowed_delay`s for each factor of e. Below about so many seats, a sidecar also allows
/// a quick statement's baseline for each such factor.
const SHARE_SLOPE: f64 = 0.09;
const SMALL_SHARE: f64 = 0.75;

/// A slow request follows one that has just freed a server, so it misses this part of the queue that quick ones meet.
const UNSEEN: f64 = 0.75;

/// How much of a new proxy's baselines is taken to be the queue of others, as far as the allowed queue goes.
const DOUBT: f64 = 0.75;

/// Times are in seconds.
#[derive(Debug)]
pub(super) struct Target {
    allowed_delay: f64,
    profile: Profile,
    pub is_alone: bool,
    /// Whether it allows the queue of a lone tenant, because another proxy seems to. Otherwise that one
    /// would get the whole node, and even this one's quiet tenants would wait.
    pub competes: bool,
    /// Until its first probe.
    pub is_new: bool,
    /// What it allows beyond the shortest queue, for its small share, and the part of a baseline on top of that.
    extra: f64,
    extra_part: f64,
}

impl Target {
    pub(super) fn new(settings: Adaptive, profile: Profile) -> Self {
        let allowed_delay =
            settings.allowed_delay.min(settings.target_p99.map_or(Duration::MAX, |p99| p99 / 4));
        Self {
            allowed_delay: allowed_delay.as_secs_f64(),
            profile,
            is_alone: false,
            competes: false,
            is_new: true,
            extra: 0.0,
            extra_part: 0.0,
        }
    }

    #[inline]
    fn is_deep(&self) -> bool {
        self.is_alone || self.competes
    }

    /// The queue that any proxy of its kind allows.
    #[inline]
    pub(super) fn shortest_queue(&self) -> f64 {
        let shared = if self.is_deep() { LONE_QUEUE } else { SHARED_QUEUE };
        self.allowed_delay * if self.profile.has_peers { SIDECAR_QUEUE } else { shared }
    }

    #[inline]
    pub(super) fn queue(&self) -> f64 {
        self.shortest_queue() + self.extra
    }

    /// Without what is ambient, for a request that holds so many `seats`.
    #[inline]
    pub(super) fn latency(&self, baseline: f64, seats: f64) -> f64 {
        let doubt = if self.is_new { baseline.min(self.queue()) * DOUBT } else { 0.0 };
        let unseen = UNSEEN * self.shortest_queue() * seats.powi(4);
        let own = if self.profile.has_peers { baseline - unseen } else { baseline };
        (own + self.queue() - doubt).max(baseline + self.extra)
            + self.extra_part * baseline.min(2.0 * self.allowed_delay)
    }

    /// Whether this `excess` is about the queue of another proxy's lone tenant, which this one does not allow. A part of
    /// that queue can be hidden in the baselines.
    pub(super) fn is_outdone_by(&self, excess: f64) -> bool {
        let lone = LONE_QUEUE * self.allowed_delay;
        !self.profile.has_peers && !self.is_deep() && (lone / 2.0..lone * (1.0 + STRETCH)).contains(&excess)
    }

    /// This `excess` has remained in a probe that no lone tenant's proxy has joined. All that only competed with each
    /// other find none, and stop together.
    pub(super) fn on_probe_of_competitors(&mut self, excess: f64) {
        self.competes &= excess > SHARED_QUEUE * self.allowed_delay;
    }

    pub(super) fn follow_share(&mut self, seats: f64, means: &Means) {
        let weight = if self.profile.has_peers { means.weight } else { 1.0 };
        self.extra = SHARE_SLOPE * self.allowed_delay * (64.0 * weight / seats).ln_1p();
        if self.profile.has_peers {
            self.extra_part = (SMALL_SHARE / (seats / weight + SMALL_SHARE / 10.0)).ln_1p();
        } else if self.is_deep() {
            let lacking = (1.0 - seats / means.seats / EFFICIENT_REQUESTS).max(0.0);
            // A request that holds most of a seat is slow, and gains nothing from a queue.
            let quickness = (1.0 - means.seats).powi(2);
            self.extra += STRETCH * self.shortest_queue() * lacking * quickness;
        }
    }
}
