//! Stopping without failing a request.

use std::{sync::atomic::Ordering::Relaxed, task::Context, time::Duration};

use tokio::time::{sleep, timeout};

use super::{Proxy, socket::Socket};
use crate::session::{Session, StopPlan};

/// Connections close this far apart on average, if there is time. A driver waits about a second to reconnect, and
/// needs its other connections meanwhile.
const SPACING: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_millis(20);

impl Proxy {
    /// Says that it is not ready, and goes on serving until that has been noticed.
    pub(crate) async fn give_notice(&self) {
        self.stopping.store(true, Relaxed);
        let grace = self.shutdown.lock().grace;
        sleep(grace).await;
    }

    /// Accepts no more clients, and hands the connections to the next process or closes them one by one.
    pub(crate) async fn drain(&self) {
        self.stopping.store(true, Relaxed);
        // First, since a sidecar's successor listens at the nodes' addresses only once it has been told of them.
        let hands_over = self.find_successor().await.is_some_and(|next| self.successor.set(next).is_ok());
        self.closed.cancel();
        let (limit, open) = (self.shutdown.lock().drain, || self.context.admission.lock().connections());
        // The last ones need time for their answers.
        let longest = limit / 4 * 3;
        let span = SPACING.saturating_mul(open().try_into().unwrap_or(u32::MAX)).min(longest);
        tracing::info!(connections = open(), hands_over, "draining");
        let from = self.now();
        let nodes = self.context.ring.lock().nodes_in_use();
        _ = self.context.stop_plan.set(StopPlan {
            from,
            span,
            nodes,
            last_call: from + limit / 8 * 7,
            move_until: hands_over.then(|| from + longest),
        });
        self.context.admission.wake_connections();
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

/// Ends a session whose moment has come. Its last answers and the close leave in one packet, so that a driver cannot
/// act on the first before it could know of the second.
pub(super) fn close_if_ready(session: &mut Session, client: Option<&Socket>, cx: &mut Context<'_>) {
    if let Some(client) = client.filter(|client| session.is_ready_to_stop() && client.is_drained(cx)) {
        client.cork();
        session.stop();
    }
}
