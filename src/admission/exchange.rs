//! What a connection tells admission each time that it takes the lock, and what it is told.

use std::{collections::VecDeque, time::Duration};

use super::{
    permit::{Answer, Permit, Signal},
    stats::Outcome,
};
use crate::policy::{Exceeded, Limit, Refusal, Request};

/// Admission empties what it is told and fills in the rest. A connection keeps one, so that it need not allocate.
#[derive(Debug, Default)]
pub struct Exchange {
    pub(super) released: Vec<(Permit, Answer)>,
    /// New requests, in their order. Those that are left afterwards are undecided.
    pub requests: VecDeque<Request>,
    /// Whether the requests are to be left undecided, unless one decision does for all of them.
    pub all_or_none: bool,
    /// For the counters: the limits by which the connection has refused requests itself.
    pub refused: Vec<Limit>,
    /// For the counters: how many requests have had another's answer.
    pub merged: u64,
    /// For the counters: why the client was not read since the last exchange, and for how long.
    pub paused: Option<(Limit, Duration)>,
    /// Whether the client has gone, so that its waiting requests are to be dropped.
    pub abandoned: bool,

    /// What admission has decided, each with its request's stream.
    pub events: Vec<(i16, Event)>,
    /// How many of the connection's requests wait in admission.
    pub queued: usize,
    /// The full queue for which the first of `requests` waits. The connection is woken when there is room.
    pub full_queue: Option<Limit>,
    /// How many requests the connection may next put in a bundle.
    pub largest_bundle: u32,
    /// Whether the first of `requests` is too large a bundle. It is to be submitted again as single requests.
    pub must_unbundle: bool,
}

impl Exchange {
    /// Keeps a permit for the next exchange. Results that are alike are learnt from together, which is most of the work.
    #[inline]
    pub fn release(&mut self, permit: Permit, answer: Answer) {
        match self.released.last_mut() {
            Some((last, sum))
                if [sum.signal, answer.signal] == [Signal::Result; 2] && last.is_like(&permit) =>
            {
                last.absorb(&permit);
                sum.bytes += answer.bytes;
            }
            _ => self.released.push((permit, answer)),
        }
    }

    /// Whether admission has anything to hear or to tell.
    pub fn is_due(&self) -> bool {
        let has_news = !(self.released.is_empty() && self.requests.is_empty() && self.refused.is_empty());
        has_news || self.merged > 0 || self.paused.is_some() || self.abandoned || self.queued > 0
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.released.capacity() * size_of::<(Permit, Answer)>()
            + self.requests.capacity() * size_of::<Request>()
            + self.events.capacity() * size_of::<(i16, Event)>()
    }

    pub fn trim(&mut self) {
        self.released.shrink_to_fit();
        self.requests.shrink_to_fit();
        self.refused.shrink_to_fit();
        self.events.shrink_to_fit();
    }
}

#[derive(Debug)]
pub enum Event {
    /// Send it. A request that is exempt from the limits has no permit.
    Forward {
        permit: Option<Permit>,
        waited_for: Option<Limit>,
    },
    /// It waits. A later event forwards or refuses it, and the connection is woken for that.
    Queued,
    Refuse(Refusal),
    /// Before the decision on a sampled request: the limit that is nearest, and how many more it would let pass.
    Remaining(u64, Limit),
    /// Before the decision on a request that has met a limit which is only observed.
    Shadow(ShadowDecision),
}

/// What a limit that is only observed would have done: delayed the request, or refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShadowDecision {
    pub outcome: Outcome,
    pub exceeded: Exceeded,
}

impl ShadowDecision {
    pub fn explain(&self, tenant: &str) -> String {
        let Exceeded { limit, setting, .. } = self.exceeded;
        let outcome = self.outcome.name();
        format!(
            "cql-throttle: tenant \"{tenant}\" would have been {outcome} by {limit} ({setting}), which is not enforced yet"
        )
    }
}
