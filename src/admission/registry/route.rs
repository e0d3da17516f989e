//! The connections of one tenant to one node that wait in the same way.

use std::time::Duration;

use super::limits::QueueBound;
use crate::{
    admission::ids::{FlowId, NodeId, ShareId, TenantId, WaiterId},
    limit::{Runaways, StatementBreakers},
    moment::Moment,
    policy::{self, ByPriority, Limit, OnLimit},
    queue::{List, VirtualTime},
};

/// With `pause_early`, the queue holds what drained in this part of `max_wait`, so it still drains in time
/// if the node becomes that many times slower.
const DRAIN_MARGIN: f64 = 8.0;

/// A reload that changes any of these moves the tenant's connections to new routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::admission) struct RouteKey {
    pub tenant: TenantId,
    pub node: NodeId,
    /// A connection can ask for `reject`. Its requests must not wait behind those of others that do not.
    pub on_limit: OnLimit,
    /// Drivers differ in it. A service's requests must not wait behind those of a loader that can wait for minutes.
    pub max_wait: Duration,
    pub pauses_early: bool,
}

/// A tenant's share of a node. All its routes to the node draw on it, so having more of them gains it nothing.
#[derive(Debug)]
pub(in crate::admission) struct Share {
    pub tenant: TenantId,
    pub node: NodeId,
    pub(super) routes: usize,
    /// Where its requests so far end, in the virtual time of the node's fair queue.
    pub finish: ByPriority<VirtualTime>,
    pub runaways: Runaways,
}

impl Share {
    pub(super) fn new(tenant: TenantId, node: NodeId) -> Self {
        Self { tenant, node, routes: 0, finish: ByPriority::default(), runaways: Runaways::default() }
    }
}

#[derive(Debug)]
pub(in crate::admission) struct Route {
    pub key: RouteKey,
    pub(super) connections: usize,
    pub share: ShareId,
    pub(super) flows: ByPriority<Option<FlowId>>,
    /// Its requests that wait, in flows or at keyed limits.
    pub waiters: List<WaiterId>,
    pub breakers: StatementBreakers,
    /// For a tenant with `pause_early`.
    pub drain: Option<Drain>,
}

impl Route {
    pub(super) fn new(key: RouteKey, share: ShareId, breaker: policy::Breaker) -> Self {
        Self {
            key,
            connections: 0,
            share,
            flows: ByPriority::default(),
            waiters: List::default(),
            breakers: StatementBreakers::new(breaker),
            drain: key.pauses_early.then(|| Drain::new(key.max_wait)),
        }
    }
}

/// A queue whose bound follows how fast it empties.
#[derive(Debug)]
pub(in crate::admission) struct Drain {
    pub queue: QueueBound,
    span: Duration,
    /// How many have left it, decaying over `span`, as of `at`.
    drained: f64,
    at: Moment,
}

impl Drain {
    fn new(max_wait: Duration) -> Self {
        let queue = QueueBound::of_requests(Limit::PauseEarly, Some(1));
        Self { queue, span: max_wait.div_f64(DRAIN_MARGIN), drained: 0.0, at: Moment::START }
    }

    /// Brings the bound up to date, after `sent` more requests have gone to the node.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub(crate) fn update(&mut self, sent: u32, now: Moment) {
        self.drained = self.drained * (-(now - self.at).div_duration_f64(self.span)).exp() + f64::from(sent);
        self.at = now;
        self.queue.requests.set_max(Some(self.drained as u64 + 1));
    }
}
