//! Whether the nodes agree on the schema.

use std::time::Duration;

use super::{Health, Ring};
use crate::moment::Moment;

pub type Uuid = [u8; 16];

/// A node whose schema differs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lag {
    version: Uuid,
    since: Moment,
}

impl Ring {
    /// Whether all of `peers` that are worth waiting for have the `local` version. Each is a host id and its version.
    ///
    /// A node that is down keeps its last version in the tables. The proxy does not check every node, so it also
    /// gives up on one that has kept a different version for `longest`.
    pub fn agrees_on(&mut self, local: Uuid, peers: &[(Uuid, Uuid)], longest: Duration, now: Moment) -> bool {
        let lag = |&(host, version): &(Uuid, Uuid)| {
            let earlier = self.lags.get(&host).filter(|lag| lag.version == version);
            (host, earlier.copied().unwrap_or(Lag { version, since: now }))
        };
        self.lags = peers.iter().filter(|(_, version)| *version != local).map(lag).collect();
        let is_down = |host: &Uuid| {
            let mut entries = self.nodes.values().filter(|node| node.host_id == Some(*host) && !node.left);
            entries.next().is_some_and(|node| node.health == Health::Down)
        };
        self.lags.iter().all(|(host, lag)| now - lag.since >= longest || is_down(host))
    }
}
