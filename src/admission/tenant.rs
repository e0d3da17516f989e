//! One tenant's state.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    Scope,
    line::Tag,
    memory::Holder,
    meter::Gate,
    policy::{ByPriority, Enforcement, OnLimit, Period, Rate, TenantPolicy},
    rate::Bucket,
    report::{Ledger, Samples},
    ticket::TenantSpares,
};
use crate::{
    moment::Moment,
    statement::prepared::{self, PreparedCache},
};

/// The allowance for requests that spend no budget. The burst covers a few dozen drivers that connect and
/// prepare at once; the rate keeps a loop of schema reads from becoming a way around the limits.
const EXEMPT_RATE: Rate = Rate { count: NonZeroU64::new(1000).unwrap(), per: Period::Second };
const EXEMPT_BURST: u64 = 5000;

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
    pub allowance: Bucket,
    /// Where its requests so far end, in the virtual time of the global line.
    pub finish: ByPriority<Tag>,
    pub spares: TenantSpares,
    /// When it began to send, and when it last did.
    sending: Option<(Moment, Moment)>,
    pub memory: Holder,
    pub prepared: Arc<Mutex<PreparedCache>>,
    pub last_left: Moment,
    pub ledger: Ledger,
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
            allowance: Bucket::new(EXEMPT_RATE, EXEMPT_BURST),
            finish: ByPriority::default(),
            spares: TenantSpares::default(),
            sending: None,
            memory: Holder::default(),
            prepared: Arc::new(Mutex::new(PreparedCache::new(prepared))),
            last_left: Moment::START,
            ledger: Ledger::default(),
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

    /// A connection that asked for `reject` does not wait longer than that mode does by default.
    pub fn max_wait(&self, on_limit: OnLimit) -> Duration {
        let overridden = on_limit != self.policy.on_limit;
        if overridden { self.policy.max_wait.min(on_limit.default_max_wait()) } else { self.policy.max_wait }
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
