//! The bounds on how many requests may wait, and the connections that are paused until there is room.

use super::{
    ids::{ConnectionId, FlowId, TenantId},
    keyed::KeyedLimits,
    registry::{Places, QueueBound, QueueId, Registry},
};
use crate::{
    moment::Moment,
    policy::{
        ByPriority, Enforcement, Exceeded, KeyId, Limit, Per, Policy, Priority, Request, Scope, Setting,
    },
};

#[derive(Debug)]
pub(super) struct Queues {
    /// The other queues belong to a route, a tenant or the global limits.
    classes: ByPriority<QueueBound>,
    paused: usize,
}

/// The queues in which a flow's requests count.
pub(super) fn of_flow(registry: &Registry, flow: FlowId) -> [QueueId; 4] {
    let flow = &registry.flows[flow];
    [
        QueueId::Route(flow.route),
        QueueId::Tenant(flow.key.tenant),
        QueueId::Class(flow.priority),
        QueueId::Global,
    ]
}

impl Queues {
    pub(super) fn new() -> Self {
        let class = |priority| QueueBound::of_requests(Limit::Queue(Scope::Priority(priority)), None);
        Self { classes: Priority::ALL.map(class), paused: 0 }
    }

    pub(super) fn update(&mut self, policy: &Policy) {
        for priority in Priority::ALL.0 {
            let max = policy.max_queues[priority].filter(|_| policy.mode == Enforcement::Enforce);
            self.classes[priority].requests.set_max(max);
        }
    }

    pub(super) fn has_paused(&self) -> bool {
        self.paused > 0
    }

    /// A route has a queue only with `pause_early`.
    pub(super) fn bound<'a>(
        &'a mut self,
        registry: &'a mut Registry,
        id: QueueId,
    ) -> Option<&'a mut QueueBound> {
        Some(match id {
            QueueId::Route(route) => &mut registry.routes[route].drain.as_mut()?.queue,
            QueueId::Tenant(tenant) => &mut registry.tenants[tenant].limits.queue,
            QueueId::Class(priority) => &mut self.classes[priority],
            QueueId::Global => &mut registry.global.queue,
        })
    }

    /// How many more requests of this size all of the flow's queues hold.
    pub(super) fn room(&mut self, registry: &mut Registry, flow: FlowId, bytes: u64) -> u64 {
        let rooms =
            of_flow(registry, flow).into_iter().filter_map(|id| Some(self.bound(registry, id)?.room(bytes)));
        rooms.min().unwrap_or(u64::MAX)
    }

    /// Whether a request may wait in this queue. If not, a connection that `pauses` is put among those that wait
    /// for room, and gives false. Any other has its request refused.
    pub(super) fn check(
        &mut self,
        registry: &mut Registry,
        id: QueueId,
        connection: ConnectionId,
        places: Places,
        pausing: Pausing,
    ) -> Result<bool, Exceeded> {
        let Some(bound) = self.bound(registry, id) else { return Ok(true) };
        let limit = match (bound.check(places), pausing) {
            (Err(exceeded), Pausing::Never) => return Err(exceeded),
            (Err(exceeded), _) => exceeded.limit,
            (Ok(()), Pausing::InTurn) if !bound.paused.is_empty() => bound.requests.limit(),
            (Ok(()), _) => return Ok(true),
        };
        bound.paused.push_back((connection, places));
        registry.connections[connection].paused = Some((id, limit));
        self.paused += 1;
        Ok(false)
    }

    /// Tells the queue's next paused connection to go on, if there is room for it.
    pub(super) fn resume_next(&mut self, registry: &mut Registry, id: QueueId) {
        let Some(connection) = self.bound(registry, id).and_then(QueueBound::resume) else { return };
        self.paused -= 1;
        registry.connections[connection].paused = None;
        registry.connections[connection].is_resumed = true;
        registry.wake(connection);
    }

    /// Takes a connection out of those that wait for room, if it is among them.
    pub(super) fn unpause(&mut self, registry: &mut Registry, connection: ConnectionId) {
        let Some((id, _)) = registry.connections[connection].paused.take() else { return };
        self.paused -= 1;
        if let Some(bound) = self.bound(registry, id) {
            bound.paused.retain(|(other, _)| *other != connection);
        }
    }
}

/// When a connection is paused for a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pausing {
    Never,
    /// When the queue is full, or others already wait for room.
    InTurn,
    /// Only when it is full.
    First,
}

/// Checks the queues of a request's customer and of `key`, the first key whose limit it has met. These refuse and never
/// pause, since other keys share the connection. Says how the connection is paused for the other queues.
pub(super) fn check_keys(
    registry: &mut Registry,
    keyed: &mut KeyedLimits,
    connection: ConnectionId,
    flow: FlowId,
    request: &Request,
    key: Option<KeyId>,
    now: Moment,
) -> Result<Pausing, Exceeded> {
    let (route, route_key) = registry.route_of(connection);
    let policy = &registry.tenants[route_key.tenant].policy;
    // The request may have been read under an earlier policy.
    let has_customers = policy.split_by.is_some() && policy.mode == Enforcement::Enforce;
    if let Some(customer) = request.customer().filter(|_| has_customers) {
        let bound =
            KeyBound { scope: Scope::Each, max_queue: policy.each.max_queue, shares: Some(route_key.tenant) };
        bound.check(registry, keyed, customer, request.bytes)?;
    }
    if let Some((key, rule)) = key.and_then(|key| Some((key, keyed.rule(key)?))) {
        // One hot partition must not fill the tenant's queue, unless the tenant would rather be paused than refused.
        let shares = (rule.per == Per::Partition && !route_key.pauses_early).then_some(route_key.tenant);
        let bound = KeyBound { scope: rule.id.scope(), max_queue: rule.limits.max_queue, shares };
        bound.check(registry, keyed, key, request.bytes)?;
    }
    if let Some(key) = key.filter(|key| key.table == KeyId::RUNAWAYS) {
        // The tenant's other statements need room in its queue.
        let shares = (!route_key.pauses_early).then_some(route_key.tenant);
        KeyBound { scope: Scope::Runaway, max_queue: None, shares }.check(
            registry,
            keyed,
            key,
            request.bytes,
        )?;
    }
    let pauses =
        policy.pauses_under(key.map_or(route_key.on_limit, |key| keyed.on_limit(key, route_key.on_limit)));
    registry.routes[route].drain.iter_mut().for_each(|drain| drain.update(0, now));
    let goes_first =
        registry.connections[connection].is_resumed || registry.flows[flow].priority == Priority::Critical;
    Ok(match (pauses, goes_first) {
        (false, _) => Pausing::Never,
        (true, false) => Pausing::InTurn,
        (true, true) => Pausing::First,
    })
}

struct KeyBound {
    scope: Scope,
    max_queue: Option<u64>,
    /// A key that shares a tenant's queue may hold no more of it than is left free, so the others have room.
    shares: Option<TenantId>,
}

impl KeyBound {
    fn check(
        self,
        registry: &Registry,
        keyed: &mut KeyedLimits,
        key: KeyId,
        bytes: u64,
    ) -> Result<(), Exceeded> {
        let (count, size) = keyed.find(key).map_or((0, 0), |key| (key.value.queued, key.value.queued_bytes));
        let shared = self.shares.map(|tenant| &registry.tenants[tenant].limits.queue).filter(|_| count > 0);
        if self.max_queue.is_some_and(|max| count >= max)
            || shared.is_some_and(|all| count >= all.requests.free())
        {
            Err(Exceeded::new(Limit::Queue(self.scope), Setting::Count(count)))
        } else if shared.is_some_and(|all| size + bytes > all.bytes.free()) {
            Err(Exceeded::new(Limit::QueueBytes(self.scope), Setting::Bytes(size)))
        } else {
            Ok(())
        }
    }
}
