//! Whether the process still works. A background task that panics or returns ends it, and a loop that stalls fails `/live`.
//!
//! A connection's task is no part of this: its panic costs one connection, and must not let a client stop the rest.

use std::{
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::SetOnce,
    task::JoinHandle,
    time::{Instant, sleep},
};

/// Longer than a busy machine keeps a thread waiting, and than drivers wait for an answer.
const MAX_STALL: Duration = Duration::from_secs(5);

const BEAT_EVERY: Duration = Duration::from_secs(1);

pub(crate) static LIVENESS: Liveness = Liveness::new();

#[derive(Debug)]
pub(crate) struct Liveness {
    /// The first task that failed.
    failed: SetOnce<&'static str>,
    heartbeats: Mutex<Vec<Weak<Heartbeat>>>,
}

/// Shows that a loop goes round, until it is dropped.
#[derive(Debug)]
pub(crate) struct Heartbeat {
    name: String,
    last: Mutex<Instant>,
}

impl Heartbeat {
    pub(crate) fn beat(&self) {
        *self.last.lock() = Instant::now();
    }
}

/// Reports the panic that drops it.
struct PanicGuard(&'static Liveness, &'static str);

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if thread::panicking() {
            _ = self.0.failed.set(self.1);
        }
    }
}

impl Liveness {
    const fn new() -> Self {
        Self { failed: SetOnce::const_new(), heartbeats: Mutex::new(Vec::new()) }
    }

    /// Starts a task that must run for as long as the process, unless it is aborted.
    pub(crate) fn spawn(
        &'static self,
        name: &'static str,
        task: impl Future + Send + 'static,
    ) -> JoinHandle<()> {
        self.spawn_finite(name, async move {
            if !fault::cuts_short(name) {
                task.await;
            }
            _ = self.failed.set(name);
        })
    }

    /// Starts a task that may come to an end, but must not panic.
    pub(crate) fn spawn_finite<T: Send + 'static>(
        &'static self,
        name: &'static str,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        tokio::spawn(async move {
            let _guard = PanicGuard(self, name);
            task.await
        })
    }

    /// The same for work that blocks, in the runtime's pool of threads.
    pub(crate) async fn run_blocking(
        &'static self,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) {
        // The guard has reported a panic, and any other error means that the runtime is ending.
        _ = tokio::task::spawn_blocking(move || {
            let _guard = PanicGuard(self, name);
            work();
        })
        .await;
    }

    /// Starts a thread that must run for as long as the process.
    pub(crate) fn spawn_thread(
        &'static self,
        thread_name: String,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<thread::JoinHandle<()>> {
        thread::Builder::new().name(thread_name).spawn(move || {
            let _guard = PanicGuard(self, name);
            if !fault::cuts_short(name) {
                work();
            }
            _ = self.failed.set(name);
        })
    }

    pub(crate) fn heartbeat(&self, name: &str) -> Arc<Heartbeat> {
        let heartbeat = Arc::new(Heartbeat { name: name.into(), last: Mutex::new(Instant::now()) });
        self.heartbeats.lock().push(Arc::downgrade(&heartbeat));
        heartbeat
    }

    /// Beats for as long as the event loop that it is given to runs. It never ends.
    pub(crate) fn watch_event_loop(&self, name: &str) -> impl Future<Output = ()> + use<> {
        let heartbeat = self.heartbeat(name);
        async move {
            loop {
                sleep(BEAT_EVERY).await;
                heartbeat.beat();
            }
        }
    }

    /// Waits until a task has failed, and gives the reason to exit with.
    pub(crate) async fn failure(&self) -> std::io::Error {
        let task = self.failed.wait().await;
        tracing::error!(task, "a background task has failed; exiting");
        std::io::Error::other(format!("the {task} task has failed"))
    }

    /// `Err` says what is broken.
    pub(crate) fn check(&self, now: Instant) -> Result<(), String> {
        if let Some(task) = self.failed.get() {
            return Err(format!("the {task} task has failed"));
        }
        for heartbeat in self.heartbeats.lock().iter().filter_map(Weak::upgrade) {
            let silence = now.saturating_duration_since(*heartbeat.last.lock());
            if silence > MAX_STALL {
                return Err(format!("{} has been stalled for {} s", heartbeat.name, silence.as_secs()));
            }
        }
        Ok(())
    }
}

/// No input makes a task fail, so the tests of a debug build ask for it: `CQL_THROTTLE_FAULT=panic:NAME` or `end:NAME`.
#[cfg(debug_assertions)]
mod fault {
    pub(super) fn cuts_short(task: &str) -> bool {
        let fault = std::env::var("CQL_THROTTLE_FAULT").unwrap_or_default();
        assert_ne!(fault.strip_prefix("panic:"), Some(task), "CQL_THROTTLE_FAULT asks for a panic");
        fault.strip_prefix("end:") == Some(task)
    }
}

#[cfg(not(debug_assertions))]
mod fault {
    pub(super) fn cuts_short(_task: &str) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    fn liveness() -> &'static Liveness {
        Box::leak(Box::new(Liveness::new()))
    }

    #[tokio::test]
    async fn a_panic_in_a_task_a_thread_or_blocking_work_is_a_failure() {
        let [task, thread, blocking] = [(); 3].map(|()| liveness());
        task.spawn_finite("timer", async { panic!("on purpose") });
        thread.spawn_thread("t".into(), "reload", || panic!("on purpose")).unwrap();
        blocking.run_blocking("tidy", || panic!("on purpose")).await;
        for (liveness, name) in [(task, "timer"), (thread, "reload"), (blocking, "tidy")] {
            let reason = format!("the {name} task has failed");
            assert_eq!(liveness.failure().await.to_string(), reason);
            assert_eq!(liveness.check(Instant::now()), Err(reason));
        }
    }

    #[tokio::test]
    async fn a_finite_task_that_is_done_or_any_that_is_cancelled_is_no_failure() {
        let liveness = liveness();
        let cancelled = liveness.spawn("accept", pending::<()>());
        liveness.spawn_finite("accept", async {}).await.unwrap();
        cancelled.abort();
        assert!(cancelled.await.unwrap_err().is_cancelled());
        assert_eq!(liveness.check(Instant::now()), Ok(()));
    }

    #[test]
    fn a_loop_is_stalled_once_it_has_been_silent_for_too_long() {
        let liveness = liveness();
        let heartbeat = liveness.heartbeat("worker-1");
        let began = *heartbeat.last.lock();
        assert_eq!(liveness.check(began + MAX_STALL), Ok(()));
        assert_eq!(liveness.check(began + MAX_STALL * 2), Err("worker-1 has been stalled for 10 s".into()));
        drop(heartbeat);
        assert_eq!(liveness.check(began + MAX_STALL * 2), Ok(()));
    }
}
