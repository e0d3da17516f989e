//! Connections joining and leaving, and the tenants, nodes and flows that exist for them.

use std::{sync::Arc, task::Waker, time::Duration};

use parking_lot::Mutex;

use super::{
    Admission, ClientId, Exceeded, FlowId, Identity, Limit, Mail, NodeId, TenantId, UNKNOWN_TENANT,
    alarms::Alarm,
    flow::{Flow, FlowKey},
    memory::Holder,
    node::Node,
    policy::{OnLimit, TenantPolicy},
    tenant::Tenant,
};
use crate::{moment::Moment, statement::prepared::PreparedCache};

/// The tenant that newcomers share once there are `max_tenants`.
const OTHERS: &str = "(others)";

/// An unlisted tenant or a node is forgotten after this long with no connection, which leaves time for
/// its last metrics to be scraped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Client {
    pub flow: FlowId,
    pub mail: Vec<Mail>,
    pub queued: usize,
    /// Whether it has its turn, in which case it needs no waking.
    pub has_turn: bool,
    pub paused: bool,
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
        sidecar: bool,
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

        let node_id = *self.node_ids.entry(node.into()).or_insert_with_key(|name| {
            NodeId(self.nodes.insert(Node::new(Arc::clone(name), self.policy.adaptive, sidecar)))
        });
        self.nodes[node_id].clients += 1;

        let on_limit = if reject { OnLimit::Reject } else { tenant.policy.on_limit };
        let key = FlowKey { tenant: tenant_id, node: node_id, on_limit };
        let flow = *self.flow_ids.entry(key).or_insert_with(|| FlowId(self.flows.insert(Flow::new(key))));
        self.flows[flow].clients += 1;

        let client = Client {
            flow,
            mail: Vec::new(),
            queued: 0,
            has_turn: false,
            paused: false,
            resumed: false,
            gone: false,
            waker,
        };
        Ok(Membership {
            client: ClientId(self.clients.insert(client)),
            tenant: Arc::clone(&tenant.name),
            max_wait: tenant.max_wait(on_limit),
            memory: tenant.memory.clone(),
            prepared: Arc::clone(&tenant.prepared),
        })
    }

    /// Ends a connection whose permits have all been given back.
    pub fn leave(&mut self, membership: Membership, now: Moment) {
        let mut turn = self.turn(&membership, now);
        turn.abandon();
        turn.end(&mut Vec::new());

        let flow_id = self.clients.remove(membership.client.0).flow;
        let flow = &mut self.flows[flow_id];
        let key = flow.key;
        flow.clients -= 1;
        if flow.clients == 0 {
            self.alarms.cancel(Alarm::Expiry(flow_id));
            self.flows.remove(flow_id.0);
            self.flow_ids.remove(&key);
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
        self.nodes.retain(|_, node| node.clients > 0 || now - node.last_left < FORGET_AFTER);
        self.node_ids.retain(|_, id| self.nodes.contains(id.0));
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
        let tenant = Tenant::new(name.into(), self.serial, policy, self.prepared_total.clone());
        let name = Arc::clone(&tenant.name);
        let id = TenantId(self.tenants.insert(tenant));
        self.tenant_ids.insert(name, id);
        id
    }
}
