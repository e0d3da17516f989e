//! Connections joining, moving to another tenant when the policy changes, and leaving.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Acquire},
    },
    task::Waker,
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    Admission, ClientId, Mail, NodeId, Outcome, RouteId, ShareId, SharedGcra, TenantId,
    alarms::Alarm,
    room::Room,
    route::{Route, RouteKey, Share},
    ticket::ClientList,
};
use crate::{
    moment::Moment,
    policy::{Enforcement, Exceeded, Identity, Limit, OnLimit, Rules, Scope, UNKNOWN_TENANT},
    resources::memory::Holder,
    statement::prepared::PreparedCache,
};

#[derive(Debug)]
pub(super) struct Client {
    pub route: RouteId,
    pub mail: Vec<Mail>,
    pub tickets: ClientList,
    /// Whether it has its turn, in which case it needs no waking.
    pub has_turn: bool,
    /// The full queue for which it is not read.
    pub paused: Option<Room>,
    /// Whether it was paused, and now goes before those that still are.
    pub resumed: bool,
    /// Whether its client has left, while the node still has its requests.
    pub gone: bool,
    pub in_canary: bool,
    pub waker: Waker,
}

impl Client {
    pub fn post(&mut self, mail: Mail) {
        self.mail.push(mail);
        if self.mail.len() == 1 && !self.has_turn {
            self.waker.wake_by_ref();
        }
    }
}

/// What a connection's STARTUP says about how its requests may wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientOptions {
    /// Whether it asks for `reject`, in place of its tenant's `on_limit`.
    pub reject: bool,
    /// What its driver's own timeout leaves time for.
    pub max_wait: Duration,
}

impl ClientOptions {
    /// Half of the shortest timeout of any driver, the Java driver's.
    pub const SHORTEST_WAIT: Duration = Duration::from_secs(1);
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { reject: false, max_wait: Self::SHORTEST_WAIT }
    }
}

/// A connection's place in admission, to be given back to [`Admission::leave`].
#[derive(Debug)]
pub struct ConnectionHandle {
    pub(super) client: ClientId,
    pub terms: ConnectionPolicy,
    identity: Identity,
    options: ClientOptions,
    revision: u64,
    latest: Arc<AtomicU64>,
}

impl ConnectionHandle {
    /// Whether it must go to [`Admission::rejoin`] before it reads another request.
    pub fn is_stale(&self) -> bool {
        self.latest.load(Acquire) != self.revision
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.identity.held() + self.terms.rules.held()
    }
}

/// What a connection needs of the policy between its turns.
#[derive(Debug)]
pub struct ConnectionPolicy {
    pub tenant: Arc<str>,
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

impl Admission {
    /// Counts a new connection, whose tenant is not yet known, until [`Self::disconnect`].
    pub fn connect(&mut self) -> Result<(), Limit> {
        self.global.connections.check(1).map_err(|exceeded| self.refuse_connection(exceeded.limit))?;
        self.global.connections.used += 1;
        Ok(())
    }

    pub fn has_max_connections(&self) -> bool {
        self.global.connections.free() == 0
    }

    pub fn disconnect(&mut self) {
        self.global.connections.used -= 1;
    }

    pub fn connections(&self) -> u64 {
        self.global.connections.used
    }

    /// Counts a connection that was refused before its login.
    pub fn refuse_connection(&mut self, limit: Limit) -> Limit {
        let tenant = self.tenant_named(UNKNOWN_TENANT);
        self.tenants[tenant].counters.refuse_connection(limit);
        limit
    }

    /// Puts a connection to `node` in its tenant. `waker` is woken when the connection has [`Mail`] or has
    /// become stale.
    pub fn join(
        &mut self,
        identity: Identity,
        node: &str,
        options: ClientOptions,
        waker: Waker,
    ) -> Result<ConnectionHandle, Exceeded> {
        let in_canary = self.canary.as_mut().is_some_and(|canary| canary.takes_next());
        let id = self.tenant_of(&identity, in_canary);
        let tenant = &mut self.tenants[id];
        let connections = &mut tenant.gate.connections;
        if let Err(exceeded) = connections.check(1) {
            tenant.counters.refuse_connection(exceeded.limit);
            self.tallies[usize::from(in_canary)].count_refusals(1);
            return Err(exceeded);
        }
        if tenant.policy.mode == Enforcement::Observe
            && tenant.policy.limits.max_connections.is_some_and(|max| connections.used >= max)
        {
            tenant.counters.observe(Outcome::Refused, Limit::Connections(Scope::Tenant));
        }
        let node = self.node_named(node);
        let client = Client {
            route: self.enter_route(id, node, options),
            mail: Vec::new(),
            tickets: ClientList::default(),
            has_turn: false,
            paused: None,
            resumed: false,
            gone: false,
            in_canary,
            waker,
        };
        let client = ClientId(self.clients.insert(client));
        let (terms, latest) = (self.terms(client, &identity), Arc::clone(&self.published));
        Ok(ConnectionHandle { client, terms, identity, options, revision: self.revision, latest })
    }

    /// Matches a connection against the policy that is now in force. It keeps its place even if its new tenant
    /// has too many. Its earlier requests end under the tenant that they were admitted to.
    pub fn rejoin(&mut self, membership: &mut ConnectionHandle, now: Moment) {
        let Client { in_canary, gone, .. } = self.clients[membership.client];
        membership.revision = self.revision;
        if !gone {
            let tenant = self.tenant_of(&membership.identity, in_canary);
            self.reroute(membership, tenant, now);
        }
    }

    /// Takes note that a connection's driver can wait for another time than its STARTUP suggested.
    pub fn set_driver_wait(&mut self, membership: &mut ConnectionHandle, max_wait: Duration, now: Moment) {
        let Client { route, gone, .. } = self.clients[membership.client];
        if mem::replace(&mut membership.options.max_wait, max_wait) != max_wait && !gone {
            self.reroute(membership, self.routes[route].key.tenant, now);
        }
    }

    fn reroute(&mut self, membership: &mut ConnectionHandle, tenant: TenantId, now: Moment) {
        let id = membership.client;
        let former = self.clients[id].route;
        let key = self.routes[former].key;
        self.clients[id].route = self.enter_route(tenant, key.node, membership.options);
        self.tenants[key.tenant].gate.connections.used -= 1;
        if self.clients[id].route != former {
            if self.unpause(id) {
                self.clients[id].post(Mail::Resume);
            }
            self.dispatch(former, now);
        }
        if self.clients[id].tickets.first.is_some() {
            self.alarms.set(Alarm::Expiry(id), now);
        }
        self.leave_route(former, now);
        membership.terms = self.terms(id, &membership.identity);
    }

    /// Ends a connection whose permits have all been given back.
    pub fn leave(&mut self, membership: ConnectionHandle, now: Moment) {
        let mut turn = self.turn(&membership, now);
        turn.abandon();
        turn.end(&mut Vec::new());

        self.alarms.cancel(Alarm::Expiry(membership.client));
        let route = self.clients.remove(membership.client.0).route;
        self.leave_route(route, now);
    }

    fn terms(&mut self, client: ClientId, identity: &Identity) -> ConnectionPolicy {
        let Client { route, in_canary, .. } = self.clients[client];
        let (route, policy) = (&self.routes[route], &self.edition.policy);
        let tenant = &self.tenants[route.key.tenant];
        let edition =
            self.canary.as_ref().filter(|_| in_canary).map_or(&self.edition, |canary| &canary.edition);
        ConnectionPolicy {
            tenant: Arc::clone(&tenant.name),
            max_wait: route.key.max_wait,
            follows_driver: tenant.policy.max_wait.is_none() && !tenant.policy.pause_early,
            max_request_size: usize::try_from(policy.max_request_size)
                .unwrap_or(usize::MAX)
                .min(self.memory.max() / 4),
            warn_every: edition.policy.warn_every,
            rules: Rules::new(
                Arc::clone(&edition.book),
                &tenant.name,
                tenant.serial,
                &tenant.policy,
                identity.address,
            ),
            memory: tenant.memory.clone(),
            allowance: Arc::clone(&tenant.allowance),
            prepared: Arc::clone(&tenant.prepared),
        }
    }

    fn enter_route(&mut self, id: TenantId, node: NodeId, options: ClientOptions) -> RouteId {
        let tenant = &mut self.tenants[id];
        tenant.gate.connections.used += 1;
        let on_limit = if options.reject { OnLimit::Reject } else { tenant.policy.on_limit };
        let is_split = tenant.policy.split_by.is_some();
        let pauses_early = tenant.policy.pause_early && on_limit == OnLimit::Backpressure && !is_split;
        let key = RouteKey { tenant: id, node, on_limit, max_wait: tenant.max_wait(options), pauses_early };
        let route = *self.route_ids.entry(key).or_insert_with(|| {
            tenant.routes += 1;
            self.nodes[node].routes += 1;
            let share = *self
                .share_ids
                .entry((id, node))
                .or_insert_with(|| ShareId(self.shares.insert(Share::default())));
            self.shares[share].routes += 1;
            RouteId(self.routes.insert(Route::new(key, share, self.edition.policy.enforced_breaker())))
        });
        self.routes[route].clients += 1;
        route
    }

    fn leave_route(&mut self, route: RouteId, now: Moment) {
        self.routes[route].clients -= 1;
        self.forget_route_if_idle(route, now);
    }

    pub(super) fn forget_route_if_idle(&mut self, id: RouteId, now: Moment) {
        let Route { key, clients, share, flows, .. } = self.routes[id];
        let has_waiting = self.routes[id].tickets.first.is_some();
        let flows = flows.0.into_iter().flatten();
        if clients > 0 || has_waiting || flows.clone().any(|flow| self.flows[flow].in_flight > 0) {
            return;
        }
        flows.for_each(|flow| drop(self.flows.remove(flow.0)));
        self.routes.remove(id.0);
        self.route_ids.remove(&key);
        self.shares[share].routes -= 1;
        if self.shares[share].routes == 0 {
            self.shares.remove(share.0);
            self.share_ids.remove(&(key.tenant, key.node));
        }
        let (tenant, node) = (&mut self.tenants[key.tenant], &mut self.nodes[key.node]);
        tenant.routes -= 1;
        node.routes -= 1;
        (tenant.last_left, node.last_left) = (now, now);
    }
}
