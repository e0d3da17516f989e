//! What all sessions of one proxy share.

use parking_lot::Mutex;

use super::timeouts::Timeouts;
use crate::{
    admission::{Admission, logins::Logins, memory::Pool, policy::Policy},
    topology::{
        Ring,
        settings::{Mode, Settings},
    },
};

/// Neither lock is ever taken while the other is held.
#[derive(Debug)]
pub struct Context {
    pub admission: Mutex<Admission>,
    pub ring: Mutex<Ring>,
    pub memory: Pool,
    pub logins: Logins,
    pub timeouts: Timeouts,
    pub(super) max_request_size: usize,
}

impl Context {
    /// `topology.listen` must be the address that was really bound.
    pub fn new(policy: Policy, topology: Settings, timeouts: Timeouts, seed: u64) -> Self {
        let logins = Logins::new(policy.max_logins_in_flight);
        let max_request_size = usize::try_from(policy.max_request_size).unwrap_or(usize::MAX);
        let admission = Admission::new(policy, topology.mode == Mode::Sidecar, seed);
        Self {
            memory: admission.memory(),
            logins,
            max_request_size,
            admission: Mutex::new(admission),
            ring: Mutex::new(Ring::new(topology)),
            timeouts,
        }
    }
}
