//! A connection that is replaced in the background when it fails, and is used until then for what still works.

use std::{fmt::Display, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    task::AbortHandle,
    time::{sleep, timeout},
};

use crate::{config::fleet::Remote, liveness::LIVENESS};

/// Connections are between one and two of these apart, at random, so that proxies do not all reconnect at once.
const BACKOFF: Duration = Duration::from_millis(400);

/// Tries each address of `remote` once, and gives the first connection. `attempt` chooses where to begin.
pub(super) async fn connect_to_any<'a, T, E: Display, F: Future<Output = Result<T, E>>>(
    remote: &'a Remote,
    attempt: usize,
    connect: impl Fn(&'a str) -> F,
) -> Result<T, String> {
    let (before, after) = remote.urls.split_at(attempt % remote.urls.len().max(1));
    let mut problems = Vec::new();
    for url in after.iter().chain(before) {
        match connect(url).await {
            Ok(connection) => return Ok(connection),
            Err(error) => problems.push(format!("{url}: {error}")),
        }
    }
    Err(problems.join("; "))
}

#[derive(Debug)]
pub(super) struct Link<T> {
    /// `None` until the first try has ended.
    current: watch::Receiver<Option<Result<T, String>>>,
    failed: Arc<Notify>,
    timeout: Duration,
    task: AbortHandle,
}

impl<T> Drop for Link<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T: Clone + Send + Sync + 'static> Link<T> {
    /// `connect` gets a number that goes up by one with each try. No call takes longer than `timeout`.
    pub(super) fn start<F>(
        remote: Remote,
        timeout: Duration,
        connect: impl Fn(Remote, usize) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, String>> + Send,
    {
        let (sender, current) = watch::channel(None);
        let failed = Arc::new(Notify::new());
        let on_failure = Arc::clone(&failed);
        let task = LIVENESS.spawn("store connection", async move {
            for attempt in fastrand::usize(..1 << 16).. {
                let outcome = connect(remote.clone(), attempt).await;
                if outcome.is_ok() || !matches!(*sender.borrow(), Some(Ok(_))) {
                    sender.send_replace(Some(outcome));
                }
                sleep(BACKOFF.mul_f64(1.0 + fastrand::f64())).await;
                on_failure.notified().await;
            }
        });
        Self { current, failed, timeout, task: task.abort_handle() }
    }

    pub(super) async fn call<R, F: Future<Output = Result<R, String>>>(
        &self,
        work: impl FnOnce(T) -> F,
    ) -> Result<R, String> {
        let call = async {
            let mut current = self.current.clone();
            let connection = current.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
            work(connection.ok_or("the connection has ended")??).await
        };
        let outcome = timeout(self.timeout, call)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within {:?}", self.timeout)));
        outcome.inspect_err(|_| self.failed.notify_waiters())
    }
}
