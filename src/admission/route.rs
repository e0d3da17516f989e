//! One tenant's way to one node.

use std::time::Duration;

use super::{
    FlowId, NodeId, ShareId, TenantId,
    breaker::StatementBreakers,
    line::Tag,
    meter::{Budget, Queue},
    ticket::RouteList,
};
use crate::{
    moment::Moment,
    policy::{self, ByPriority, Limit, OnLimit},
};

/// With `pause_early`, the queue holds what drained in this part of `max_wait`, so it still drains in time
/// if the node becomes that many times slower.
const DRAIN_MARGIN: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RouteKey {
    pub tenant: TenantId,
    pub node: NodeId,
    /// A connection can ask for `reject`. Its requests must not wait behind those of others that do not.
    pub on_limit: OnLimit,
    /// Drivers differ in it. A service's requests must not wait behind those of a loader that can wait for minutes.
    pub max_wait: Duration,
    /// A reload that changes any of these moves the tenant's connections to new routes.
    pub pauses_early: bool,
}

/// A tenant's share of a node. All its routes to the node draw on it, so having more of them gains it nothing.
#[derive(Debug, Default)]
pub(super) struct Share {
    pub routes: usize,
    /// Where its requests so far end, in the virtual time of the node's line.
    pub finish: ByPriority<Tag>,
}

#[derive(Debug)]
pub(super) struct Route {
    pub key: RouteKey,
    pub clients: usize,
    pub share: ShareId,
    /// Its requests that wait, in flows or in pens.
    pub tickets: RouteList,
    pub flows: ByPriority<Option<FlowId>>,
    pub breakers: StatementBreakers,
    /// For a tenant with `pause_early`.
    pub drain: Option<Drain>,
}

impl Route {
    pub fn new(key: RouteKey, share: ShareId, breaker: policy::Breaker) -> Self {
        Self {
            key,
            clients: 0,
            share,
            tickets: RouteList::default(),
            flows: ByPriority::default(),
            breakers: StatementBreakers::new(breaker),
            drain: key.pauses_early.then(|| Drain::new(key.max_wait)),
        }
    }
}

/// A queue whose bound follows how fast it empties.
#[derive(Debug)]
pub(super) struct Drain {
    pub queue: Queue,
    span: Duration,
    /// How many have left it, fading over `span`, as of `at`.
    drained: f64,
    at: Moment,
}

impl Drain {
    fn new(max_wait: Duration) -> Self {
        let queue = Queue::of_requests(Budget::count(Limit::PauseEarly, Some(1)));
        Self { queue, span: max_wait.div_f64(DRAIN_MARGIN), drained: 0.0, at: Moment::START }
    }

    /// Brings the bound up to date, after `sent` more requests have gone to the node.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    pub fn update(&mut self, sent: u32, now: Moment) {
        self.drained = self.drained * (-(now - self.at).div_duration_f64(self.span)).exp() + f64::from(sent);
        self.at = now;
        self.queue.requests.max = self.drained as u64 + 1;
    }
}
