//! The reads of all connections that are to share an answer, which the field calls request coalescing.
//!
//! A *group* is one read that will be sent, its *leader*, and the same reads that have come while it waits, its
//! *followers*. A group closes when its leader is sent, so a follower sees every write that was acknowledged before
//! it came. The next group's leader waits for the answer, and so a hot key has about one read in flight.

use std::{collections::hash_map::Entry, mem, sync::Arc, task::Waker, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    hashing::HashMap,
    policy::{KeyId, Priority},
};

/// Reads with equal keys get the same answer, and meet the same limits on their way to it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
    pub node: Arc<str>,
    pub role: Arc<str>,
    pub tenant: Arc<str>,
    pub max_wait: Duration,
    pub priority: Option<Priority>,
    pub claims: Vec<KeyId>,
    pub question: Vec<u8>,
}

/// What a waiting read is told.
#[derive(Clone, Debug)]
pub(super) enum Notice {
    /// To a leader: the group before it has ended.
    Go,
    /// The leader's answer, uncompressed.
    Answer(Bytes),
    /// The leader will bring no answer, so join another group.
    Regroup,
    /// The leader was refused or its answer is too large to share, as would be the next one's. So go alone.
    Disband,
}

/// One connection's notices, by stream.
#[derive(Debug)]
pub(super) struct Inbox {
    notices: Mutex<Vec<(i16, Notice)>>,
    waker: Waker,
}

impl Inbox {
    pub(super) fn new(waker: Waker) -> Self {
        Self { notices: Mutex::default(), waker }
    }

    pub(super) fn take(&self) -> Vec<(i16, Notice)> {
        mem::take(&mut self.notices.lock())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub inbox: Arc<Inbox>,
    pub stream: i16,
}

impl Member {
    pub(super) fn tell(&self, notice: Notice) {
        let mut notices = self.inbox.notices.lock();
        notices.push((self.stream, notice));
        let is_first = notices.len() == 1;
        drop(notices);
        if is_first {
            self.inbox.waker.wake_by_ref();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Joined {
    Follower,
    /// With whether an earlier group is in flight.
    Leader {
        is_behind: bool,
    },
}

#[derive(Debug, Default)]
struct State {
    in_flight: usize,
    /// The leader of the group that is open, and its followers.
    open: Option<(Member, Vec<Member>)>,
}

/// Each entry belongs to a request that a connection holds, so the bound on memory bounds it too.
#[derive(Debug, Default)]
pub(super) struct Groups(Mutex<HashMap<Arc<GroupKey>, State>>);

impl Groups {
    pub(super) fn join(&self, key: &Arc<GroupKey>, member: Member) -> Joined {
        let mut groups = self.0.lock();
        let state = groups.entry(Arc::clone(key)).or_default();
        if let Some((_, followers)) = &mut state.open {
            followers.push(member);
            return Joined::Follower;
        }
        state.open = Some((member, Vec::new()));
        Joined::Leader { is_behind: state.in_flight > 0 }
    }

    /// Closes the open group, whose leader is about to be sent or never will be. Gives its followers.
    pub(super) fn close(&self, key: &Arc<GroupKey>, is_sent: bool) -> Vec<Member> {
        self.change(key, |state| {
            state.in_flight += usize::from(is_sent);
            state.open.take().map(|(_, followers)| followers).unwrap_or_default()
        })
    }

    /// A leader that was sent is no longer waited for.
    pub(super) fn end(&self, key: &Arc<GroupKey>) {
        let next = self.change(key, |state| {
            state.in_flight -= 1;
            state.open.as_ref().map(|(leader, _)| leader.clone())
        });
        next.into_iter().for_each(|leader| leader.tell(Notice::Go));
    }

    fn change<T: Default>(&self, key: &Arc<GroupKey>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut groups = self.0.lock();
        let Entry::Occupied(mut entry) = groups.entry(Arc::clone(key)) else { return T::default() };
        let outcome = change(entry.get_mut());
        if entry.get().in_flight == 0 && entry.get().open.is_none() {
            entry.remove();
        }
        outcome
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
