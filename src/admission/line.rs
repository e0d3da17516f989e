//! Flows that wait for the same thing, served by start-time fair queueing.
//!
//! Each request is tagged with the virtual time at which its owner's earlier requests will have had their
//! share, and the least tag goes first. An idle owner earns no credit and owes no debt.

use std::collections::BTreeMap;

use super::FlowId;
use crate::policy::Exceeded;

/// Virtual time: cost over weight, in fixed point.
pub(super) type Tag = u128;

/// Holds its inverse too, since dividing for each request takes a tenth of a decision.
#[derive(Clone, Copy, Debug)]
pub(super) struct Weight {
    value: u64,
    inverse: u64,
}

impl Weight {
    pub fn new(value: u64) -> Self {
        Self { value, inverse: (1 << 48) / value }
    }

    pub fn get(self) -> u64 {
        self.value
    }

    /// How far a request of this cost moves its owner's virtual time on.
    pub fn stride(self, cost: u64) -> Tag {
        Tag::from(cost) * Tag::from(self.inverse)
    }
}

#[derive(Debug, Default)]
pub(super) struct Line {
    /// Each flow with its weight.
    waiting: BTreeMap<(Tag, FlowId), u64>,
    /// The sum of those weights.
    weight: u64,
    /// The tag of the last request served.
    now: Tag,
    /// What last kept the first flow from passing.
    cause: Option<Exceeded>,
}

impl Line {
    /// The tag for the next request of an owner whose earlier ones end at `finish`.
    pub fn tag(&self, finish: Tag) -> Tag {
        finish.max(self.now)
    }

    /// How much an owner has had beyond its share.
    pub fn lead(&self, finish: Tag) -> Tag {
        finish.saturating_sub(self.now)
    }

    /// Whether such an owner is owed the next turn, before all who wait.
    pub fn owes(&self, finish: Tag) -> bool {
        finish <= self.first().map_or(self.now, |(tag, _)| tag)
    }

    pub fn serve(&mut self, tag: Tag) {
        self.now = self.now.max(tag);
    }

    pub fn join(&mut self, tag: Tag, flow: FlowId, weight: Weight, cause: Exceeded) {
        self.waiting.insert((tag, flow), weight.get());
        self.weight += weight.get();
        self.cause = Some(cause);
    }

    pub fn leave(&mut self, tag: Tag, flow: FlowId) {
        self.weight -= self.waiting.remove(&(tag, flow)).unwrap_or(0);
    }

    pub fn first(&self) -> Option<(Tag, FlowId)> {
        self.waiting.keys().next().copied()
    }

    pub fn flows(&self) -> impl Iterator<Item = FlowId> {
        self.waiting.keys().map(|(_, flow)| *flow)
    }

    /// The weight of all the flows that wait, but for this one, which stands at `tag` if it is among them.
    pub fn weight_beside(&self, flow: FlowId, tag: Option<Tag>) -> u64 {
        self.weight - tag.and_then(|tag| self.waiting.get(&(tag, flow))).unwrap_or(&0)
    }

    pub fn set_cause(&mut self, cause: Exceeded) {
        self.cause = Some(cause);
    }

    /// `None` if nobody waits.
    #[inline]
    pub fn waits_for(&self) -> Option<Exceeded> {
        if self.waiting.is_empty() { None } else { self.cause }
    }
}
