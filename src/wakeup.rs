//! Stands in for the runtime in simulations. It runs a task only when it is woken or its timer is due.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

use crate::moment::Moment;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) struct Wakeup {
    woken: Arc<Woken>,
    pub timer: Option<Moment>,
}

impl Wakeup {
    /// A new task runs once by itself.
    pub(crate) fn new() -> Self {
        Self { woken: Arc::new(Woken(true.into())), timer: None }
    }

    pub(crate) fn waker(&self) -> Waker {
        Arc::clone(&self.woken).into()
    }

    pub(crate) fn wake(&self) {
        self.woken.0.store(true, Relaxed);
    }

    /// Whether the task is to run now.
    pub(crate) fn take(&mut self, now: Moment) -> bool {
        let is_due = self.timer.take_if(|timer| *timer <= now).is_some();
        self.woken.0.swap(false, Relaxed) || is_due
    }
}
