//! A connection that is replaced in the background when it fails, and is used until then for what still works.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    task::AbortHandle,
    time::{sleep, timeout},
};

use crate::liveness::LIVENESS;

/// The least time between two connections, and twice that the most, so that a fleet does not come back in step.
const PAUSE: Duration = Duration::from_millis(400);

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
    pub fn start<F>(timeout: Duration, connect: impl Fn(usize) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T, String>> + Send,
    {
        let (sender, current) = watch::channel(None);
        let failed = Arc::new(Notify::new());
        let prompt = Arc::clone(&failed);
        let task = LIVENESS.spawn("store connection", async move {
            for turn in fastrand::usize(..1 << 16).. {
                let outcome = connect(turn).await;
                if outcome.is_ok() || !matches!(*sender.borrow(), Some(Ok(_))) {
                    sender.send_replace(Some(outcome));
                }
                sleep(PAUSE.mul_f64(1.0 + fastrand::f64())).await;
                prompt.notified().await;
            }
        });
        Self { current, failed, timeout, task: task.abort_handle() }
    }

    pub async fn call<R, F: Future<Output = Result<R, String>>>(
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
