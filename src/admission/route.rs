//! One tenant's way to one node.

use std::time::Duration;

use super::{
    FlowId, Limit, NodeId, TenantId,
    breaker::Breaker,
    meter::{Budget, Queue},
    policy::{self, ByPriority, OnLimit},
};
use crate::moment::Moment;

/// With `pause_early`, the queue holds what drained in this part of `max_wait`, so it still drains in time
/// if the node becomes that many times slower.
const DRAIN_MARGIN: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RouteKey {
    pub tenant: TenantId,
    pub node: NodeId,
    /// A connection can ask for `reject`. Its requests must not wait behind those of others that do not.
    pub on_limit: OnLimit,
    /// A reload that changes either of these moves the tenant's connections to new routes.
    pub is_split: bool,
    pub pauses_early: bool,
}

#[derive(Debug)]
pub(super) struct Route {
    pub key: RouteKey,
    pub clients: usize,
    /// Its requests that wait, in flows or in pens.
    pub queued: u64,
    pub max_wait: Duration,
    pub flows: ByPriority<Option<FlowId>>,
    pub breaker: Breaker,
    /// For a tenant with `pause_early`.
    pub drain: Option<Drain>,
}

impl Route {
    pub fn new(key: RouteKey, max_wait: Duration, breaker: policy::Breaker) -> Self {
        Self {
            key,
            clients: 0,
            queued: 0,
            max_wait,
            flows: ByPriority::default(),
            breaker: Breaker::new(breaker, key.is_split),
            drain: key.pauses_early.then(|| Drain::new(max_wait)),
        }
    }

    pub fn set_max_wait(&mut self, max_wait: Duration) {
        self.max_wait = max_wait;
        self.drain.iter_mut().for_each(|drain| drain.span = max_wait.div_f64(DRAIN_MARGIN));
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
