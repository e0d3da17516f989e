//! The threads that serve connections.
//!
//! A connection stays on one thread. A runtime that moves tasks between threads spends a tenth more CPU on waking them.

use std::{
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::liveness::LIVENESS;

/// How many tasks run between two looks at the sockets. A task's round can take 100 µs, so the runtime's
/// usual 61 would let a flood keep a quiet connection waiting for milliseconds.
const EVENT_INTERVAL: u32 = 16;

pub(crate) fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread()
        .event_interval(EVENT_INTERVAL)
        .on_thread_stop(super::heap::shrink)
        .enable_all()
        .build()
}

#[derive(Debug)]
pub(super) struct Workers {
    /// The threads beside the one that accepts. They end with the process.
    others: Vec<Handle>,
    turn: AtomicUsize,
}

impl Workers {
    pub(super) fn start(threads: usize) -> io::Result<Self> {
        let start = |number| {
            let runtime = runtime()?;
            let handle = runtime.handle().clone();
            let name = format!("worker-{number}");
            let heartbeat = LIVENESS.watch_event_loop(&name);
            LIVENESS.spawn_thread(name, "worker", move || runtime.block_on(heartbeat))?;
            Ok(handle)
        };
        Ok(Self { others: (1..threads).map(start).collect::<io::Result<_>>()?, turn: AtomicUsize::new(0) })
    }

    /// The next in turn, or `None` for the caller's own.
    pub(super) fn next(&self) -> Option<&Handle> {
        self.others.get(self.turn.fetch_add(1, Relaxed) % (self.others.len() + 1))
    }
}
