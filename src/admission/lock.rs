//! The lock around admission. Whoever holds it may decide others' requests, and wakes them once it is free again.

use std::{
    ops::{Deref, DerefMut},
    task::Waker,
};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Admission, ids::ConnectionId};
use crate::{hashing::HashMap, moment::Moment};

#[derive(Debug)]
struct State {
    admission: Admission,
    wakers: HashMap<ConnectionId, Waker>,
    /// The task that handles timeouts, and when it would next run by itself.
    timer: Option<(Waker, Option<Moment>)>,
}

#[derive(Debug)]
pub(super) struct Lock(Mutex<State>);

impl Lock {
    pub(super) fn new(admission: Admission) -> Self {
        Self(Mutex::new(State { admission, wakers: HashMap::default(), timer: None }))
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        Locked { state: self.0.lock(), to_wake: WakeOnDrop::default() }
    }
}

/// Fields are dropped in their order, so the lock is free before anybody is woken.
pub struct Locked<'a> {
    state: MutexGuard<'a, State>,
    to_wake: WakeOnDrop,
}

impl Locked<'_> {
    pub(super) fn add_waker(&mut self, id: ConnectionId, waker: Waker) {
        self.state.wakers.insert(id, waker);
    }

    pub(super) fn remove_waker(&mut self, id: ConnectionId) {
        self.state.wakers.remove(&id);
    }

    pub(super) fn wake(&mut self, id: ConnectionId) {
        self.to_wake.0.extend(self.state.wakers.get(&id).cloned());
    }

    /// The time of the next timeout. `waker` is woken if an earlier one is set.
    pub(super) fn next_timeout(&mut self, waker: &Waker) -> Option<Moment> {
        let next = self.registry.rechecks.next_timer();
        self.state.timer = Some((waker.clone(), next));
        next
    }

    /// Lets a thread that waits for the lock have it first. A loop would otherwise take it again before that one woke.
    pub(super) fn yield_to_others(mut self) {
        MutexGuard::bump(&mut self.state);
    }
}

impl Deref for Locked<'_> {
    type Target = Admission;

    fn deref(&self) -> &Admission {
        &self.state.admission
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Admission {
        &mut self.state.admission
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let State { admission, wakers, timer } = &mut *self.state;
        for id in admission.registry.take_woken() {
            self.to_wake.0.extend(wakers.get(&id).cloned());
        }
        if let Some(next) = admission.registry.rechecks.next_timer()
            && let Some((waker, _)) = timer.take_if(|(_, due)| due.is_none_or(|due| next < due))
        {
            self.to_wake.0.push(waker);
        }
    }
}

#[derive(Default)]
struct WakeOnDrop(SmallVec<[Waker; 4]>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
