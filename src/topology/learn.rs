//! Updates the ring from what nodes say of themselves and of each other.

use std::net::{IpAddr, SocketAddr};

use super::{
    Health, NodeKey, Ring,
    ring::Node,
    settings::{Contact, Mode},
};
use crate::moment::Moment;

/// What one row or event says about a node. Drivers choose their columns, so any part can be missing.
#[derive(Clone, Debug, Default)]
pub(super) struct Sighting {
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub host_id: Option<[u8; 16]>,
    pub datacenter: Option<String>,
}

impl Node {
    fn is_at(&self, address: IpAddr, port: Option<u16>) -> bool {
        let (own_address, own_port) = match (self.advertised, self.resolved) {
            (Some(own), _) => (own, self.advertised_port),
            (None, Some(dialled)) => (dialled.ip(), Some(dialled.port())),
            (None, None) => return false,
        };
        own_address == address && own_port.zip(port).is_none_or(|(own, port)| own == port)
    }

    /// Whether it is still dialled rightly after the ring has given it another address: so it is through a
    /// name or a forwarded port.
    fn survives_a_move(&self) -> bool {
        self.is_contact && self.dial.host.parse().ok().is_none_or(|dialled| self.advertised != Some(dialled))
    }
}

impl Ring {
    /// Learns from `system.local`.
    pub(super) fn learn_local(&mut self, key: NodeKey, mut sighting: Sighting, now: Moment) {
        if !self.nodes.get(&key).is_some_and(|node| node.is_contact) {
            // It was dialled at the address that its peers gave, which stands.
            sighting.address = None;
            sighting.port = None;
        }
        self.update(key, &sighting, now);
    }

    /// Learns from a peers row or an event that `witness` sent. `None` if the node cannot be known.
    pub(super) fn learn_peer(
        &mut self,
        witness: NodeKey,
        sighting: &Sighting,
        now: Moment,
    ) -> Option<NodeKey> {
        let address = sighting.address?;
        if self.mode() == Mode::Colocated {
            return None;
        }
        // A node is never its own peer, and rows without a port could not tell it from one on its address.
        let mut others = self.nodes.iter().filter(|(key, _)| **key != witness || sighting.port.is_some());
        let same_host = |node: &Node| sighting.host_id.is_some() && node.host_id == sighting.host_id;
        let known = others.find(|(_, node)| {
            node.is_at(address, sighting.port) || (same_host(node) && node.survives_a_move())
        });
        let key = match known {
            Some((key, _)) => *key,
            None => {
                // Without `peers_v2`, a ring has one port.
                let witness = self.nodes.get(&witness)?;
                let port = sighting.port.or(witness.advertised_port).unwrap_or(witness.dial.port);
                self.add(Contact { host: address.to_string(), port }, false, now)?
            }
        };
        self.update(key, sighting, now);
        Some(key)
    }

    pub(super) fn learn_event(
        &mut self,
        witness: NodeKey,
        change: &[u8],
        about: SocketAddr,
        now: Moment,
    ) -> Option<NodeKey> {
        let sighting =
            Sighting { address: Some(about.ip()), port: Some(about.port()), ..Sighting::default() };
        let key = self.learn_peer(witness, &sighting, now)?;
        let node = self.nodes.get_mut(&key)?;
        match change {
            b"REMOVED_NODE" => (node.left, node.health) = (true, Health::Down),
            b"DOWN" => (node.health, node.next_check) = (Health::Down, now),
            // Not every node is checked, so nothing else might end its being down.
            b"UP" => {
                node.health = node.health.min(Health::Unknown);
                node.next_check = now;
            }
            _ => node.next_check = now,
        }
        Some(key)
    }

    fn update(&mut self, key: NodeKey, sighting: &Sighting, now: Moment) {
        let Some(node) = self.nodes.get_mut(&key) else { return };
        node.advertised = sighting.address.or(node.advertised);
        node.advertised_port = sighting.port.or(node.advertised_port);
        node.host_id = sighting.host_id.or(node.host_id);
        node.datacenter = sighting.datacenter.clone().or(node.datacenter.take());
        node.left = false;
        node.last_named = now;
        if let Some(port) = sighting.port.filter(|_| !node.is_contact) {
            node.dial.port = port;
        }

        // Any other entry for the same node is its old address, or was made before a contact was recognised.
        let (host_id, advertised, port, is_contact) =
            (node.host_id, node.advertised, node.advertised_port, node.is_contact);
        let mut replaces_primary = false;
        for (other_key, other) in self.nodes.iter_mut().filter(|(other, _)| **other != key) {
            let same_address = advertised.is_some_and(|address| other.is_at(address, port));
            let moved =
                host_id.is_some() && other.host_id == host_id && !same_address && !other.survives_a_move();
            if moved || (is_contact && !other.is_contact && same_address && other.advertised_port == port) {
                other.left = true;
                replaces_primary |= *other_key == self.primary;
            }
        }
        if replaces_primary {
            self.primary = key;
        }
    }
}
