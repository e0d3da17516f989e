//! What one process tells the next of the ring. Drivers that stay connected would not read it again.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Health, NodeKey, Ring, schema::Uuid, settings::Contact};
use crate::moment::Moment;

/// A later release must be able to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownNode {
    dial: Contact,
    resolved: Option<SocketAddr>,
    advertised: Option<IpAddr>,
    advertised_port: Option<u16>,
    host_id: Option<Uuid>,
    datacenter: Option<String>,
    left: bool,
    is_primary: bool,
}

impl Ring {
    /// What drivers have been told depends on this, so the next process must have the same.
    pub fn layout(&self) -> String {
        let settings = &self.settings;
        let contacts: Vec<_> = settings.contacts.iter().map(Contact::to_string).collect();
        let advertised = (settings.advertise_address, self.port());
        serde_json::json!([settings.mode, contacts, advertised, settings.local_range, settings.transparent])
            .to_string()
    }

    pub fn known_nodes(&self) -> Vec<KnownNode> {
        let nodes = self.nodes.iter().map(|(key, node)| KnownNode {
            dial: node.dial.clone(),
            resolved: node.resolved,
            advertised: node.advertised,
            advertised_port: node.advertised_port,
            host_id: node.host_id,
            datacenter: node.datacenter.clone(),
            left: node.left,
            is_primary: *key == self.primary,
        });
        nodes.collect()
    }

    /// What this process has learnt itself stands.
    pub fn inherit(&mut self, known: KnownNode, now: Moment) {
        let Some(key) = self.key_of(&known.dial).or_else(|| self.add(known.dial, false, now)) else { return };
        let Some(node) = self.nodes.get_mut(&key) else { return };
        if node.advertised.is_none() {
            node.resolved = known.resolved.or(node.resolved);
            node.advertised = known.advertised;
            node.advertised_port = known.advertised_port;
            node.host_id = known.host_id;
            node.datacenter = known.datacenter;
            node.left = known.left;
        }
        if known.is_primary {
            self.primary = key;
        }
    }

    pub fn dial_of(&self, key: NodeKey) -> Option<Contact> {
        self.nodes.get(&key).map(|node| node.dial.clone())
    }

    /// Counts a client whose node connection is open already, until [`Self::detach`].
    pub fn adopt(&mut self, dial: &Contact, now: Moment) -> Option<NodeKey> {
        let key = self.key_of(dial).or_else(|| self.add(dial.clone(), false, now))?;
        let node = self.nodes.get_mut(&key)?;
        node.connections += 1;
        node.health = Health::Up;
        self.clients += 1;
        Some(key)
    }

    fn key_of(&self, dial: &Contact) -> Option<NodeKey> {
        self.nodes.iter().find(|(_, node)| node.dial == *dial).map(|(key, _)| *key)
    }
}
