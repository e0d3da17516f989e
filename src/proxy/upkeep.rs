//! The tasks that belong to no connection.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{Proxy, heap};
use crate::liveness::LIVENESS;

/// How often the ring is asked which nodes are due for a check, and admission which limits have expired.
const CHECK_POLL: Duration = Duration::from_millis(250);

/// How often refusals are logged, and what is idle is forgotten.
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// Freed memory goes back to the system once in so many of those.
const SHRINK_EVERY: u8 = 5;

/// A crash loses at most this much of the history.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

impl Proxy {
    pub(super) fn start_upkeep(self: &Arc<Self>) {
        LIVENESS.spawn("timer", Arc::clone(self).handle_timeouts());
        LIVENESS.spawn("node check", Arc::clone(self).check());
        LIVENESS.spawn("upkeep", Arc::clone(self).tidy());
        LIVENESS.spawn("history", Arc::clone(self).keep_history());
        LIVENESS.spawn("heartbeat", LIVENESS.watch_event_loop("the main thread"));
    }

    /// The one timer for all requests that wait.
    async fn handle_timeouts(self: Arc<Self>) {
        let mut timer = pin!(sleep_until(self.started));
        poll_fn(|cx| {
            let next = self.context.admission.handle_timeout(self.now(), cx.waker());
            if let Some(next) = next {
                timer.as_mut().reset(self.instant(next));
                if timer.as_mut().poll(cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
            }
            Poll::Pending
        })
        .await
    }

    async fn check(self: Arc<Self>) {
        loop {
            let targets = self.context.ring.lock().due_checks(self.now());
            for target in targets {
                let proxy = Arc::clone(&self);
                LIVENESS.spawn_finite("node check", async move { drop(proxy.dial(&target).await) });
            }
            let ended = self.context.admission.expire_temporaries(self.now());
            ended
                .iter()
                .for_each(|order| tracing::info!(id = order.id, limit = %order, "temporary limit expired"));
            let due = Instant::now() + CHECK_POLL;
            sleep_until(due).await;
            self.telemetry.record_lag(due.elapsed());
        }
    }

    /// It has no heartbeat, since a restart would not mend a slow disk.
    async fn keep_history(self: Arc<Self>) {
        loop {
            sleep(SAVE_INTERVAL).await;
            let proxy = Arc::clone(&self);
            LIVENESS.run_blocking("history", move || proxy.save_history()).await;
        }
    }

    async fn tidy(self: Arc<Self>) {
        let heartbeat = LIVENESS.heartbeat("upkeep");
        for round in (0..SHRINK_EVERY).cycle() {
            sleep(TIDY_INTERVAL).await;
            let proxy = Arc::clone(&self);
            // With many tenants this takes long enough to show in the latency of requests.
            let work = LIVENESS.run_blocking("upkeep", move || {
                proxy.tick_telemetry();
                proxy.read_wall_clock();
                proxy.context.admission.tidy(proxy.now());
                proxy.context.ring.lock().forget_stale(proxy.now());
                proxy.bind_homes();
                if round == 0 {
                    heap::shrink();
                }
            });
            work.await;
            heartbeat.beat();
        }
    }
}
