//! One tenant's state.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::limits::LimitSet;
use crate::{
    admission::{
        ids::WaiterId,
        stats::{Outcome, TenantStats},
    },
    limit::{KeyChecks, SharedGcra},
    moment::Moment,
    policy::{ByPriority, Enforcement, Exceeded, Limit, OnLimit, Priority, Scope, TenantPolicy},
    queue::{List, VirtualTime, Weight},
    resources::memory::Holder,
    statement::prepared::{self, PreparedCache},
};

/// The default `max_wait` of a tenant that `pause_early` marks as a bulk job, whatever its driver.
const PAUSE_EARLY_WAIT: Duration = Duration::from_secs(10);

/// What a connection's STARTUP says about how its requests may wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientOptions {
    /// Whether it asks for `reject`, in place of its tenant's `on_limit`.
    pub reject: bool,
    /// What its driver's own timeout leaves time for.
    pub max_wait: Duration,
}

impl ClientOptions {
    /// Half of the shortest timeout of any driver, the Java driver's.
    pub const SHORTEST_WAIT: Duration = Duration::from_secs(1);
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { reject: false, max_wait: Self::SHORTEST_WAIT }
    }
}

#[derive(Debug)]
pub(in crate::admission) struct Tenant {
    pub name: Arc<str>,
    /// Unlike its id, this is never used again.
    pub serial: u64,
    pub policy: TenantPolicy,
    /// Whether it serves the connections of a canary, beside a tenant of the same name.
    pub is_twin: bool,
    pub(super) routes: usize,
    pub limits: LimitSet,
    /// For the requests that keep its drivers connected.
    pub allowance: Arc<SharedGcra>,
    pub key_checks: KeyChecks,
    /// Where its requests so far end, in the virtual time of the global fair queue.
    pub finish: ByPriority<VirtualTime>,
    /// Its waiting requests that a critical one may evict.
    pub background: List<WaiterId>,
    /// When it began to send, and when it last did.
    sending: Option<(Moment, Moment)>,
    pub memory: Holder,
    pub prepared: Arc<Mutex<PreparedCache>>,
    pub(super) last_left: Moment,
    pub stats: TenantStats,
}

impl Tenant {
    pub(crate) fn new(
        name: Arc<str>,
        serial: u64,
        policy: TenantPolicy,
        is_twin: bool,
        prepared: prepared::Total,
    ) -> Self {
        Self {
            name,
            serial,
            is_twin,
            routes: 0,
            limits: LimitSet::new(Scope::Tenant, policy.enforced_limits()),
            policy,
            allowance: Arc::default(),
            key_checks: KeyChecks::default(),
            finish: ByPriority::default(),
            background: List::default(),
            sending: None,
            memory: Holder::default(),
            prepared: Arc::new(Mutex::new(PreparedCache::new(prepared))),
            last_left: Moment::START,
            stats: TenantStats::default(),
        }
    }

    pub(crate) fn update(&mut self, policy: &TenantPolicy, prepared: &prepared::Total, now: Moment) {
        if *policy == self.policy {
            return;
        }
        // Where the customer is among a statement's values is learnt when it is prepared.
        if policy.split_by != self.policy.split_by {
            self.prepared = Arc::new(Mutex::new(PreparedCache::new(prepared.clone())));
        }
        self.limits.update(policy.enforced_limits(), now);
        self.policy = policy.clone();
    }

    /// How long the requests of a connection may wait.
    pub(crate) fn max_wait(&self, options: ClientOptions) -> Duration {
        let by_default = match self.policy.on_limit {
            OnLimit::Backpressure if self.policy.pause_early => PAUSE_EARLY_WAIT,
            OnLimit::Backpressure => options.max_wait,
            OnLimit::Queue | OnLimit::Reject => options.max_wait.min(ClientOptions::SHORTEST_WAIT),
        };
        let max_wait = self.policy.max_wait.unwrap_or(by_default);
        let is_overridden = options.reject && self.policy.on_limit != OnLimit::Reject;
        if is_overridden { max_wait.min(ClientOptions::SHORTEST_WAIT) } else { max_wait }
    }

    /// Moves its ramp on, since it has a request to send. A rest as long as the ramp starts that anew.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 10 to 100")]
    pub(crate) fn ramp(&mut self, now: Moment) {
        let (Some(length), Enforcement::Enforce) = (self.policy.ramp_up, self.policy.mode) else { return };
        let began = self.sending.filter(|(_, last)| now - *last < length).map_or(now, |(began, _)| began);
        self.sending = Some((began, now));
        let percent = 10.0 + 90.0 * (now - began).div_duration_f64(length).min(1.0);
        self.limits.limiter.scale(percent as u8, length / 90);
    }

    pub(crate) fn weight(&self, priority: Priority) -> Weight {
        Weight::new(u64::from(self.policy.weight.get()) * priority.weight())
    }

    /// Whether it has room for one more connection.
    pub(crate) fn check_connection(&mut self) -> Result<(), Exceeded> {
        let connections = &self.limits.connections;
        connections.check(1).inspect_err(|exceeded| self.stats.record_refused_connection(exceeded.limit))?;
        let is_observed = self.policy.mode == Enforcement::Observe;
        if is_observed && self.policy.limits.max_connections.is_some_and(|max| connections.used() >= max) {
            self.stats.record_observed(Outcome::Refused, Limit::Connections(Scope::Tenant));
        }
        Ok(())
    }
}
