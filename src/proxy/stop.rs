//! Stopping without failing a request.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{sleep, timeout};

use super::Proxy;

/// Connections close this far apart on average, if there is time. A driver waits about a second to reconnect, and
/// needs its other connections meanwhile.
const SPACING: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_millis(20);

impl Proxy {
    /// Says that it is not ready, and goes on serving until that has been noticed.
    pub async fn give_notice(&self) {
        self.stopping.store(true, Relaxed);
        let grace = self.shutdown.lock().grace;
        sleep(grace).await;
    }

    /// Accepts no more clients, and closes the connections one by one.
    pub async fn drain(&self) {
        self.stopping.store(true, Relaxed);
        self.closed.cancel();
        let (limit, open) = (self.shutdown.lock().drain, || self.context.admission.lock().connections());
        // The last ones need time for their answers.
        let span = SPACING.saturating_mul(open().try_into().unwrap_or(u32::MAX)).min(limit / 4 * 3);
        tracing::info!(connections = open(), "draining");
        self.context.admission.lock().close_connections(span, self.now());
        let emptied = timeout(limit, async {
            sleep(POLL).await;
            while open() > 0 {
                sleep(POLL).await;
            }
        });
        if emptied.await.is_err() && open() > 0 {
            tracing::warn!(connections = open(), "shutdown.drain is over; cutting off the last connections");
        }
    }
}
