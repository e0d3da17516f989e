//! Which node a new client is connected to, and which nodes are checked.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use super::{
    Health, NodeKey, Ring,
    ring::Node,
    settings::{Contact, Mode},
};
use crate::moment::Moment;

/// How often a node with no connection is checked.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The address at which a client came in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrance {
    Listen,
    Home(IpAddr),
}

/// A node to dial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub key: NodeKey,
    pub dial: Contact,
    /// Where the name led last time.
    last: Option<SocketAddr>,
    /// Whether clients count on finding the same node there.
    pinned: bool,
}

impl Target {
    /// Which of the addresses that the name now has to try, in order. A name can stand for many nodes, so
    /// the last one is kept for as long as the name has it.
    pub fn choose(&self, mut resolved: Vec<SocketAddr>) -> Vec<SocketAddr> {
        resolved.sort_by_key(|address| Some(*address) != self.last);
        let still_there = resolved.first() == self.last.as_ref();
        if self.pinned && still_there {
            resolved.truncate(1);
        }
        resolved
    }
}

impl Ring {
    /// The nodes to try for a new client, in order.
    pub fn routes(&mut self, entrance: Entrance) -> Vec<Target> {
        let nodes: Vec<_> = match (self.mode(), entrance) {
            (_, Entrance::Home(home)) => {
                self.nodes.iter().filter(|(_, node)| node.home.map(IpAddr::V4) == Some(home)).collect()
            }
            (Mode::Colocated, _) => self.nodes.iter().collect(),
            (Mode::Sidecar, _) => {
                let may_change = self.may_change_primary();
                let mut nodes: Vec<_> = self
                    .nodes
                    .iter()
                    .filter(|(key, node)| **key == self.primary || (may_change && !node.left))
                    .collect();
                // The primary gets the first try even when it was down, since it may be back.
                nodes.sort_by_key(|(key, node)| (node.left, **key != self.primary, node.health));
                nodes
            }
            (Mode::Gateway, _) => {
                let mut nodes = self.gateway_nodes();
                nodes.sort_by_key(|(_, node)| (node.health == Health::Down, node.connections, node.health));
                nodes
            }
        };
        nodes.into_iter().map(|(key, node)| self.target(*key, node)).collect()
    }

    /// Counts a connection to the node from the moment that it is dialled, until [`Self::detach`].
    pub fn attach(&mut self, key: NodeKey) {
        self.nodes.entry(key).and_modify(|node| node.connections += 1);
    }

    /// Notes that a client's node connection is open. False if the client must not use it, because `listen`
    /// belongs to another node by now.
    pub fn establish(&mut self, key: NodeKey, entrance: Entrance) -> bool {
        if self.mode() == Mode::Sidecar && entrance == Entrance::Listen && key != self.primary {
            if !self.may_change_primary() {
                return false;
            }
            self.primary = key;
        }
        self.clients += 1;
        true
    }

    pub fn detach(&mut self, key: NodeKey, established: bool) {
        self.clients -= u64::from(established);
        let checked = self.mode() == Mode::Gateway;
        if let Some(node) = self.nodes.get_mut(&key) {
            node.connections = node.connections.saturating_sub(1);
            if node.connections == 0 && node.health == Health::Up && !(checked || node.is_contact) {
                node.health = Health::Unknown;
            }
        }
    }

    /// Records where a dial connected, if it did. True if that changed whether the node is down.
    pub fn on_dial(&mut self, key: NodeKey, connected: Option<SocketAddr>, now: Moment) -> bool {
        let is_sidecar = self.mode() == Mode::Sidecar;
        let Some(node) = self.nodes.get_mut(&key) else { return false };
        if is_sidecar {
            // It dials a peer only for a driver, which still knows the node and needs its address kept.
            node.last_named = now;
        }
        if connected.is_some() && node.resolved.is_some() && connected != node.resolved {
            // The name leads elsewhere, so what was advertised there has to be learnt again.
            node.advertised = None;
            node.advertised_port = None;
            node.left = false;
        }
        let was_down = node.health == Health::Down;
        node.resolved = connected.or(node.resolved);
        node.health = if connected.is_some() { Health::Up } else { Health::Down };
        node.next_check = now + CHECK_INTERVAL;
        was_down == connected.is_some()
    }

    /// In place of [`Self::on_dial`], when it could not be tried.
    pub fn postpone_check(&mut self, key: NodeKey, now: Moment) {
        self.nodes.entry(key).and_modify(|node| node.next_check = now + CHECK_INTERVAL);
    }

    /// The nodes to dial now, only to see whether they accept. None is given again until [`Self::on_dial`].
    pub fn due_checks(&mut self, now: Moment) -> Vec<Target> {
        let mut nodes = if self.mode() == Mode::Gateway { self.gateway_nodes() } else { Vec::new() };
        nodes.retain(|(_, node)| !node.is_contact);
        nodes.extend(self.nodes.iter().filter(|(_, node)| node.is_contact));
        nodes.retain(|(_, node)| {
            now >= node.next_check && (node.connections == 0 || node.health != Health::Up)
        });
        let targets: Vec<_> = nodes.into_iter().map(|(key, node)| self.target(*key, node)).collect();
        for target in &targets {
            self.nodes.entry(target.key).and_modify(|node| node.next_check = Moment(u64::MAX));
        }
        targets
    }

    fn target(&self, key: NodeKey, node: &Node) -> Target {
        let pinned = self.mode() == Mode::Sidecar && self.clients > 0 && !node.left;
        Target { key, dial: node.dial.clone(), last: node.resolved, pinned }
    }

    /// Drivers take their contact point for one fixed node.
    fn may_change_primary(&self) -> bool {
        self.clients == 0 || self.nodes.get(&self.primary).is_none_or(|node| node.left)
    }

    fn gateway_nodes(&self) -> Vec<(&NodeKey, &Node)> {
        let contacts = || self.nodes.iter().filter(|(_, node)| node.is_contact);
        let local = self
            .settings
            .local_datacenter
            .as_ref()
            .or_else(|| contacts().find_map(|(_, node)| node.datacenter.as_ref()));
        let usable = |node: &Node| match &node.datacenter {
            Some(datacenter) => Some(datacenter) == local && (node.is_contact || self.settings.discover),
            None => node.is_contact,
        };
        let nodes: Vec<_> = self.nodes.iter().filter(|(_, node)| !node.left && usable(node)).collect();
        // A contact in another datacenter is the only way to learn of the local nodes.
        if nodes.is_empty() { contacts().collect() } else { nodes }
    }
}
