//! Copies of admission's state, for metrics and the status.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    permit::Signal,
    registry::{Node, Registry},
    stats::{Activity, Counters},
};
use crate::{
    limit::{BreakerState, Trouble},
    queue::Slice,
    statement::Digest,
};

/// How many of the tenants that give way at a node are named.
const MAX_NAMED: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct TenantReport {
    pub name: Arc<str>,
    pub connections: u64,
    pub queued: u64,
    pub queued_bytes: u64,
    /// How full its queue is, from 0 to 1.
    pub queue_load: f64,
    pub counters: Counters,
}

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub name: Arc<str>,
    pub requests: u64,
    pub in_flight: u64,
    pub queued: u64,
    /// `None` if it is turned off.
    pub window: Option<f64>,
    pub giving_way: Option<GivingWay>,
    /// The seconds of node time that it can give in a second.
    pub capacity: f64,
    /// The worst of the node's own and its tenants'.
    pub breaker: BreakerState,
    pub signals: BTreeMap<Signal, u64>,
}

/// Who waits for a node longer than they would, for the `target_p99` of which tenant.
#[derive(Clone, Debug)]
pub struct GivingWay {
    pub held_back: BTreeSet<Arc<str>>,
    pub protected: Arc<str>,
}

/// A tenant's statement that keeps failing at a node.
#[derive(Clone, Debug)]
pub struct Runaway {
    pub tenant: Arc<str>,
    pub node: Arc<str>,
    pub statement: Digest,
    pub trouble: Trouble,
    /// Whether its keyspace is a customer.
    pub hides_keyspace: bool,
}

/// How often the proxy has given up precision at one of its bounds, and how near it is to another.
#[derive(Clone, Copy, Debug)]
pub struct Overflow {
    pub unknown_statements: u64,
    pub shared_keys: u64,
    pub prepared_bytes: usize,
}

/// A tenant and its twin in a canary are reported as one.
pub(super) fn tenants(registry: &Registry, slice: &mut Slice) -> Vec<TenantReport> {
    let report = |id| {
        let tenant = &registry.tenants[id];
        let twin = registry.twin_of(tenant).map(|id| &registry.tenants[id]);
        if tenant.is_twin && twin.is_some() {
            return None;
        }
        let mut report = TenantReport { name: Arc::clone(&tenant.name), ..TenantReport::default() };
        for tenant in [tenant].into_iter().chain(twin) {
            report.connections += tenant.limits.connections.used();
            report.queued += tenant.limits.queue.requests.used();
            report.queued_bytes += tenant.limits.queue.bytes.used();
            report.queue_load = report.queue_load.max(tenant.limits.queue.load());
            report.counters.add(tenant.stats.counters());
        }
        Some(report)
    };
    registry.tenants.ids(slice).into_iter().filter_map(report).collect()
}

/// Each has only its node's own breaker.
pub(super) fn nodes(registry: &Registry, slice: &mut Slice) -> Vec<NodeReport> {
    let nodes = registry.nodes.ids(slice).into_iter().map(|id| &registry.nodes[id]);
    let reports = nodes.map(|node| NodeReport {
        name: Arc::clone(&node.name),
        requests: node.requests(),
        in_flight: node.in_flight(),
        queued: node.queued,
        window: node.controller.window(),
        giving_way: giving_way(registry, node),
        capacity: node.capacity(),
        breaker: node.breaker.state(),
        signals: node.stats.signals().clone(),
    });
    reports.collect()
}

fn giving_way(registry: &Registry, node: &Node) -> Option<GivingWay> {
    let protected = node.protected.clone().filter(|_| node.controller.gives_way())?;
    let tenants = node.waiting.flows().map(|flow| &registry.tenants[registry.flows[flow].key.tenant].name);
    let held_back: BTreeSet<_> =
        tenants.filter(|name| **name != protected).take(MAX_NAMED).cloned().collect();
    (!held_back.is_empty()).then_some(GivingWay { held_back, protected })
}

/// The routes that have a statement whose breaker is not closed, by their node's name.
pub(super) fn statement_breakers(registry: &Registry, slice: &mut Slice) -> Vec<(Arc<str>, BreakerState)> {
    let routes = registry.routes.ids(slice).into_iter().map(|id| &registry.routes[id]);
    let states = routes.map(|route| (route.key.node, route.breakers.worst_state()));
    let failing = states.filter(|(_, state)| *state != BreakerState::Closed);
    failing.map(|(node, state)| (Arc::clone(&registry.nodes[node].name), state)).collect()
}

pub(super) fn runaways(registry: &Registry, slice: &mut Slice) -> Vec<Runaway> {
    let of_share = |id| {
        let share = &registry.shares[id];
        share.runaways.iter().map(|(statement, trouble)| Runaway {
            tenant: Arc::clone(&registry.tenants[share.tenant].name),
            node: Arc::clone(&registry.nodes[share.node].name),
            statement,
            trouble,
            hides_keyspace: registry.tenants[share.tenant].policy.has_keyspaces_as_customers(),
        })
    };
    registry.shares.ids(slice).into_iter().flat_map(of_share).collect()
}

pub(super) fn take_activity(registry: &mut Registry, slice: &mut Slice, activity: &mut Activity) {
    for id in registry.tenants.ids(slice) {
        let tenant = &mut registry.tenants[id];
        tenant.stats.take_activity(&tenant.name, activity);
        if tenant.policy.has_keyspaces_as_customers() {
            activity.hides_keyspaces.insert(Arc::clone(&tenant.name));
        }
        for ((node, limit), hold) in tenant.stats.take_holds() {
            let node = registry.nodes.find(node).map(|node| Arc::clone(&node.name)).unwrap_or_default();
            activity.holds.push((Arc::clone(&tenant.name), node, limit, hold));
        }
    }
    for id in registry.nodes.ids(slice) {
        let node = &mut registry.nodes[id];
        node.stats.take_activity(&node.name, activity);
    }
}
