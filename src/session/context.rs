//! What all sessions of one proxy share.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use super::{StopPlan, groups::Groups, samples::Sampler, timeouts::Timeouts};
use crate::{
    admission::{Reloaded, SharedAdmission},
    control::Profile,
    moment::Moment,
    policy::Policy,
    resources::{logins::Logins, memory::Pool},
    statement::{Catalog, schema::Schema},
    topology::{
        Ring,
        settings::{Mode, Settings},
    },
};

/// No lock is ever taken while another is held.
#[derive(Debug)]
pub struct Context {
    pub admission: SharedAdmission,
    pub ring: Mutex<Ring>,
    pub memory: Pool,
    pub logins: Logins,
    pub sampler: Sampler,
    pub stop_plan: OnceLock<StopPlan>,
    pub schema: Schema,
    pub catalog: Catalog,
    pub(super) groups: Arc<Groups>,
    timeouts: RwLock<Timeouts>,
}

impl Context {
    /// `topology.listen` must be the address that was really bound.
    pub fn new(policy: Policy, topology: Settings, timeouts: Timeouts, seed: u64) -> Self {
        let logins = Logins::default();
        logins.set_max_in_flight(policy.max_logins_in_flight);
        let profile = if topology.mode == Mode::Sidecar { Profile::SIDECAR } else { Profile::SHARED };
        let admission = SharedAdmission::new(policy, profile, seed);
        Self {
            memory: admission.memory(),
            logins,
            sampler: Sampler::new(None),
            schema: Schema::default(),
            catalog: Catalog::default(),
            groups: Arc::default(),
            admission,
            ring: Mutex::new(Ring::new(topology)),
            stop_plan: OnceLock::new(),
            timeouts: RwLock::new(timeouts),
        }
    }

    pub fn timeouts(&self) -> Timeouts {
        *self.timeouts.read()
    }

    pub fn set_timeouts(&self, timeouts: Timeouts) {
        *self.timeouts.write() = timeouts;
    }

    pub fn reload(&self, policy: Policy, now: Moment) -> Reloaded {
        self.change_policy(|admission| admission.reload(policy, now))
    }

    /// Logins follow the policy that is in force for all connections, and not one that is on trial.
    pub fn change_policy<T>(&self, change: impl FnOnce(&SharedAdmission) -> T) -> T {
        let outcome = change(&self.admission);
        let max_logins = self.admission.lock().policy().max_logins_in_flight;
        self.logins.set_max_in_flight(max_logins);
        outcome
    }
}
