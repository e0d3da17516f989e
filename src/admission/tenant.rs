//! One tenant's state.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    ClientOptions,
    line::Tag,
    meter::Gate,
    rate::SharedGcra,
    report::{Counters, Samples},
    ticket::TenantSpares,
};
use crate::{
    moment::Moment,
    policy::{ByPriority, Enforcement, OnLimit, Scope, TenantPolicy},
    resources::memory::Holder,
    statement::prepared::{self, PreparedCache},
};

/// The default `max_wait` of a tenant that `pause_early` marks as a bulk job, whatever its driver.
const PAUSE_EARLY_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Tenant {
    pub name: Arc<str>,
    pub serial: u64,
    pub policy: TenantPolicy,
    /// Whether it stays when it is idle.
    pub permanent: bool,
    /// Whether it serves the connections of a canary, beside a tenant of the same name.
    pub is_twin: bool,
    pub routes: usize,
    pub gate: Gate,
    /// For the requests that keep its drivers connected.
    pub allowance: Arc<SharedGcra>,
    /// Where its requests so far end, in the virtual time of the global line.
    pub finish: ByPriority<Tag>,
    pub spares: TenantSpares,
    /// When it began to send, and when it last did.
    sending: Option<(Moment, Moment)>,
    pub memory: Holder,
    pub prepared: Arc<Mutex<PreparedCache>>,
    pub last_left: Moment,
    pub counters: Counters,
    pub waits: Samples,
    pub times: Samples<1>,
}

impl Tenant {
    pub fn new(name: Arc<str>, serial: u64, policy: TenantPolicy, prepared: prepared::Total) -> Self {
        Self {
            name,
            serial,
            permanent: false,
            is_twin: false,
            routes: 0,
            gate: Gate::new(Scope::Tenant, policy.enforced_limits()),
            policy,
            allowance: Arc::default(),
            finish: ByPriority::default(),
            spares: TenantSpares::default(),
            sending: None,
            memory: Holder::default(),
            prepared: Arc::new(Mutex::new(PreparedCache::new(prepared))),
            last_left: Moment::START,
            counters: Counters::default(),
            waits: Samples::default(),
            times: Samples::default(),
        }
    }

    pub fn update(&mut self, policy: &TenantPolicy, prepared: &prepared::Total, now: Moment) {
        if *policy == self.policy {
            return;
        }
        // Where the customer is among a statement's values is learnt when it is prepared.
        if policy.split_by != self.policy.split_by {
            self.prepared = Arc::new(Mutex::new(PreparedCache::new(prepared.clone())));
        }
        self.gate.update(policy.enforced_limits(), now);
        self.policy = policy.clone();
    }

    /// How long the requests of a connection may wait.
    pub fn max_wait(&self, options: ClientOptions) -> Duration {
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
    pub fn ramp(&mut self, now: Moment) {
        let (Some(length), Enforcement::Enforce) = (self.policy.ramp_up, self.policy.mode) else { return };
        let began = self.sending.filter(|(_, last)| now - *last < length).map_or(now, |(began, _)| began);
        self.sending = Some((began, now));
        self.gate
            .meter
            .scale((10.0 + 90.0 * (now - began).div_duration_f64(length).min(1.0)) as u8, length / 90);
    }

    pub fn weight(&self) -> u64 {
        self.policy.weight.get().into()
    }
}
