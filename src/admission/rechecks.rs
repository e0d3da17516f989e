//! The scheduler's list of places to look at again: at once, or when a timer fires.

use super::ids::{ConnectionId, FlowId, NodeId, RouteId, TenantId, WaiterId};
use crate::{
    moment::Moment,
    policy::{Exceeded, KeyId},
    queue::Timers,
};

/// A place where waiting requests may be able to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Recheck {
    Tenant(TenantId),
    Key(KeyId),
    /// The next slice of the request's keys may be checked.
    Slice(WaiterId),
    Global,
    /// The flow's head waits for the global limits, and may fit in their reserve by now.
    Reserve(FlowId),
    Node(NodeId),
    /// The connection's oldest request may have waited too long.
    Expiry(ConnectionId),
    /// The flow has lost its head.
    Flow(FlowId),
    Route(RouteId),
}

/// A list rather than direct calls, so that one request that leaves never sets off an unbounded recursion.
#[derive(Debug, Default)]
pub(super) struct Rechecks {
    ready: Vec<Recheck>,
    timers: Timers<Recheck>,
}

impl Rechecks {
    pub(super) fn push(&mut self, what: Recheck) {
        if self.ready.last() != Some(&what) {
            self.ready.push(what);
        }
    }

    pub(super) fn pop(&mut self) -> Option<Recheck> {
        self.ready.pop()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub(super) fn set_timer(&mut self, what: Recheck, at: Moment) {
        self.timers.set(what, at);
    }

    /// Sets a timer if `cause` is a limit that time lifts. Any other is lifted by an answer.
    pub(super) fn set_timer_for(&mut self, what: Recheck, cause: Exceeded, now: Moment) {
        if let Some(retry_after) = cause.retry_after {
            self.timers.set(what, now + retry_after);
        }
    }

    pub(super) fn cancel_timer(&mut self, what: Recheck) {
        self.timers.cancel(what);
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.timers.next()
    }

    pub(super) fn pop_due_timer(&mut self, now: Moment) -> Option<Recheck> {
        self.timers.pop_due(now)
    }
}
