//! Decides when each request may go to its node. Nothing here reads a clock or a socket.
//!
//! A connection calls [`Admission::exchange`] with its answers and its new requests, and gets an [`Event`] for each
//! decision. Start there, and go on to `scheduler/`.
//!
//! Each file may use only those that are declared before it.

mod ids;

mod permit;

mod stats;

mod exchange;

mod rollout;

mod rechecks;

mod registry;

mod keyed;

mod queues;

mod waiters;

mod deadline;

mod release;

mod scheduler;

mod shadow;

mod handle;

mod leases;

mod reports;

mod lock;

mod shared;

#[cfg(test)]
mod tests;

use std::{mem, sync::Arc, time::Duration};

pub use self::{
    exchange::{Event, Exchange, ShadowDecision},
    handle::{ConnectionHandle, ConnectionPolicy},
    leases::{Outgoing, RULE_QUOTA, TENANT_QUOTA},
    permit::{Answer, Permit, Signal},
    registry::ClientOptions,
    reports::{GivingWay, NodeReport, Overflow, Runaway, TenantReport},
    rollout::{CanaryEnd, CanaryReport},
    shared::{Reloaded, SharedAdmission},
    stats::{Activity, Counters, Hold, Outcome, Use},
};
use self::{
    ids::{ConnectionId, RouteId, TenantId},
    keyed::KeyedLimits,
    rechecks::Recheck,
    registry::Registry,
    rollout::{Revision, Rollout, Tally},
    scheduler::Scheduler,
    waiters::Waiters,
};
use crate::{
    control::Profile,
    limit::{Charge, pool::Grant},
    moment::Moment,
    policy::{Exceeded, Identity, Limit, Policy, PolicyVersion, Request, TemporaryLimit, UNKNOWN_TENANT},
    queue::Slice,
};

/// The state of all limits in one proxy. Its methods do no work for every tenant: [`SharedAdmission`] has those.
#[derive(Debug)]
pub struct Admission {
    rollout: Rollout,
    registry: Registry,
    keyed: KeyedLimits,
    waiters: Waiters,
    /// Scratch space for a whole read's requests.
    charges: Vec<Charge>,
}

impl Admission {
    fn new(version: Arc<PolicyVersion>, profile: Profile, seed: u64) -> Self {
        Self {
            rollout: Rollout::new(Arc::clone(&version)),
            registry: Registry::new(version, profile, seed),
            keyed: KeyedLimits::new(),
            waiters: Waiters::new(),
            charges: Vec::new(),
        }
    }

    fn scheduler(&mut self, now: Moment) -> Scheduler<'_> {
        Scheduler::new(&mut self.registry, &mut self.keyed, &mut self.waiters, now)
    }

    // The path of a request.

    /// Hears all that has happened on a connection, and tells it all that has been decided.
    pub fn exchange(&mut self, handle: &ConnectionHandle, now: Moment, exchange: &mut Exchange) {
        let id = handle.id;
        let (route, key) = self.registry.route_of(id);
        if exchange.abandoned {
            self.abandon(id, now);
        }
        release::release(
            &mut self.registry,
            &mut self.keyed,
            &mut self.waiters,
            route,
            &exchange.released,
            now,
        );
        exchange.released.clear();
        let refused = exchange.refused.len() as u64;
        exchange.refused.drain(..).for_each(|limit| self.registry.record_refusals(id, limit, 1));
        if let merged @ 1.. = mem::take(&mut exchange.merged) {
            self.registry.tenants[key.tenant].stats.record_decisions(Outcome::Merged, None, merged);
        }
        if let Some((limit, time)) = exchange.paused.take() {
            self.registry.tenants[key.tenant].stats.record_pause(limit, time);
        }

        let mut submitted = 0;
        if !exchange.requests.is_empty() {
            // What was released goes to those that wait, before any new request can take it.
            self.scheduler(now).serve_route(route);
            exchange.events.append(&mut self.registry.connections[id].events);
            submitted = self.submit(id, route, exchange, now);
        }
        self.registry.connections[id].is_resumed = false;
        self.scheduler(now).serve_route(route);

        let connection = &mut self.registry.connections[id];
        connection.is_woken = false;
        exchange.events.append(&mut connection.events);
        exchange.queued = connection.waiters.len();
        if exchange.queued == 0 {
            // No account holds this memory, and it has grown with the longest queue that the connection ever had.
            connection.events.shrink_to_fit();
        }
        exchange.full_queue = connection.paused.map(|(_, limit)| limit);
        let tally =
            Tally { requests: u64::from(submitted) + refused, refused: mem::take(&mut connection.refused) };
        self.rollout.record(connection.in_canary, || tally);
    }

    /// Decides the whole read at once if it can, and else one request after another until a queue is full. Gives how
    /// many were decided, of those that the limits apply to.
    fn submit(&mut self, id: ConnectionId, route: RouteId, exchange: &mut Exchange, now: Moment) -> u32 {
        let Exchange { requests, events, .. } = exchange;
        let key = self.registry.routes[route].key;
        if requests.front().is_some_and(|request| request.is_overdue(key.max_wait, now)) {
            self.waiters.queues.unpause(&mut self.registry, id);
        }
        if self.registry.connections[id].paused.is_some() {
            return 0;
        }
        let mut decided = 0;
        // A connection is resumed for each free place in its queue, which is too often to look at all its requests.
        if !self.registry.connections[id].is_resumed {
            let mut scheduler = Scheduler::new(&mut self.registry, &mut self.keyed, &mut self.waiters, now);
            decided = scheduler.submit_all(id, requests, &mut self.charges, events);
        }
        if exchange.all_or_none {
            return decided;
        }
        if let Some(last) = requests.back().filter(|last| !last.is_exempt) {
            exchange.largest_bundle = self.scheduler(now).largest_bundle(route, last);
        }
        while let Some(mut request) = requests.pop_front() {
            let (stream, count) = (request.stream, request.count);
            if count > 1
                && let largest = self.scheduler(now).largest_bundle(route, &request)
                && count > largest
            {
                requests.push_front(request);
                exchange.largest_bundle = largest;
                exchange.must_unbundle = true;
                break;
            }
            if request.is_exempt {
                self.registry.tenants[key.tenant].stats.record_decisions(Outcome::Exempt, None, 1);
                events.push((stream, Event::Forward { permit: None, waited_for: None }));
                continue;
            }
            if request.is_sampled {
                let nearest = self.nearest_limit(key.tenant, &request, now);
                events.extend(nearest.map(|(left, limit)| (stream, Event::Remaining(left, limit))));
            }
            match self.scheduler(now).check(id, &mut request) {
                Ok(Some(plan)) => {
                    let tenant = &mut self.registry.tenants[key.tenant];
                    let shadow = shadow::decide(&mut self.keyed, tenant, key, &mut request, plan.demand, now);
                    events.extend(shadow.map(|decision| (stream, Event::Shadow(decision))));
                    events.push((stream, self.scheduler(now).commit(id, request, plan)));
                }
                Ok(None) => {
                    requests.push_front(request);
                    break;
                }
                Err(refusal) => {
                    self.registry.record_refusals(id, refusal.exceeded.limit, count);
                    events.push((stream, Event::Refuse(refusal)));
                }
            }
            decided += count;
        }
        decided
    }

    /// The limit that would let the fewest more of such requests pass at once, and how many that is.
    fn nearest_limit(&mut self, tenant: TenantId, request: &Request, now: Moment) -> Option<(u64, Limit)> {
        let tenant = &self.registry.tenants[tenant];
        let most = tenant.key_checks.at_once(request.enforced_claims(), now);
        let keys = request.leading_claims(most).filter_map(|claim| {
            self.keyed.open(claim.id(), claim.observed, tenant, now)?.limiter.remaining(now).min()
        });
        tenant
            .limits
            .limiter
            .remaining(now)
            .chain(self.registry.global.limiter.remaining(now))
            .chain(keys)
            .min()
    }

    /// Drops all that the connection has waiting, because its client has gone.
    fn abandon(&mut self, id: ConnectionId, now: Moment) {
        let (route, key) = self.registry.route_of(id);
        let connection = &mut self.registry.connections[id];
        if mem::replace(&mut connection.is_abandoned, true) {
            return;
        }
        let unsent = connection.events.drain(..).filter_map(|(_, event)| match event {
            Event::Forward { permit, .. } => Some((permit?, Answer::UNSENT)),
            _ => None,
        });
        let unsent: Vec<_> = unsent.collect();
        self.registry.tenants[key.tenant].limits.connections.give_back(1);
        release::release(&mut self.registry, &mut self.keyed, &mut self.waiters, route, &unsent, now);
        self.waiters.abandon(&mut self.registry, &mut self.keyed, id, now);
    }

    /// Serves the requests whose time has come.
    fn handle_timeout(&mut self, now: Moment) {
        while let Some(what) = self.registry.rechecks.pop_due_timer(now) {
            self.registry.rechecks.push(what);
            self.scheduler(now).serve();
        }
    }

    // Connections.

    /// Counts a new connection, whose tenant is not yet known, until [`Self::disconnect`].
    pub fn connect(&mut self) -> Result<(), Limit> {
        self.registry
            .global
            .connections
            .check(1)
            .map_err(|exceeded| self.refuse_connection(exceeded.limit))?;
        self.registry.global.connections.take(1);
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.registry.global.connections.give_back(1);
    }

    pub fn connections(&self) -> u64 {
        self.registry.global.connections.used()
    }

    pub fn has_max_connections(&self) -> bool {
        self.registry.global.connections.free() == 0
    }

    /// Counts a connection that was refused before its login.
    pub fn refuse_connection(&mut self, limit: Limit) -> Limit {
        let tenant = self.registry.tenant_named(UNKNOWN_TENANT);
        self.registry.tenants[tenant].stats.record_refused_connection(limit);
        limit
    }

    fn join(
        &mut self,
        matched: Matched,
        identity: Identity,
        node: &str,
        options: ClientOptions,
    ) -> Result<ConnectionHandle, Exceeded> {
        let tenant = self.tenant_of(&matched);
        let Matched { in_canary, revision, .. } = matched;
        let checked = self.registry.tenants[tenant].check_connection();
        checked.inspect_err(|_| self.rollout.record(in_canary, || Tally { requests: 1, refused: 1 }))?;
        let node = self.registry.node_named(node);
        let route = self.registry.enter_route(tenant, node, options);
        let id = self.registry.add_connection(route, in_canary);
        let policy = ConnectionPolicy::new(&self.registry, id, self.rollout.in_force(in_canary), &identity);
        Ok(ConnectionHandle { policy, id, identity, options, revision })
    }

    /// A connection in a canary shares its tenant with the others, unless the tenant's settings differ there.
    fn tenant_of(&mut self, Matched { tenant, in_canary, .. }: &Matched) -> TenantId {
        match in_canary.then(|| self.rollout.trial_of(tenant)).flatten() {
            Some(policy) => self.registry.twin_named(tenant, policy),
            None => self.registry.tenant_named(tenant),
        }
    }

    /// For a connection whose driver turns out to wait for another time than its STARTUP suggested.
    pub fn set_options(&mut self, handle: &mut ConnectionHandle, options: ClientOptions, now: Moment) {
        handle.options = options;
        self.reroute(handle, self.registry.route_of(handle.id).1.tenant, now);
    }

    /// It keeps its place even if its new tenant has too many connections. Its earlier requests end under the tenant
    /// that they were admitted to.
    fn reroute(&mut self, handle: &mut ConnectionHandle, tenant: TenantId, now: Moment) {
        let id = handle.id;
        if self.registry.connections[id].is_abandoned {
            return;
        }
        let (former, key) = self.registry.route_of(id);
        let route = self.registry.enter_route(tenant, key.node, handle.options);
        self.registry.connections[id].route = route;
        self.registry.tenants[key.tenant].limits.connections.give_back(1);
        if route != former {
            // It needs no waking, since its own task is the caller.
            self.waiters.queues.unpause(&mut self.registry, id);
            self.scheduler(now).serve_route(former);
        }
        if !self.registry.connections[id].waiters.is_empty() {
            self.registry.rechecks.set_timer(Recheck::Expiry(id), now);
        }
        self.registry.leave_route(former, now);
        let in_force = self.rollout.in_force(self.registry.connections[id].in_canary);
        handle.policy = ConnectionPolicy::new(&self.registry, id, in_force, &handle.identity);
    }

    fn leave(&mut self, handle: &ConnectionHandle, now: Moment) {
        self.exchange(handle, now, &mut Exchange { abandoned: true, ..Exchange::default() });
        self.registry.rechecks.cancel_timer(Recheck::Expiry(handle.id));
        let route = self.registry.connections.remove(handle.id).route;
        self.registry.leave_route(route, now);
    }

    // Nodes and the fleet.

    /// False while so many connections to the node have failed that another is not worth waiting for.
    pub fn may_dial(&mut self, node: &str, now: Moment) -> bool {
        self.registry.find_node(node).is_none_or(|node| node.breaker.allows(now))
    }

    pub fn on_dial(&mut self, node: &str, connected: bool, now: Moment) {
        // A node is made only to count its failures, so that one with no clients has no metrics.
        if !connected {
            self.registry.node_named(node);
        }
        self.registry.find_node(node).into_iter().for_each(|node| node.on_dial(connected, now));
    }

    /// Takes the store's answer to a report, or learns that none came.
    pub fn on_grant(&mut self, sent: &Outgoing, grant: Option<Grant>, now: Moment) {
        if let Some(lease) = leases::find(&mut self.registry, &mut self.keyed, sent.holder) {
            lease.on_grant(&sent.report, grant, now);
        }
    }

    /// Says what the wall clock shows at `now`. Proxies agree on it, and so on when to back off together.
    pub fn set_wall_clock(&mut self, since_1970: Duration, now: Moment) {
        self.registry.epoch = since_1970.saturating_sub(now - Moment::START);
    }

    // The policy.

    /// The policy of the connections that are in no canary.
    pub fn policy(&self) -> &Policy {
        self.rollout.stable().policy()
    }

    pub fn canary_report(&self, now: Moment) -> Option<CanaryReport> {
        self.rollout.canary_report(now)
    }

    pub fn temporaries(&self, now: Moment) -> Vec<TemporaryLimit> {
        self.rollout.temporaries(now)
    }

    /// Gives each rule that is in force a table, and retires the other tables.
    fn update_rules(&mut self) {
        let mut taken = Vec::new();
        self.rollout.number_rules(|rule, until| self.keyed.table_for(rule, until, &mut taken));
        self.keyed.update(&taken, &self.rollout.stable().policy().global);
    }

    /// Brings the keys that requests wait for up to date, and serves all that may now move. Other keys are brought up
    /// to date by their next request.
    fn serve_after_update(&mut self, slice: &mut Slice, now: Moment) {
        let mut waited_for = Vec::new();
        self.keyed.visit(
            slice,
            |_| true,
            |id, _, key| waited_for.extend(key.value.backlog.first().map(|first| (id, first))),
        );
        for (key, first) in waited_for {
            let tenant = &self.registry.tenants[self.registry.flows[self.waiters[first].flow].key.tenant];
            self.keyed.open(key, false, tenant, now);
            self.registry.rechecks.push(Recheck::Key(key));
        }
        self.scheduler(now).serve();
    }

    // Metrics.

    /// How much of the fullest global budget is used, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.registry.load()
    }

    pub fn overflow(&self) -> Overflow {
        Overflow {
            unknown_statements: self.registry.prepared.misses(),
            shared_keys: self.keyed.overflows(),
            prepared_bytes: self.registry.prepared.held(),
        }
    }

    // What the simulation asks, to see a wake-up that was lost.

    #[cfg(test)]
    pub fn has_news_for(&self, handle: &ConnectionHandle) -> bool {
        let connection = &self.registry.connections[handle.id];
        !connection.events.is_empty() || connection.is_resumed
    }

    #[cfg(test)]
    pub fn has_timer_due(&self, now: Moment) -> bool {
        self.registry.rechecks.next_timer().is_some_and(|due| due <= now)
    }
}

/// The tenant that a connection belongs to, under one revision of the policy.
struct Matched {
    tenant: String,
    in_canary: bool,
    revision: Revision,
}
