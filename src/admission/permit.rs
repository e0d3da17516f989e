//! What a forwarded request holds, and how it ends.

use super::ids::FlowId;
use crate::{
    limit::{Charge, split_off},
    moment::Moment,
    policy::Claims,
    statement::Digest,
};

/// A request's part of every limit that it passed. It must go back to admission, with the [`Answer`].
///
/// The requests of a [bundle](crate::policy::Request::count) share one.
/// Its bytes and its charge are then their sums.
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
    /// How many requests the node had in flight, its first one included.
    pub(super) depth: u32,
    /// Its connection may have moved to another tenant since.
    pub(super) flow: FlowId,
    /// Whether it waited for the node's window.
    pub(super) held_back: bool,
    /// Whether it was let past a full window.
    pub(super) past_window: bool,
    /// Whether its bytes are from the reserve of the global limit.
    pub(super) is_reserved: bool,
}

impl Permit {
    pub fn sent(&self) -> Moment {
        self.sent
    }

    /// How many requests share it.
    pub fn count(&self) -> u32 {
        self.charge.requests
    }

    /// Takes out a permit for some of its requests, but not for all.
    pub fn split_off(&mut self, count: u32) -> Self {
        let part = Self {
            bytes: split_off(&mut self.bytes, count, self.charge.requests),
            charge: self.charge.split_off(count),
            claims: Claims::new(),
            ..*self
        };
        self.depth += count;
        part
    }

    /// Whether the two are for one statement, were sent together, and hold nothing but what adds up.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.sent == other.sent
            && self.flow == other.flow
            && self.statement == other.statement
            && self.arrived == other.arrived
            && self.held_back == other.held_back
            && self.is_reserved == other.is_reserved
            && [self, other].iter().all(|permit| permit.claims.is_empty() && !permit.past_window)
    }

    pub(super) fn absorb(&mut self, like: &Self) {
        self.bytes += like.bytes;
        self.charge = self.charge.plus(like.charge);
    }
}

/// How the requests of a permit ended, and the bytes of all their answers.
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
