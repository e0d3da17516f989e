//! Mock nodes that list each other as peers.

use std::{net::SocketAddr, ops::Index};

use super::{Node, fresh_ip};

/// Nodes are numbered from 0. Each has an address of its own and all have the same port, as in a real ring.
pub struct Ring {
    nodes: Vec<Node>,
    left: Vec<u8>,
}

impl Ring {
    pub fn new(size: usize) -> Self {
        let mut ring = Self { nodes: vec![Node::start()], left: vec![] };
        for _ in 1..size {
            ring.join();
        }
        ring
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Starts one more node. Like the other changes, it shows in the tables at once and sends no event.
    pub fn join(&mut self) {
        self.nodes.push(Node::start_at(self.nodes.len() as u8, self.fresh_address()));
        self.gossip();
    }

    pub fn leave(&mut self, number: u8) {
        self[number].stop();
        self.left.push(number);
        self.gossip();
    }

    /// Restarts a node at a new address, with the same host id.
    pub fn relocate(&mut self, number: u8) {
        self[number].stop();
        self.nodes[usize::from(number)] = Node::start_at(number, self.fresh_address());
        self.gossip();
    }

    /// Copies what each node says about itself into the others' peers tables.
    pub fn gossip(&self) {
        let members: Vec<_> = self
            .nodes
            .iter()
            .map(Node::member)
            .filter(|member| !self.left.contains(&member.number))
            .collect();
        for node in &self.nodes {
            node.configure(|node| {
                node.peers = members.iter().filter(|peer| peer.number != node.me.number).cloned().collect();
            });
        }
    }

    /// Has every node tell its registered clients of a `change`, such as `UP` or `NEW_NODE`.
    pub fn announce(&self, change: &str, about: SocketAddr) {
        self.nodes.iter().for_each(|node| node.announce(change, about));
    }

    fn fresh_address(&self) -> SocketAddr {
        SocketAddr::new(fresh_ip(), self[0].address().port())
    }
}

impl Index<u8> for Ring {
    type Output = Node;

    fn index(&self, number: u8) -> &Node {
        &self.nodes[usize::from(number)]
    }
}
