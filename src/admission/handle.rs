//! What a connection holds of admission between exchanges.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    ids::ConnectionId,
    registry::{ClientOptions, Registry},
    rollout::{InForce, Revision},
};
use crate::{
    limit::SharedGcra,
    policy::{Identity, Rules},
    resources::memory::Holder,
    statement::prepared::PreparedCache,
};

/// A connection's place in admission, to be given back when it leaves.
#[derive(Debug)]
pub struct ConnectionHandle {
    pub policy: ConnectionPolicy,
    pub(super) id: ConnectionId,
    pub(super) identity: Identity,
    pub(super) options: ClientOptions,
    pub(super) revision: Revision,
}

impl ConnectionHandle {
    /// Whether the policy has changed, so that it must rejoin before it reads another request.
    pub fn is_stale(&self) -> bool {
        self.revision.is_stale()
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn options(&self) -> ClientOptions {
        self.options
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.identity.held() + self.policy.rules.held()
    }
}

/// All that a connection needs to read its requests without the lock.
#[derive(Debug)]
pub struct ConnectionPolicy {
    pub tenant: Arc<str>,
    pub node: Arc<str>,
    pub max_wait: Duration,
    /// Whether `max_wait` is there to beat the driver's timeout, so that time in an unread socket counts too.
    pub follows_driver: bool,
    pub max_request_size: usize,
    pub warn_every: Option<Duration>,
    pub memory: Holder,
    pub allowance: Arc<SharedGcra>,
    pub rules: Rules,
    pub prepared: Arc<Mutex<PreparedCache>>,
}

impl ConnectionPolicy {
    pub(super) fn new(
        registry: &Registry,
        id: ConnectionId,
        in_force: &InForce,
        identity: &Identity,
    ) -> Self {
        let (_, route) = registry.route_of(id);
        let tenant = &registry.tenants[route.tenant];
        let max_request_size = usize::try_from(registry.policy().max_request_size).unwrap_or(usize::MAX);
        Self {
            tenant: Arc::clone(&tenant.name),
            node: Arc::clone(&registry.nodes[route.node].name),
            max_wait: route.max_wait,
            follows_driver: tenant.policy.max_wait.is_none() && !tenant.policy.pause_early,
            max_request_size: max_request_size.min(registry.memory.max() / 4),
            warn_every: in_force.version.policy().warn_every,
            rules: Rules::new(
                Arc::clone(&in_force.rules),
                &tenant.name,
                tenant.serial,
                &tenant.policy,
                identity.address,
                &registry.nodes[route.node].name,
            ),
            memory: tenant.memory.clone(),
            allowance: Arc::clone(&tenant.allowance),
            prepared: Arc::clone(&tenant.prepared),
        }
    }
}
