//! When admission must next be called, though no request or answer has come.

use std::{collections::BTreeSet, task::Waker};

use super::{ClientId, NodeId, TenantId};
use crate::{
    hashing::HashMap,
    moment::Moment,
    policy::{Exceeded, KeyId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Alarm {
    /// A rate has lifted.
    Tenant(TenantId),
    Pen(KeyId),
    Global,
    /// The node's window may have room.
    Node(NodeId),
    /// The client's oldest request may have waited too long.
    Expiry(ClientId),
}

/// At most one time for each alarm. An alarm that rings early does no harm.
#[derive(Debug, Default)]
pub(super) struct Alarms {
    by_time: BTreeSet<(Moment, Alarm)>,
    times: HashMap<Alarm, Moment>,
    /// Who to wake for an alarm before the time that it sleeps until.
    sleeper: Option<(Waker, Moment)>,
}

impl Alarms {
    /// Makes the alarm ring no later than `at`.
    pub fn set(&mut self, alarm: Alarm, at: Moment) {
        if self.times.get(&alarm).is_some_and(|set| *set <= at) {
            return;
        }
        self.cancel(alarm);
        self.times.insert(alarm, at);
        self.by_time.insert((at, alarm));
        if let Some((waker, _)) = self.sleeper.take_if(|(_, until)| at < *until) {
            waker.wake();
        }
    }

    /// Sets the alarm if `cause` is a limit that time lifts.
    pub fn set_for(&mut self, alarm: Alarm, cause: Exceeded, now: Moment) {
        if let Some(retry_after) = cause.retry_after {
            self.set(alarm, now + retry_after);
        }
    }

    pub fn cancel(&mut self, alarm: Alarm) {
        if let Some(at) = self.times.remove(&alarm) {
            self.by_time.remove(&(at, alarm));
        }
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Alarm> {
        let (_, alarm) = *self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.cancel(alarm);
        Some(alarm)
    }

    /// The time of the next alarm. `waker` is woken if an earlier one is set.
    pub fn sleep(&mut self, waker: &Waker) -> Option<Moment> {
        let next = self.by_time.first().map(|(at, _)| *at);
        self.sleeper = Some((waker.clone(), next.unwrap_or(Moment(u64::MAX))));
        next
    }
}
