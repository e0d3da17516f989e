//! The requests that wait: how one begins to, and each way in which that ends. Who goes next is the scheduler's affair.

use std::ops::{Index, IndexMut};

use super::{
    exchange::Event,
    ids::{ConnectionId, FlowId, RouteId, WaiterId},
    keyed::{Key, KeyedLimits},
    queues::{self, Pausing, Queues},
    rechecks::Recheck,
    registry::{Places, QueueId, Registry, Stage},
    stats::Outcome,
};
use crate::{
    limit::Charge,
    moment::Moment,
    policy::{Exceeded, KeyId, Limit, Priority, Refusal, Request, Setting},
    queue::{Arena, Handle, List, Position},
    statement::Digest,
};

/// Where a request waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    /// For the next slice of its keys to be checked.
    Slice,
    Key(KeyId),
    /// In its flow's backlog, or as its head.
    Flow,
}

/// A request that waits.
#[derive(Debug)]
pub(super) struct Waiter {
    pub connection: ConnectionId,
    pub request: Request,
    pub arrived: Moment,
    /// The flow that it is in, or will enter after its keyed limits.
    pub flow: FlowId,
    /// How many of its claims have been met.
    pub claims_met: usize,
    /// What it is expected to cost its node.
    pub cost: u64,
    /// What has been taken from the tenant's limits: for a flow's head, and under `reject` for all in a flow.
    pub paid: Option<Charge>,
    place: Place,
    /// The limit of the last key that it waited for.
    key_limit: Option<Limit>,
    /// Its customer, in whose queue it counts wherever it waits.
    customer: Option<KeyId>,
    /// In the backlog that it last entered.
    position: Position,
    in_connection: Handle,
    in_route: Handle,
    /// For a background request, in its tenant's list and in the global one.
    in_background: Option<(Handle, Handle)>,
}

impl Waiter {
    pub(super) fn tokens(&self) -> u64 {
        u64::from(self.request.statements) * u64::from(self.request.count)
    }

    /// Of the last key's limit and the one that held up its flow, that for which it has waited longer.
    pub(super) fn longest_wait(&self, in_flow: Option<Limit>, now: Moment) -> Option<Limit> {
        let joined = self.position.joined();
        if joined - self.arrived >= now - joined {
            self.key_limit.or(in_flow)
        } else {
            in_flow.or(self.key_limit)
        }
    }

    /// Its place in its flow's backlog, if it has no claim whose order others rely on.
    pub(super) fn position_if_unclaimed(&self) -> Option<Position> {
        self.request.claims.is_empty().then_some(self.position)
    }

    pub(super) fn enter_key(
        &mut self,
        registry: &Registry,
        id: WaiterId,
        key_id: KeyId,
        key: &mut Key,
        cause: Exceeded,
        now: Moment,
    ) {
        self.place = Place::Key(key_id);
        self.key_limit = Some(cause.limit);
        key.value.cause = Some(cause);
        if self.customer != Some(key_id) {
            key.value.add(self.request.bytes);
        }
        let stride = registry.flows[self.flow].weight.stride(self.tokens());
        self.position =
            key.value.backlog.push(owner_at_key(registry, self.flow), id, self.tokens(), stride, now);
    }

    /// Once it is out of the key's backlog.
    pub(super) fn leave_key(&mut self, key: &mut Key) {
        if Some(self.place) != self.customer.map(Place::Key) {
            key.value.remove(self.request.bytes);
        }
        self.place = Place::Slice;
    }

    pub(super) fn enter_flow(&mut self, registry: &mut Registry, id: WaiterId, now: Moment) {
        let flow = &mut registry.flows[self.flow];
        self.place = Place::Flow;
        registry.tenants[flow.key.tenant].limits.waiting_tokens += self.tokens();
        registry.global.waiting_tokens += self.tokens();
        self.position = flow.backlog.push(self.request.owner(), id, self.tokens(), self.cost.into(), now);
    }
}

/// At a key, each priority of each tenant takes turns with the others.
pub(super) fn owner_at_key(registry: &Registry, flow: FlowId) -> u64 {
    let flow = &registry.flows[flow];
    registry.tenants[flow.key.tenant].serial << 2 | flow.priority as u64
}

#[derive(Debug)]
pub(super) struct Waiters {
    all: Arena<WaiterId, Waiter>,
    /// Those that a critical request may evict from the global queue.
    background: List<WaiterId>,
    pub queues: Queues,
}

impl Index<WaiterId> for Waiters {
    type Output = Waiter;

    fn index(&self, id: WaiterId) -> &Waiter {
        &self.all[id]
    }
}

impl IndexMut<WaiterId> for Waiters {
    fn index_mut(&mut self, id: WaiterId) -> &mut Waiter {
        &mut self.all[id]
    }
}

impl Waiters {
    pub(super) fn new() -> Self {
        Self { all: Arena::default(), background: List::default(), queues: Queues::new() }
    }

    /// Whether no request waits, and no connection is paused.
    pub(super) fn is_idle(&self) -> bool {
        self.all.is_empty() && !self.queues.has_paused()
    }

    /// Gives back the memory of a past flood.
    pub(super) fn trim(&mut self) {
        if self.all.is_empty() {
            self.all = Arena::default();
        }
    }

    /// Whether each of the flow's queues has room for these places. False if the connection has been paused for one.
    pub(super) fn find_room(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        (connection, flow): (ConnectionId, FlowId),
        places: Places,
        pausing: Pausing,
        now: Moment,
    ) -> Result<bool, Exceeded> {
        for queue in queues::of_flow(registry, flow) {
            if registry.flows[flow].priority == Priority::Critical {
                self.evict(registry, keyed, queue, places, now);
            }
            if !self.queues.check(registry, queue, connection, places, pausing)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Refuses the newest background requests of a full queue, until there is room or none is left.
    fn evict(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        queue: QueueId,
        places: Places,
        now: Moment,
    ) {
        while self.queues.bound(registry, queue).is_some_and(|bound| bound.check(places).is_err()) {
            let (newest, cause) = match queue {
                QueueId::Tenant(tenant) => (
                    registry.tenants[tenant].background.last(),
                    "a critical request needed its place in the tenant's queue",
                ),
                QueueId::Global => {
                    (self.background.last(), "a critical request needed its place in the global queue")
                }
                QueueId::Route(_) | QueueId::Class(_) => return,
            };
            let Some(newest) = newest else { return };
            self.refuse_waiting(
                registry,
                keyed,
                newest,
                Exceeded::new(Limit::Evicted, Setting::Words(cause)),
                now,
            );
        }
    }

    /// Counts a request for which there is room in all its queues. It does not yet wait in any one place.
    pub(super) fn insert(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        (connection, flow): (ConnectionId, FlowId),
        request: Request,
        cost: u64,
        now: Moment,
    ) -> WaiterId {
        let id = self.all.next_id();
        let (route, key) = registry.route_of(connection);
        let tenant = &mut registry.tenants[key.tenant];
        let customer = request.customer().filter(|customer| {
            keyed.open(*customer, false, tenant, now).map(|key| key.value.add(request.bytes)).is_some()
        });
        let is_background = registry.flows[flow].priority == Priority::Background;
        let in_background = is_background.then(|| (tenant.background.push(id), self.background.push(id)));
        for queue in queues::of_flow(registry, flow) {
            self.queues.bound(registry, queue).into_iter().for_each(|bound| bound.add(Places::of(&request)));
        }
        registry.nodes[key.node].queued += u64::from(request.count);
        registry.flows[flow].queued += u64::from(request.count);
        let arrived = request.arrived.unwrap_or(now);
        if registry.connections[connection].waiters.is_empty() {
            registry.rechecks.set_timer(Recheck::Expiry(connection), arrived + key.max_wait);
        }
        self.all.insert(Waiter {
            connection,
            request,
            arrived,
            flow,
            claims_met: 0,
            cost,
            paid: None,
            place: Place::Slice,
            key_limit: None,
            customer,
            position: Position::default(),
            in_connection: registry.connections[connection].waiters.push(id),
            in_route: registry.routes[route].waiters.push(id),
            in_background,
        })
    }

    /// Ends the wait of a request that is in no backlog and heads no flow. It undoes [`Self::insert`] and, unless the
    /// request is to be sent, gives back what it has taken from any limit.
    pub(super) fn remove(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        id: WaiterId,
        (outcome, cause): (Outcome, Option<Limit>),
        now: Moment,
    ) -> Waiter {
        let waiter = self.all.remove(id);
        let flow = &registry.flows[waiter.flow];
        let (route, key, places) = (flow.route, flow.key, Places::of(&waiter.request));
        let Places { requests, bytes } = places;
        let tenant = &mut registry.tenants[key.tenant];
        if let Some((in_tenant, in_all)) = waiter.in_background {
            tenant.background.remove(in_tenant);
            self.background.remove(in_all);
        }
        registry.connections[waiter.connection].waiters.remove(waiter.in_connection);
        registry.routes[route].waiters.remove(waiter.in_route);
        if waiter.place == Place::Flow {
            tenant.limits.waiting_tokens -= waiter.tokens();
            registry.global.waiting_tokens -= waiter.tokens();
        }
        tenant.stats.record_decisions(outcome, cause, requests);
        tenant.stats.record_wait(now - waiter.arrived, waiter.request.count);
        let is_sent = outcome == Outcome::Delayed;
        if let Some(hold) = cause.map(|limit| tenant.stats.hold(key.node, limit)) {
            *(if outcome == Outcome::Refused { &mut hold.refused } else { &mut hold.delayed }) += requests;
            hold.waited += (now - waiter.arrived) * waiter.request.count;
        }
        if !is_sent {
            waiter.paid.into_iter().for_each(|charge| tenant.limits.limiter.refund(charge, now));
            keyed.settle(&waiter.request.claims, bytes, 0, &mut registry.rechecks, now);
        }
        if let Some(customer) = waiter.customer.and_then(|customer| keyed.find(customer)) {
            customer.value.remove(bytes);
        }
        for queue in queues::of_flow(registry, waiter.flow) {
            self.queues.bound(registry, queue).into_iter().for_each(|bound| bound.remove(places));
        }
        registry.nodes[key.node].queued -= requests;
        registry.flows[waiter.flow].queued -= requests;
        let sent = if is_sent { waiter.request.count } else { 0 };
        registry.routes[route].drain.iter_mut().for_each(|drain| drain.update(sent, now));
        registry.rechecks.push(Recheck::Route(route));
        waiter
    }

    /// Refuses a request that is in no backlog and heads no flow.
    pub(super) fn refuse(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        id: WaiterId,
        refusal: Refusal,
        now: Moment,
    ) {
        let waiter = self.remove(registry, keyed, id, (Outcome::Refused, Some(refusal.exceeded.limit)), now);
        let count = waiter.request.count.into();
        registry.nodes[registry.flows[waiter.flow].key.node].stats.record_refusals(count);
        registry.connections[waiter.connection].refused += count;
        registry.notify(waiter.connection, waiter.request.stream, Event::Refuse(refusal));
    }

    /// Refuses a request, wherever it waits.
    fn refuse_waiting(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        id: WaiterId,
        exceeded: Exceeded,
        now: Moment,
    ) {
        self.withdraw(registry, keyed, id, now);
        self.refuse(registry, keyed, id, Refusal { exceeded, waited: Some(now - self[id].arrived) }, now);
    }

    /// Refuses all of the route's requests for one statement, because its breaker has opened.
    pub(super) fn refuse_statement(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        (route, shape): (RouteId, Digest),
        exceeded: Exceeded,
        now: Moment,
    ) {
        let waiting = registry.routes[route].waiters.iter();
        for id in waiting.filter(|id| self[*id].request.shape == shape).collect::<Vec<_>>() {
            self.refuse_waiting(registry, keyed, id, exceeded, now);
        }
    }

    /// Refuses the connection's requests that have waited too long.
    pub(super) fn expire(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        connection: ConnectionId,
        now: Moment,
    ) {
        let max_wait = registry.route_of(connection).1.max_wait;
        while let Some(id) = registry.connections[connection].waiters.first() {
            let Waiter { arrived, position, place, flow, .. } = self[id];
            let Some(exceeded) = self.cause(registry, keyed, id).filter(|_| now - arrived >= max_wait) else {
                let at = (arrived + max_wait).max(Moment(now.0 + 1));
                return registry.rechecks.set_timer(Recheck::Expiry(connection), at);
            };
            let backlog = match place {
                Place::Slice => None,
                Place::Key(key) => keyed.find(key).map(|key| &mut key.value.backlog),
                Place::Flow => Some(&mut registry.flows[flow].backlog),
            };
            // A short stay says little about the backlog's pace.
            if let Some(backlog) = backlog.filter(|_| now - position.joined() >= max_wait / 2) {
                backlog.on_expiry(position, now);
            }
            self.refuse_waiting(registry, keyed, id, exceeded, now);
        }
    }

    /// Drops all that the connection has waiting.
    pub(super) fn abandon(
        &mut self,
        registry: &mut Registry,
        keyed: &mut KeyedLimits,
        connection: ConnectionId,
        now: Moment,
    ) {
        self.queues.unpause(registry, connection);
        while let Some(id) = registry.connections[connection].waiters.first() {
            let cause = self.cause(registry, keyed, id).map(|cause| cause.limit);
            self.withdraw(registry, keyed, id, now);
            self.remove(registry, keyed, id, (Outcome::Abandoned, cause), now);
        }
    }

    /// The limit that holds the request up.
    fn cause(&self, registry: &mut Registry, keyed: &mut KeyedLimits, id: WaiterId) -> Option<Exceeded> {
        let Waiter { place, flow, .. } = self[id];
        let route = registry.flows[flow].key;
        match place {
            Place::Slice => Some(Exceeded::new(Limit::MaxWait, Setting::Time(route.max_wait))),
            Place::Key(key) => keyed.find(key)?.value.cause,
            Place::Flow => {
                if let Some((stage, _)) = registry.flows[flow].place {
                    registry.flows[flow].cause = registry.fair_queue(route, stage).cause();
                }
                registry.flows[flow].cause
            }
        }
    }

    /// Takes a request that will not be sent out of the place where it waits.
    fn withdraw(&mut self, registry: &mut Registry, keyed: &mut KeyedLimits, id: WaiterId, now: Moment) {
        let waiter = &mut self.all[id];
        let flow = &mut registry.flows[waiter.flow];
        match waiter.place {
            Place::Slice => registry.rechecks.cancel_timer(Recheck::Slice(id)),
            Place::Key(key_id) => {
                let Some(key) = keyed.find(key_id) else { return };
                key.value.backlog.remove(waiter.position);
                waiter.leave_key(key);
                if key.value.backlog.is_empty() {
                    registry.rechecks.cancel_timer(Recheck::Key(key_id));
                }
                registry.rechecks.push(Recheck::Key(key_id));
            }
            Place::Flow if flow.head != Some(id) => flow.backlog.remove(waiter.position),
            Place::Flow => {
                flow.head = None;
                if let (Some(Stage::Global), Some(charge)) =
                    (registry.leave_fair_queue(waiter.flow), waiter.paid)
                {
                    registry.free_seat(waiter.flow, charge, now);
                }
                registry.rechecks.push(Recheck::Flow(waiter.flow));
            }
        }
    }
}
