//! One tenant's state.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    Scope,
    line::Tag,
    memory::Holder,
    meter::Gate,
    policy::{OnLimit, Period, Rate, TenantPolicy},
    rate::Bucket,
    report::{Ledger, Samples},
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
    /// Its connections, with those whose clients have left and whose answers are still to come.
    pub clients: usize,
    pub gate: Gate,
    pub allowance: Bucket,
    /// Where its requests so far end, in the virtual time of the global line.
    pub finish: Tag,
    pub memory: Holder,
    pub prepared: Arc<Mutex<PreparedCache>>,
    pub last_left: Moment,
    pub ledger: Ledger,
    pub waits: Samples,
}

impl Tenant {
    pub fn new(name: Arc<str>, serial: u64, policy: TenantPolicy, prepared: prepared::Total) -> Self {
        Self {
            name,
            serial,
            permanent: false,
            clients: 0,
            gate: Gate::new(Scope::Tenant, &policy.limits),
            policy,
            allowance: Bucket::new(EXEMPT_RATE, EXEMPT_BURST),
            finish: 0,
            memory: Holder::default(),
            prepared: Arc::new(Mutex::new(PreparedCache::new(prepared))),
            last_left: Moment::START,
            ledger: Ledger::default(),
            waits: Samples::default(),
        }
    }

    /// A connection that asked for `reject` does not wait longer than that mode does by default.
    pub fn max_wait(&self, on_limit: OnLimit) -> Duration {
        let overridden = on_limit != self.policy.on_limit;
        if overridden { self.policy.max_wait.min(on_limit.default_max_wait()) } else { self.policy.max_wait }
    }

    pub fn weight(&self) -> u64 {
        self.policy.weight.get().into()
    }
}
