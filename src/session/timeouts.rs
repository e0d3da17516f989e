//! How long a connection may wait for each thing.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// To open a connection to one node.
    pub connect: Duration,
    /// From accepting a client to the end of its login.
    pub handshake: Duration,
    /// For a message that has begun to arrive whole, and for a client to read any of its waiting answers.
    pub message: Duration,
    /// For a node to answer a request.
    pub answer: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            // Under the drivers' 5 s, so that a gateway can try a second node.
            connect: Duration::from_secs(2),
            handshake: Duration::from_secs(15),
            message: Duration::from_secs(30),
            // Over Cassandra's longest timeout, the 60 s of TRUNCATE.
            answer: Duration::from_secs(65),
        }
    }
}

impl Timeouts {
    /// How often deadlines are checked, and so how late one can be.
    pub(super) fn tick(&self) -> Duration {
        (self.handshake.min(self.message).min(self.answer) / 4).min(Duration::from_secs(1))
    }
}
