//! The nodes that the proxy knows.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use super::{
    homes,
    schema::{Lag, Uuid},
    settings::{Contact, Mode, Settings},
};
use crate::moment::Moment;

/// More than any Cassandra ring has.
const MAX_NODES: usize = 4096;

/// A node that has left is forgotten after this long. So is one that is down, once the others have not listed it for
/// this long: drivers read the lists only when something changes, so silence alone says nothing.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// Contact nodes have the lowest keys, in the order of the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKey(pub(super) u64);

/// Whether a node accepts connections. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Up,
    Unknown,
    Down,
}

#[derive(Debug)]
pub(super) struct Node {
    /// Where it is dialled. For a contact node this never changes, whatever the node advertises.
    pub dial: Contact,
    pub is_contact: bool,
    /// What `dial` last resolved to and connected at.
    pub resolved: Option<SocketAddr>,
    /// What the ring calls it.
    pub advertised: Option<IpAddr>,
    pub advertised_port: Option<u16>,
    pub host_id: Option<[u8; 16]>,
    pub datacenter: Option<String>,
    /// Only a sidecar's nodes have one.
    pub home: Option<Ipv4Addr>,
    pub health: Health,
    pub left: bool,
    /// Open, or being opened.
    pub connections: u64,
    pub last_named: Moment,
    pub next_check: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeStatus {
    pub name: String,
    pub health: Health,
    pub connections: u64,
}

#[derive(Debug)]
pub struct Ring {
    pub(super) settings: Settings,
    pub(super) nodes: BTreeMap<NodeKey, Node>,
    /// The node that a sidecar serves at `listen`.
    pub(super) primary: NodeKey,
    /// Clients whose node connection is open.
    pub(super) clients: u64,
    /// When a node last listed its peers.
    pub(super) last_listed: Moment,
    /// By host id. Never more than one answer names.
    pub(super) lags: BTreeMap<Uuid, Lag>,
    next_key: u64,
}

impl Ring {
    /// `settings.listen` must be the address that was really bound.
    pub fn new(settings: Settings) -> Self {
        let contacts = settings.contacts.clone();
        let mut ring = Self {
            settings,
            nodes: BTreeMap::new(),
            primary: NodeKey(0),
            clients: 0,
            last_listed: Moment::START,
            lags: BTreeMap::new(),
            next_key: 0,
        };
        for contact in contacts {
            ring.add(contact, true, Moment::START);
        }
        ring
    }

    pub fn mode(&self) -> Mode {
        self.settings.mode
    }

    /// Whether a new client could be served.
    pub fn is_ready(&self) -> bool {
        self.nodes.values().any(|node| node.health == Health::Up)
    }

    pub fn statuses(&self) -> Vec<NodeStatus> {
        let status = |node: &Node| NodeStatus {
            name: node.dial.to_string(),
            health: node.health,
            connections: node.connections,
        };
        self.nodes.values().filter(|node| !node.left || node.connections > 0).map(status).collect()
    }

    /// The addresses beside `listen` at which clients must be accepted.
    pub fn homes(&self) -> impl Iterator<Item = SocketAddr> {
        self.nodes
            .values()
            .filter_map(|node| Some(SocketAddr::new(node.home?.into(), self.settings.listen.port())))
    }

    /// Where a sidecar serves each of the configured nodes when it starts.
    pub fn contact_addresses(&self) -> impl Iterator<Item = (&Contact, SocketAddr)> {
        let contacts = self.nodes.iter().filter(|(_, node)| node.is_contact);
        contacts.filter_map(|(key, node)| {
            Some((&node.dial, SocketAddr::new(self.local_address(*key)?, self.port())))
        })
    }

    /// Where a sidecar serves the nodes that are not known to be down, of those that it learnt of after `last`.
    pub fn live_homes_after(&self, last: Option<NodeKey>) -> Vec<(NodeKey, SocketAddr)> {
        let live =
            |(key, node): &(&NodeKey, &Node)| Some(**key) > last && !node.left && node.health != Health::Down;
        let home = |(key, _): (&NodeKey, &Node)| {
            Some((*key, SocketAddr::new(self.local_address(*key)?, self.port())))
        };
        self.nodes.iter().filter(live).filter_map(home).collect()
    }

    pub fn nodes_in_use(&self) -> Vec<NodeKey> {
        self.nodes.iter().filter(|(_, node)| node.connections > 0).map(|(key, _)| *key).collect()
    }

    pub fn forget_stale(&mut self, now: Moment) {
        let stale = |node: &Node| {
            (node.left && now - node.last_named >= FORGET_AFTER)
                || (node.health == Health::Down && self.last_listed - node.last_named >= FORGET_AFTER)
        };
        self.nodes.retain(|key, node| {
            node.is_contact || *key == self.primary || node.connections > 0 || !stale(node)
        });
    }

    /// The port that drivers are told.
    pub(super) fn port(&self) -> u16 {
        self.settings.advertise_port.unwrap_or(self.settings.listen.port())
    }

    /// The address at which a sidecar advertises a node.
    pub(super) fn local_address(&self, key: NodeKey) -> Option<IpAddr> {
        let home = self.nodes.get(&key)?.home?;
        Some(if key == self.primary { self.settings.listen.ip() } else { home.into() })
    }

    /// `None` if there is no room for another node.
    pub(super) fn add(&mut self, dial: Contact, is_contact: bool, now: Moment) -> Option<NodeKey> {
        let range = self.settings.local_range;
        let sidecar = self.mode() == Mode::Sidecar;
        // With half of the range free, a home is found within a few tries.
        let room = if sidecar { MAX_NODES.min(range.hostmask().to_bits() as usize / 2) } else { MAX_NODES };
        if self.nodes.len() >= room && !is_contact {
            let unused = |(key, node): &(&NodeKey, &Node)| {
                !node.is_contact && node.connections == 0 && **key != self.primary
            };
            let (&oldest, _) =
                self.nodes.iter().filter(unused).min_by_key(|(_, node)| (!node.left, node.last_named))?;
            self.nodes.remove(&oldest);
        }
        let taken = |home: Ipv4Addr| {
            self.settings.listen.ip() == home
                || dial.host.parse() == Ok(home)
                || self
                    .nodes
                    .values()
                    .any(|node| node.home == Some(home) || node.advertised == Some(home.into()))
        };
        let home = if sidecar {
            Some(homes::candidates(&dial.host, range).find(|home| !taken(*home))?)
        } else {
            None
        };
        let node = Node {
            resolved: dial.host.parse().ok().map(|ip| SocketAddr::new(ip, dial.port)),
            dial,
            is_contact,
            advertised: None,
            advertised_port: None,
            host_id: None,
            datacenter: None,
            home,
            health: Health::Unknown,
            left: false,
            connections: 0,
            last_named: now,
            next_check: now,
        };
        let key = NodeKey(self.next_key);
        self.next_key += 1;
        self.nodes.insert(key, node);
        Some(key)
    }
}
