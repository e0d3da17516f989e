//! Whether there is room for one more request to wait, and what becomes of it if there is none.

use super::{Admission, ClientId, FlowId, Mail, RouteId, TenantId, meter::Queue};
use crate::{
    moment::Moment,
    policy::{Enforcement, Exceeded, KeyId, Limit, OnLimit, Per, Priority, Request, Scope, Setting},
};

/// One of the queues in which a waiting request counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Room {
    Route(RouteId),
    Tenant(TenantId),
    Class(Priority),
    Global,
}

#[derive(Debug)]
pub(super) enum NoRoom {
    Refuse(Exceeded),
    /// The client has been put among those that wait for room.
    Pause(Limit),
}

impl Admission {
    /// A route has a queue only with `pause_early`.
    pub(super) fn queue(&mut self, room: Room) -> Option<&mut Queue> {
        Some(match room {
            Room::Route(route) => &mut self.routes[route].drain.as_mut()?.queue,
            Room::Tenant(tenant) => &mut self.tenants[tenant].gate.queue,
            Room::Class(priority) => &mut self.classes[priority],
            Room::Global => &mut self.global.queue,
        })
    }

    /// Tells the next paused client to go on, if there is room for it.
    pub(super) fn resume(&mut self, room: Room) {
        if let Some(client) = self.queue(room).and_then(Queue::resume) {
            let client = &mut self.clients[client];
            (client.paused, client.resumed) = (None, true);
            client.post(Mail::Resume);
        }
    }

    /// Takes a client out of those that wait for room. False if it was not among them.
    pub(super) fn unpause(&mut self, client: ClientId) -> bool {
        let queue = self.clients[client].paused.take().and_then(|room| self.queue(room));
        queue.map(|queue| queue.paused.retain(|(other, _)| *other != client)).is_some()
    }

    /// `pen` is the first whose limit the request has met, if any.
    pub(super) fn find_room(
        &mut self,
        client: ClientId,
        flow: FlowId,
        demand: &Request,
        pen: Option<KeyId>,
        now: Moment,
    ) -> Result<(), NoRoom> {
        let (key, route, priority) =
            (self.flows[flow].key, self.flows[flow].route, self.flows[flow].priority);
        let policy = &self.tenants[key.tenant].policy;
        let on_limit = pen.map_or(key.on_limit, |pen| self.on_limit_in(pen, route));
        // Customers share the socket, so it is never paused for one of them.
        let pauses = on_limit == OnLimit::Backpressure && policy.split_by.is_none();
        // The request may have been read under an earlier policy.
        let has_customers = policy.split_by.is_some() && policy.mode == Enforcement::Enforce;
        if let Some(customer) = demand.customer().filter(|_| has_customers) {
            self.check_pen_queue(
                customer,
                Scope::Each,
                policy.each.max_queue,
                Some(key.tenant),
                demand.bytes,
            )?;
        }
        if let Some((pen, rule)) = pen.and_then(|pen| Some((pen, self.tables.rule(pen)?))) {
            // Nor is it for one hot key, unless the tenant would rather be paused than refused.
            let shares = rule.per == Per::Partition && self.routes[route].drain.is_none();
            self.check_pen_queue(
                pen,
                rule.id.scope(),
                rule.limits.max_queue,
                shares.then_some(key.tenant),
                demand.bytes,
            )?;
        }
        self.routes[route].drain.iter_mut().for_each(|drain| drain.update(0, now));
        let goes_first = self.clients[client].resumed || priority == Priority::Critical;
        for room in self.rooms(flow) {
            if priority == Priority::Critical {
                self.evict(room, demand.bytes, now);
            }
            let Some(queue) = self.queue(room) else { continue };
            let limit = match queue.check(demand.bytes) {
                Err(exceeded) if !pauses => return Err(NoRoom::Refuse(exceeded)),
                Err(exceeded) => exceeded.limit,
                Ok(()) if pauses && !goes_first && !queue.paused.is_empty() => queue.requests.limit,
                Ok(()) => continue,
            };
            queue.paused.push_back((client, demand.bytes));
            self.clients[client].paused = Some(room);
            return Err(NoRoom::Pause(limit));
        }
        Ok(())
    }

    /// A key that `shares` a tenant's queue may hold no more of it than is left free, so the others have room.
    fn check_pen_queue(
        &mut self,
        pen: KeyId,
        scope: Scope,
        max_queue: Option<u64>,
        shares: Option<TenantId>,
        bytes: u64,
    ) -> Result<(), NoRoom> {
        let (count, size) = self.tables.pen(pen).map_or((0, 0), |pen| (pen.queued, pen.queued_bytes));
        let queue = shares.map(|tenant| &self.tenants[tenant].gate.queue).filter(|_| count > 0);
        let exceeded = if count >= max_queue.unwrap_or(u64::MAX)
            || queue.is_some_and(|queue| count >= queue.requests.free())
        {
            Exceeded::new(Limit::Queue(scope), Setting::Count(count))
        } else if queue.is_some_and(|queue| size + bytes > queue.bytes.free()) {
            Exceeded::new(Limit::QueueBytes(scope), Setting::Bytes(size))
        } else {
            return Ok(());
        };
        Err(NoRoom::Refuse(exceeded))
    }

    /// Refuses the newest background requests of a full queue, until there is room or none is left.
    fn evict(&mut self, room: Room, bytes: u64, now: Moment) {
        while self.queue(room).is_some_and(|queue| queue.check(bytes).is_err()) {
            let (newest, cause) = match room {
                Room::Tenant(tenant) => (
                    self.tenants[tenant].spares.last,
                    "a critical request needed its place in the tenant's queue",
                ),
                Room::Global => (self.spares.last, "a critical request needed its place in the global queue"),
                Room::Route(_) | Room::Class(_) => return,
            };
            let Some(newest) = newest else { return };
            self.turn_away(newest, Exceeded::new(Limit::Evicted, Setting::Words(cause)), now);
        }
    }
}
