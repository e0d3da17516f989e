//! What a forwarded request holds, and how it ends.

use super::ids::FlowId;
use crate::{limit::Charge, moment::Moment, policy::Claims, statement::Digest};

/// A request's part of every limit that it passed. It must go back to admission, with the [`Answer`].
#[derive(Debug)]
#[must_use]
pub struct Permit {
    pub(super) shape: Digest,
    pub(super) statement: Digest,
    pub(super) bytes: u64,
    pub(super) claims: Claims,
    pub(super) charge: Charge,
    pub(super) arrived: Moment,
    pub(super) sent: Moment,
    /// How many requests the node had in flight, this one included.
    pub(super) depth: u32,
    /// Its connection may have moved to another tenant since.
    pub(super) flow: FlowId,
    /// Whether it waited for the node's window.
    pub(super) held_back: bool,
    /// Whether it was let past a full window.
    pub(super) past_window: bool,
}

impl Permit {
    pub fn sent(&self) -> Moment {
        self.sent
    }

    /// The size of its request.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether the two are for one statement, and were sent together.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.flow == other.flow
            && self.shape == other.shape
            && self.sent == other.sent
            && self.arrived == other.arrived
            && self.held_back == other.held_back
    }
}

/// How a forwarded request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub bytes: u64,
    pub signal: Signal,
}

impl Answer {
    pub const LOST: Self = Self { bytes: 0, signal: Signal::Lost };
    pub const UNSENT: Self = Self { bytes: 0, signal: Signal::Unsent };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Result,
    /// A result, with a warning that the node has stopped reading.
    Backpressure,
    /// A result, with a warning that it took many tombstones to read.
    Tombstones,
    /// The node gave a read up, as it does for too many tombstones.
    ReadFailure,
    Overloaded,
    Timeout,
    Unavailable,
    /// Any other error. It can be quick because nothing was done, so it says nothing about the node's load.
    Error,
    /// A result that the proxy was late to read, for its client's sake. Its latency says nothing about the node.
    ReadLate,
    /// The node's connection closed first, or the node has not answered in time.
    Lost,
    /// The client left before it was sent.
    Unsent,
}
