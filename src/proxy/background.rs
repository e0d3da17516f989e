//! Work that would hold up a serving thread: TLS handshakes, and the long steps of sessions.
//!
//! It runs on threads of a lower priority, which are started when there first is any.

use std::{
    collections::HashMap,
    io, mem, panic,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Handle},
    task::{JoinError, JoinSet},
};

use super::{Proxy, heap, scheduling};
use crate::session::Session;

type Turn = Arc<tokio::sync::Mutex<()>>;

#[derive(Debug)]
pub(super) struct Background {
    threads: usize,
    runtime: OnceLock<Handle>,
    /// For the tenants that have a long step under way. Each has one at a time, so its own are the ones that wait.
    turns: Mutex<HashMap<Option<Arc<str>>, Turn>>,
}

impl Background {
    pub(super) fn new(threads: usize) -> Self {
        Self { threads, runtime: OnceLock::new(), turns: Mutex::default() }
    }

    fn runtime(&self) -> &Handle {
        self.runtime.get_or_init(|| self.start().unwrap_or_else(|_| Handle::current()))
    }

    /// Long steps have threads apart from the handshakes. Each may unpack a request, so their number bounds that memory.
    fn start(&self) -> io::Result<Handle> {
        let runtime = Builder::new_multi_thread()
            .thread_name("background")
            .worker_threads(self.threads)
            .max_blocking_threads(self.threads + 1)
            .on_thread_start(scheduling::behind_this_thread())
            .on_thread_stop(heap::shrink)
            .build()?;
        let handle = runtime.handle().clone();
        // It ends with the process, as the serving threads do.
        mem::forget(runtime);
        Ok(handle)
    }

    /// The work is cancelled if its caller is.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> io::Result<T> {
        let mut task = JoinSet::new();
        task.spawn_on(work, self.runtime());
        task.join_next().await.map_or(Err(io::ErrorKind::Interrupted.into()), outcome)
    }

    fn turn_of(&self, tenant: Option<&Arc<str>>) -> Turn {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        Arc::clone(turns.entry(tenant.cloned()).or_default())
    }
}

/// The runtime never ends, so a task can only have panicked. That ends its connection, as it would have there.
fn outcome<T>(joined: Result<T, JoinError>) -> T {
    joined.unwrap_or_else(|error| panic::resume_unwind(Box::new(error)))
}

impl Proxy {
    pub(super) async fn long_step(self: &Arc<Self>, mut session: Box<Session>) -> Box<Session> {
        let _turn = self.background.turn_of(session.tenant()).lock_owned().await;
        let proxy = Arc::clone(self);
        let step = self.background.runtime().spawn_blocking(move || {
            session.long_step(proxy.now());
            session
        });
        outcome(step.await)
    }
}
