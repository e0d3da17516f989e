//! Connections joining and leaving, and the tenants, nodes and routes that exist for them.

use std::{sync::Arc, task::Waker, time::Duration};

use parking_lot::Mutex;

use super::{
    Admission, ClientId, Exceeded, Identity, Limit, Mail, NodeId, RouteId, TenantId, UNKNOWN_TENANT,
    alarms::Alarm,
    breaker::Breaker,
    memory::Holder,
    node::Node,
    policy::{ByPriority, OnLimit, TenantPolicy},
    room::Room,
    route::{Drain, Route, RouteKey},
    rules::Rules,
    tenant::Tenant,
    ticket::ClientList,
};
use crate::{moment::Moment, statement::prepared::PreparedCache};

/// The tenant that newcomers share once there are `max_tenants`.
const OTHERS: &str = "(others)";

/// An unlisted tenant or a node is forgotten after this long with no connection, which leaves time for
/// its last metrics to be scraped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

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
    waker: Waker,
}

impl Client {
    pub fn post(&mut self, mail: Mail) {
        self.mail.push(mail);
        if self.mail.len() == 1 && !self.has_turn {
            self.waker.wake_by_ref();
        }
    }
}

/// A connection's place in admission, to be given back to [`Admission::leave`].
#[derive(Debug)]
pub struct Membership {
    pub(super) client: ClientId,
    pub tenant: Arc<str>,
    pub max_wait: Duration,
    pub memory: Holder,
    pub rules: Arc<Rules>,
    pub prepared: Arc<Mutex<PreparedCache>>,
}

impl Admission {
    /// Counts a new connection, whose tenant is not yet known, until [`Self::disconnect`].
    pub fn connect(&mut self) -> Result<(), Limit> {
        self.global.connections.check(1).map_err(|exceeded| self.refuse_connection(exceeded.limit))?;
        self.global.connections.used += 1;
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.global.connections.used -= 1;
    }

    /// Counts a connection that was refused before its login.
    pub fn refuse_connection(&mut self, limit: Limit) -> Limit {
        let tenant = self.tenant_named(UNKNOWN_TENANT);
        self.tenants[tenant].ledger.refuse_connection(limit);
        limit
    }

    /// Puts a connection to `node` in its tenant. `reject` overrides the tenant's `on_limit`, and `waker` is
    /// woken when the connection has [`Mail`].
    pub fn join(
        &mut self,
        identity: &Identity,
        node: &str,
        reject: bool,
        waker: Waker,
    ) -> Result<Membership, Exceeded> {
        let tenant_id = self.tenant_named(&identity.tenant_name(&self.policy));
        let tenant = &mut self.tenants[tenant_id];
        tenant
            .gate
            .connections
            .check(1)
            .inspect_err(|exceeded| tenant.ledger.refuse_connection(exceeded.limit))?;
        tenant.gate.connections.used += 1;
        tenant.clients += 1;

        let node_id = self.node_named(node);
        self.nodes[node_id].clients += 1;

        let tenant = &self.tenants[tenant_id];
        let on_limit = if reject { OnLimit::Reject } else { tenant.policy.on_limit };
        let (key, max_wait) =
            (RouteKey { tenant: tenant_id, node: node_id, on_limit }, tenant.max_wait(on_limit));
        let route = *self.route_ids.entry(key).or_insert_with(|| {
            let is_split = tenant.policy.split_by.is_some();
            let pauses_early = tenant.policy.pause_early && on_limit == OnLimit::Backpressure && !is_split;
            RouteId(self.routes.insert(Route {
                key,
                clients: 0,
                max_wait,
                flows: ByPriority::default(),
                breaker: Breaker::new(self.policy.breaker, is_split),
                drain: pauses_early.then(|| Drain::new(max_wait)),
            }))
        });
        self.routes[route].clients += 1;

        let client = Client {
            route,
            mail: Vec::new(),
            tickets: ClientList::default(),
            has_turn: false,
            paused: None,
            resumed: false,
            gone: false,
            waker,
        };
        Ok(Membership {
            client: ClientId(self.clients.insert(client)),
            tenant: Arc::clone(&tenant.name),
            max_wait,
            rules: Arc::clone(&tenant.rules),
            memory: tenant.memory.clone(),
            prepared: Arc::clone(&tenant.prepared),
        })
    }

    /// Ends a connection whose permits have all been given back.
    pub fn leave(&mut self, membership: Membership, now: Moment) {
        let mut turn = self.turn(&membership, now);
        turn.abandon();
        turn.end(&mut Vec::new());

        self.alarms.cancel(Alarm::Expiry(membership.client));
        let route_id = self.clients.remove(membership.client.0).route;
        let route = &mut self.routes[route_id];
        let key = route.key;
        route.clients -= 1;
        if route.clients == 0 {
            for flow in self.routes.remove(route_id.0).flows.0.into_iter().flatten() {
                self.flows.remove(flow.0);
            }
            self.route_ids.remove(&key);
        }
        let (tenant, node) = (&mut self.tenants[key.tenant], &mut self.nodes[key.node]);
        tenant.clients -= 1;
        node.clients -= 1;
        (tenant.last_left, node.last_left) = (now, now);
    }

    /// Forgets the unlisted tenants and the nodes that have long had no connection.
    pub fn forget_idle(&mut self, now: Moment) {
        self.tenants.retain(|id, tenant| {
            let idle = tenant.clients == 0 && now - tenant.last_left >= FORGET_AFTER;
            let forget = idle && !tenant.permanent && tenant.gate.meter.is_rested(now);
            if forget {
                self.tenant_ids.remove(&tenant.name);
                self.alarms.cancel(Alarm::Tenant(TenantId(id)));
            }
            !forget
        });
        self.nodes.retain(|id, node| {
            let forget = node.clients == 0 && now - node.last_left >= FORGET_AFTER;
            if forget {
                self.node_ids.remove(&node.name);
                self.alarms.cancel(Alarm::Node(NodeId(id)));
            }
            !forget
        });
        if self.tickets.is_empty() {
            self.tickets = slab::Slab::new();
        }
    }

    pub(super) fn node_named(&mut self, name: &str) -> NodeId {
        *self.node_ids.entry(name.into()).or_insert_with_key(|name| {
            NodeId(self.nodes.insert(Node::new(
                Arc::clone(name),
                &self.policy,
                self.is_sidecar,
                self.rng.fork(),
            )))
        })
    }

    pub(super) fn add_permanent_tenants(&mut self) {
        let listed = self.policy.tenants.iter().map(|tenant| (tenant.name.clone(), tenant.policy.clone()));
        let own = [UNKNOWN_TENANT, OTHERS].map(|name| (name.to_owned(), self.policy.defaults.clone()));
        for (name, policy) in listed.chain(own).collect::<Vec<_>>() {
            let id = self.add_tenant(&name, policy);
            self.tenants[id].permanent = true;
        }
    }

    fn tenant_named(&mut self, name: &str) -> TenantId {
        if let Some(id) = self.tenant_ids.get(name) {
            return *id;
        }
        let unlisted = self.tenants.len() - self.policy.tenants.len() - [UNKNOWN_TENANT, OTHERS].len();
        if unlisted as u64 >= self.policy.max_tenants {
            return self.tenant_named(OTHERS);
        }
        self.add_tenant(name, self.policy.defaults.clone())
    }

    fn add_tenant(&mut self, name: &str, policy: TenantPolicy) -> TenantId {
        self.serial += 1;
        let tenant = Tenant::new(
            name.into(),
            self.serial,
            policy,
            self.prepared_total.clone(),
            Arc::clone(&self.rulebook),
        );
        let name = Arc::clone(&tenant.name);
        let id = TenantId(self.tenants.insert(tenant));
        self.tenant_ids.insert(name, id);
        id
    }
}
