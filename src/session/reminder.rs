//! Tells gocql which of a sidecar's nodes are up.
//!
//! While a sidecar restarts, gocql marks every node down. No node has changed, so no event follows, and it would use
//! only the node of its control connection for up to a minute.

use super::{Phase, Session};
use crate::protocol::{handshake::Startup, response};

/// gocql takes its name from the program's list of modules, and sends an empty one if it is not listed there.
pub(super) fn is_gocql(startup: &Startup) -> bool {
    startup.driver_name.as_ref().is_some_and(|name| name.is_empty() || name.to_lowercase().contains("gocql"))
}

impl Session {
    pub(super) fn remind_of_nodes(&mut self) {
        let Phase::Traffic(traffic) = &self.phase else { return };
        if !(self.ring_changed && self.ends.link.is_gocql && traffic.interpreter.registered) {
            return;
        }
        // Each is named once: gocql reads the ring again after an event about a node that it has filtered out.
        let nodes = self.context.ring.lock().live_homes_after(self.last_reminded);
        for (node, address) in nodes {
            self.wires.answer(&response::node_up(self.wires.version, address));
            self.last_reminded = Some(node);
        }
    }
}
