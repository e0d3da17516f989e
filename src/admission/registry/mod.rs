//! The tenants, nodes, routes, flows and connections that exist. Each is made when a connection needs it, and
//! forgotten when it has long been idle. The registry decides nothing about a request.

mod connection;
mod flow;
mod limits;
mod node;
mod reserve;
mod route;
mod tenant;

use std::{mem, sync::Arc, time::Duration};

use self::reserve::Reserve;
pub use self::tenant::ClientOptions;
pub(super) use self::{
    connection::{Connection, QueueId},
    flow::{Flow, Stage},
    limits::{FlowQueue, LimitSet, Places, QueueBound},
    node::Node,
    route::{Route, RouteKey, Share},
    tenant::Tenant,
};
use super::{
    exchange::Event,
    ids::{ConnectionId, FlowId, NodeId, RouteId, ShareId, TenantId},
    rechecks::{Recheck, Rechecks},
    stats::Outcome,
};
use crate::{
    control::Profile,
    hashing::HashMap,
    limit::Charge,
    moment::Moment,
    policy::{
        Claim, Exceeded, KeyId, Limit, Limits, OnLimit, Policy, PolicyVersion, Priority, Request, Scope,
        TenantPolicy, UNKNOWN_TENANT,
    },
    queue::{Arena, Slice, VirtualTime},
    resources::memory::Pool,
    statement::prepared,
};

/// The tenant that newcomers share once there are `max_tenants`.
const OTHERS: &str = "(others)";
const OWN_TENANTS: [&str; 2] = [UNKNOWN_TENANT, OTHERS];

/// An unlisted tenant or a node is forgotten after this long with no connection, which leaves time for
/// its last metrics to be scraped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// The arenas are open to the rest of admission, which often needs an item of each at once.
#[derive(Debug)]
pub(super) struct Registry {
    pub global: LimitSet,
    pub reserve: Reserve,
    pub tenants: Arena<TenantId, Tenant>,
    pub nodes: Arena<NodeId, Node>,
    pub routes: Arena<RouteId, Route>,
    pub shares: Arena<ShareId, Share>,
    pub flows: Arena<FlowId, Flow>,
    pub connections: Arena<ConnectionId, Connection>,
    pub rechecks: Rechecks,
    pub memory: Pool,
    pub prepared: prepared::Total,
    /// The wall clock at [`Moment::START`], as the time since 1970.
    pub epoch: Duration,
    pub rng: fastrand::Rng,
    stable: Arc<PolicyVersion>,
    profile: Profile,
    tenant_ids: HashMap<Arc<str>, TenantId>,
    twin_ids: HashMap<Arc<str>, TenantId>,
    node_ids: HashMap<Arc<str>, NodeId>,
    route_ids: HashMap<RouteKey, RouteId>,
    share_ids: HashMap<(TenantId, NodeId), ShareId>,
    last_serial: u64,
    woken: Vec<ConnectionId>,
}

impl Registry {
    pub(super) fn new(stable: Arc<PolicyVersion>, profile: Profile, seed: u64) -> Self {
        Self {
            global: LimitSet::new(Scope::Global, &Limits::NONE),
            reserve: Reserve::default(),
            tenants: Arena::default(),
            nodes: Arena::default(),
            routes: Arena::default(),
            shares: Arena::default(),
            flows: Arena::default(),
            connections: Arena::default(),
            rechecks: Rechecks::default(),
            memory: Pool::new(stable.policy().max_memory),
            prepared: prepared::Total::new(stable.policy().max_memory),
            epoch: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            stable,
            profile,
            tenant_ids: HashMap::default(),
            twin_ids: HashMap::default(),
            node_ids: HashMap::default(),
            route_ids: HashMap::default(),
            share_ids: HashMap::default(),
            last_serial: 0,
            woken: Vec::new(),
        }
    }

    pub(super) fn policy(&self) -> &Policy {
        self.stable.policy()
    }

    /// How much of the fullest global budget is used, from 0 to 1.
    pub(super) fn load(&self) -> f64 {
        self.global.load().max(self.reserve.load(*self.global.limiter.bytes())).max(self.memory.load())
    }

    pub(super) fn tenant_named(&mut self, name: &str) -> TenantId {
        match self.tenant_ids.get(name) {
            Some(id) => *id,
            None if self.is_full(&self.tenant_ids) && !self.is_permanent(name) => self.tenant_named(OTHERS),
            None => self.add_tenant(name, self.stable.tenant(name).clone(), false),
        }
    }

    /// The tenant that serves a canary's connections, when its settings there differ from the stable ones.
    pub(super) fn twin_named(&mut self, name: &str, policy: &TenantPolicy) -> TenantId {
        match self.twin_ids.get(name) {
            Some(id) => *id,
            None if self.is_full(&self.twin_ids) => self.tenant_named(OTHERS),
            None => self.add_tenant(name, policy.clone(), true),
        }
    }

    /// The other tenant of the same name.
    pub(super) fn twin_of(&self, tenant: &Tenant) -> Option<TenantId> {
        if tenant.is_twin { &self.tenant_ids } else { &self.twin_ids }.get(&tenant.name).copied()
    }

    fn is_full(&self, ids: &HashMap<Arc<str>, TenantId>) -> bool {
        let unlisted = ids.len().saturating_sub(self.policy().tenants.len() + OWN_TENANTS.len());
        unlisted as u64 >= self.policy().max_tenants
    }

    fn is_permanent(&self, name: &str) -> bool {
        self.stable.lists(name) || OWN_TENANTS.contains(&name)
    }

    fn add_tenant(&mut self, name: &str, policy: TenantPolicy, is_twin: bool) -> TenantId {
        self.last_serial += 1;
        let mut tenant = Tenant::new(name.into(), self.last_serial, policy, is_twin, self.prepared.clone());
        if self.policy().in_fleet {
            tenant.limits.limiter.join_fleet();
        }
        if let Some(twin) = self.twin_of(&tenant).map(|id| &self.tenants[id])
            && twin.policy.split_by == tenant.policy.split_by
        {
            tenant.prepared = Arc::clone(&twin.prepared);
        }
        let ids = if is_twin { &mut self.twin_ids } else { &mut self.tenant_ids };
        ids.insert(Arc::clone(&tenant.name), self.tenants.next_id());
        self.tenants.insert(tenant)
    }

    pub(super) fn find_node(&mut self, name: &str) -> Option<&mut Node> {
        self.nodes.find(*self.node_ids.get(name)?)
    }

    pub(super) fn node_named(&mut self, name: &str) -> NodeId {
        *self.node_ids.entry(name.into()).or_insert_with_key(|name| {
            self.nodes.insert(Node::new(Arc::clone(name), self.stable.policy(), self.profile))
        })
    }

    pub(super) fn flow(&mut self, id: RouteId, priority: Priority) -> FlowId {
        let route = &mut self.routes[id];
        *route.flows[priority].get_or_insert_with(|| {
            let weight = self.tenants[route.key.tenant].weight(priority);
            self.flows.insert(Flow::new(route.key, id, route.share, priority, weight))
        })
    }

    pub(super) fn fair_queue(&mut self, key: RouteKey, stage: Stage) -> &mut FlowQueue {
        match stage {
            Stage::Tenant => &mut self.tenants[key.tenant].limits.waiting,
            Stage::Node => &mut self.nodes[key.node].waiting,
            Stage::Global => &mut self.global.waiting,
        }
    }

    pub(super) fn enter_fair_queue(&mut self, id: FlowId, stage: Stage, tag: VirtualTime, cause: Exceeded) {
        let flow = &mut self.flows[id];
        flow.place = Some((stage, tag));
        flow.cause = Some(cause);
        let (key, weight) = (flow.key, flow.weight_at(stage));
        self.fair_queue(key, stage).insert(tag, id, weight, cause);
    }

    /// Gives the stage at which the flow waited.
    pub(super) fn leave_fair_queue(&mut self, id: FlowId) -> Option<Stage> {
        let (stage, tag) = self.flows[id].place.take()?;
        self.fair_queue(self.flows[id].key, stage).remove(tag, id);
        if stage == Stage::Global {
            self.rechecks.cancel_timer(Recheck::Reserve(id));
        }
        Some(stage)
    }

    /// For a flow's head that has a seat in the window, and will not be sent.
    pub(super) fn free_seat(&mut self, flow: FlowId, charge: Charge, now: Moment) {
        let node = self.flows[flow].key.node;
        self.nodes[node].leave_window(charge, now);
        self.rechecks.push(Recheck::Node(node));
    }

    /// What a request or a bundle is expected to take.
    #[inline]
    pub(super) fn charge(&mut self, key: RouteKey, request: &Request) -> Charge {
        self.nodes[key.node].charge(self.tenants[key.tenant].serial, request)
    }

    /// Holds a statement that keeps failing at the route's node to one in flight there.
    #[inline]
    pub(super) fn claim_if_runaway(&self, route: RouteId, request: &mut Request) {
        let Route { key, share, .. } = self.routes[route];
        if self.shares[share].runaways.contains(request.statement) && self.policy().breaker.hold_runaways {
            let tenant = &self.tenants[key.tenant];
            let id =
                request.statement.with(tenant.serial.to_le_bytes()).with(self.nodes[key.node].name.bytes());
            request.add_claim(Claim::new(KeyId { table: KeyId::RUNAWAYS, key: id.0 }, 1, tenant.policy.mode));
        }
    }

    pub(super) fn route_of(&self, connection: ConnectionId) -> (RouteId, RouteKey) {
        let route = self.connections[connection].route;
        (route, self.routes[route].key)
    }

    pub(super) fn add_connection(&mut self, route: RouteId, in_canary: bool) -> ConnectionId {
        self.connections.insert(Connection::new(route, in_canary))
    }

    /// Counts one more connection in the tenant, and on the route that it is to take.
    pub(super) fn enter_route(&mut self, id: TenantId, node: NodeId, options: ClientOptions) -> RouteId {
        let tenant = &mut self.tenants[id];
        tenant.limits.connections.take(1);
        let on_limit = if options.reject { OnLimit::Reject } else { tenant.policy.on_limit };
        let pauses_early = tenant.policy.pause_early && tenant.policy.pauses_under(on_limit);
        let key = RouteKey { tenant: id, node, on_limit, max_wait: tenant.max_wait(options), pauses_early };
        let route = *self.route_ids.entry(key).or_insert_with(|| {
            tenant.routes += 1;
            self.nodes[node].routes += 1;
            let share =
                *self.share_ids.entry((id, node)).or_insert_with(|| self.shares.insert(Share::new(id, node)));
            self.shares[share].routes += 1;
            self.routes.insert(Route::new(key, share, self.stable.policy().enforced_breaker()))
        });
        self.routes[route].connections += 1;
        route
    }

    pub(super) fn leave_route(&mut self, route: RouteId, now: Moment) {
        self.routes[route].connections -= 1;
        self.forget_route_if_idle(route, now);
    }

    pub(super) fn record_refusals(&mut self, connection: ConnectionId, limit: Limit, count: u32) {
        let ((_, key), count) = (self.route_of(connection), u64::from(count));
        self.connections[connection].refused += count;
        let stats = &mut self.tenants[key.tenant].stats;
        stats.record_decisions(Outcome::Refused, Some(limit), count);
        stats.hold(key.node, limit).refused += count;
        self.nodes[key.node].stats.record_refusals(count);
    }

    /// Leaves a decision for the connection's next exchange.
    pub(super) fn notify(&mut self, connection: ConnectionId, stream: i16, event: Event) {
        self.connections[connection].events.push((stream, event));
        self.wake(connection);
    }

    pub(super) fn wake(&mut self, connection: ConnectionId) {
        if !mem::replace(&mut self.connections[connection].is_woken, true) {
            self.woken.push(connection);
        }
    }

    /// The connections to wake. One that has had an exchange since it was noted needs no waking.
    pub(super) fn take_woken(&mut self) -> impl Iterator<Item = ConnectionId> {
        let connections = &mut self.connections;
        self.woken.drain(..).filter(|id| connections.find(*id).is_some_and(|connection| connection.is_woken))
    }

    /// Takes on a stable policy. What exists for each tenant or node follows with the `update_` methods.
    pub(super) fn set_policy(&mut self, stable: Arc<PolicyVersion>, now: Moment) {
        self.global.update(&stable.policy().enforced_limits(), now);
        self.reserve.split_from(self.global.limiter.bytes_mut());
        self.stable = stable;
    }

    /// Limits change in place, and keep their levels. `on_trial` is the policy of a canary.
    pub(super) fn update_tenants(
        &mut self,
        on_trial: Option<&Arc<PolicyVersion>>,
        slice: &mut Slice,
        now: Moment,
    ) {
        for id in self.tenants.ids(slice) {
            let tenant = &mut self.tenants[id];
            let version = on_trial.filter(|_| tenant.is_twin).unwrap_or(&self.stable);
            tenant.update(version.tenant(&tenant.name), &self.prepared, now);
        }
    }

    /// Listed tenants and the proxy's own have metrics before their first connection.
    pub(super) fn add_permanent_tenants(&mut self, slice: &mut Slice) {
        let stable = Arc::clone(&self.stable);
        let listed = &stable.policy().tenants;
        let names = listed.get(slice.of(listed.len())).unwrap_or_default().iter().map(|tenant| &*tenant.name);
        names.chain(OWN_TENANTS).for_each(|name| _ = self.tenant_named(name));
    }

    pub(super) fn update_nodes_and_routes(&mut self, slice: &mut Slice, now: Moment) {
        let policy = self.stable.policy();
        for id in self.nodes.ids(slice) {
            self.nodes[id].update(policy, now);
            self.rechecks.push(Recheck::Node(id));
        }
        for id in self.routes.ids(slice) {
            let route = &mut self.routes[id];
            route.breakers.update(policy.enforced_breaker(), now);
            for flow in route.flows.0.into_iter().flatten() {
                let flow = &mut self.flows[flow];
                flow.weight = self.tenants[route.key.tenant].weight(flow.priority);
            }
            self.rechecks.push(Recheck::Route(id));
        }
    }

    /// Moves on the breakers that no request asks, and forgets what has long been idle.
    pub(super) fn tidy(&mut self, slice: &mut Slice, now: Moment) {
        for id in self.routes.ids(slice) {
            self.routes[id].breakers.tick(now);
            self.shares[self.routes[id].share].runaways.tick(now);
            self.forget_route_if_idle(id, now);
        }
        for id in self.tenants.ids(slice) {
            let tenant = &self.tenants[id];
            let is_unused = tenant.routes == 0 && now - tenant.last_left >= FORGET_AFTER;
            let stays = || !tenant.is_twin && self.is_permanent(&tenant.name);
            if is_unused && !stays() && tenant.limits.limiter.is_idle(now) {
                self.forget_tenant(id);
                self.rechecks.cancel_timer(Recheck::Tenant(id));
            }
        }
        for id in self.nodes.ids(slice) {
            let node = &mut self.nodes[id];
            node.breaker.tick(now);
            if node.routes == 0 && now - node.last_left >= FORGET_AFTER {
                self.node_ids.remove(&self.nodes.remove(id).name);
                self.rechecks.cancel_timer(Recheck::Node(id));
            }
        }
    }

    fn forget_tenant(&mut self, id: TenantId) {
        let tenant = self.tenants.remove(id);
        self.nodes.values_mut().for_each(|node| node.costs.forget_tenant(tenant.serial));
        if tenant.is_twin { &mut self.twin_ids } else { &mut self.tenant_ids }.remove(&tenant.name);
        // The two are reported as one, whose counters must not fall.
        if let Some(twin) = self.twin_of(&tenant) {
            self.tenants[twin].stats.absorb(&tenant.stats);
        }
    }

    fn forget_route_if_idle(&mut self, id: RouteId, now: Moment) {
        let Route { key, connections, share, flows, ref waiters, .. } = self.routes[id];
        let flows = flows.0.into_iter().flatten();
        if connections > 0 || !waiters.is_empty() || flows.clone().any(|flow| self.flows[flow].in_flight > 0)
        {
            return;
        }
        flows.for_each(|flow| drop(self.flows.remove(flow)));
        self.routes.remove(id);
        self.route_ids.remove(&key);
        self.shares[share].routes -= 1;
        if self.shares[share].routes == 0 {
            self.shares.remove(share);
            self.share_ids.remove(&(key.tenant, key.node));
        }
        let tenant = &mut self.tenants[key.tenant];
        tenant.routes -= 1;
        tenant.last_left = now;
        let node = &mut self.nodes[key.node];
        node.routes -= 1;
        node.last_left = now;
    }
}
