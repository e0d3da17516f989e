//! The tenants and nodes that exist: made when a connection needs them, and forgotten when long idle.

use std::{sync::Arc, time::Duration};

use super::{Admission, NodeId, RouteId, TenantId, alarms::Alarm, fleet::Lease, node::Node, tenant::Tenant};
use crate::{
    moment::Moment,
    policy::{Identity, TenantPolicy, UNKNOWN_TENANT},
};

/// The tenant that newcomers share once there are `max_tenants`.
const OTHERS: &str = "(others)";
const OWN_TENANTS: [&str; 2] = [UNKNOWN_TENANT, OTHERS];

/// An unlisted tenant or a node is forgotten after this long with no connection, which leaves time for
/// its last metrics to be scraped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

impl Admission {
    /// Forgets the unlisted tenants and the nodes that have long had no connection.
    pub fn forget_idle(&mut self, now: Moment) {
        let unused = self.routes.iter().filter(|(_, route)| route.clients == 0).map(|(id, _)| RouteId(id));
        for route in unused.collect::<Vec<_>>() {
            self.forget_route_if_idle(route, now);
        }
        let idle = self.tenants.iter().filter(|(_, tenant)| {
            let idle = tenant.routes == 0 && now - tenant.last_left >= FORGET_AFTER;
            idle && !tenant.permanent && tenant.gate.meter.is_rested(now)
        });
        for id in idle.map(|(id, _)| id).collect::<Vec<_>>() {
            let Tenant { name, serial, is_twin, counters, .. } = self.tenants.remove(id);
            self.nodes.iter_mut().for_each(|(_, node)| node.costs.forget_tenant(serial));
            self.alarms.cancel(Alarm::Tenant(TenantId(id)));
            self.tenant_ids[usize::from(is_twin)].remove(&name);
            // The two are reported as one, whose counters must not fall.
            if let Some(other) = self.tenant_ids[usize::from(!is_twin)].get(&name) {
                self.tenants[*other].counters.add(&counters);
            }
        }
        self.nodes.retain(|id, node| {
            let forget = node.routes == 0 && now - node.last_left >= FORGET_AFTER;
            if forget {
                self.node_ids.remove(&node.name);
                self.alarms.cancel(Alarm::Node(NodeId(id)));
            }
            !forget
        });
        self.tables.forget_retired();
        if self.tickets.is_empty() {
            self.tickets = slab::Slab::new();
        }
    }

    pub(super) fn node_named(&mut self, name: &str) -> NodeId {
        *self.node_ids.entry(name.into()).or_insert_with_key(|name| {
            let node = Node::new(Arc::clone(name), &self.edition.policy, self.profile, self.rng.fork());
            NodeId(self.nodes.insert(node))
        })
    }

    /// Gives every tenant the settings that are now in force for it, and makes the listed ones.
    pub(super) fn update_tenants(&mut self, now: Moment) {
        for (_, tenant) in &mut self.tenants {
            let edition = self
                .canary
                .as_ref()
                .filter(|_| tenant.is_twin)
                .map_or(&self.edition, |canary| &canary.edition);
            tenant.update(edition.tenant(&tenant.name), &self.prepared_total, now);
            tenant.permanent = false;
        }
        let listed = self.edition.policy.tenants.iter().map(|tenant| tenant.name.clone());
        for name in listed.chain(OWN_TENANTS.map(Into::into)).collect::<Vec<_>>() {
            let known = self.tenant_ids[0].get(&*name).copied();
            let id =
                known.unwrap_or_else(|| self.add_tenant(&name, self.edition.tenant(&name).clone(), false));
            self.tenants[id].permanent = true;
        }
    }

    /// A connection in a canary shares its tenant with the others, unless the tenant's settings differ there.
    pub(super) fn tenant_of(&mut self, identity: &Identity, in_canary: bool) -> TenantId {
        let Some(canary) = self.canary.as_ref().filter(|_| in_canary) else {
            return self.tenant_named(&identity.tenant_name(&self.edition.policy));
        };
        let name = identity.tenant_name(&canary.edition.policy);
        let policy = canary.edition.tenant(&name);
        match self.tenant_ids[1].get(&*name) {
            _ if policy == self.edition.tenant(&name) => self.tenant_named(&name),
            Some(twin) => *twin,
            None if self.is_full(true) => self.tenant_named(OTHERS),
            None => self.add_tenant(&name, policy.clone(), true),
        }
    }

    pub(super) fn tenant_named(&mut self, name: &str) -> TenantId {
        match self.tenant_ids[0].get(name) {
            Some(id) => *id,
            None if self.is_full(false) => self.tenant_named(OTHERS),
            None => self.add_tenant(name, self.edition.policy.defaults.clone(), false),
        }
    }

    fn is_full(&self, of_twins: bool) -> bool {
        let policy = &self.edition.policy;
        let unlisted = self.tenant_ids[usize::from(of_twins)]
            .len()
            .saturating_sub(policy.tenants.len() + OWN_TENANTS.len());
        unlisted as u64 >= policy.max_tenants
    }

    fn add_tenant(&mut self, name: &str, policy: TenantPolicy, is_twin: bool) -> TenantId {
        self.serial += 1;
        let mut tenant = Tenant::new(name.into(), self.serial, policy, self.prepared_total.clone());
        tenant.is_twin = is_twin;
        if self.edition.policy.in_fleet {
            tenant.gate.meter.lease.get_or_insert_with(|| Lease::new(None).into());
        }
        let other = self.tenant_ids[usize::from(!is_twin)].get(name).map(|id| &self.tenants[*id]);
        if let Some(other) = other.filter(|other| other.policy.split_by == tenant.policy.split_by) {
            tenant.prepared = Arc::clone(&other.prepared);
        }
        let name = Arc::clone(&tenant.name);
        let id = TenantId(self.tenants.insert(tenant));
        self.tenant_ids[usize::from(is_twin)].insert(name, id);
        id
    }
}
