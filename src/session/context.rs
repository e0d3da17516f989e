//! What all sessions of one proxy share.

use parking_lot::Mutex;

use super::timeouts::Timeouts;
use crate::{
    admission::{Admission, memory::Pool, policy::Policy},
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
    pub timeouts: Timeouts,
    pub(super) max_request_size: usize,
    pub(super) is_sidecar: bool,
}

impl Context {
    /// `topology.listen` must be the address that was really bound.
    pub fn new(policy: Policy, topology: Settings, timeouts: Timeouts) -> Self {
        Self {
            memory: Pool::new(policy.max_memory),
            max_request_size: usize::try_from(policy.max_request_size).unwrap_or(usize::MAX),
            is_sidecar: topology.mode == Mode::Sidecar,
            admission: Mutex::new(Admission::new(policy)),
            ring: Mutex::new(Ring::new(topology)),
            timeouts,
        }
    }
}
