//! Counts the connections that end, and logs one example for each reason at a time.

use std::{collections::BTreeMap, mem, net::SocketAddr, sync::Arc};

use parking_lot::Mutex;

use super::Page;
use crate::session::Ending;

#[derive(Clone, Debug)]
pub(crate) struct Closed {
    pub ending: Ending,
    pub client: SocketAddr,
    pub tenant: Option<Arc<str>>,
    pub node: Option<Arc<str>>,
    /// What the TLS library said.
    pub detail: Option<String>,
}

#[derive(Debug, Default)]
struct Count {
    total: u64,
    unlogged: u64,
    last: Option<Closed>,
}

#[derive(Debug, Default)]
pub(super) struct ClosedCounts(Mutex<BTreeMap<&'static str, Count>>);

impl ClosedCounts {
    pub(super) fn add(&self, closed: Closed) {
        let mut counts = self.0.lock();
        let count = counts.entry(closed.ending.reason()).or_default();
        *count = Count { total: count.total + 1, unlogged: count.unlogged + 1, last: Some(closed) };
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        for (reason, count) in self.0.lock().iter() {
            page.counter(
                "connections_closed_total",
                "Connections that ended.",
                &[("reason", reason)],
                count.total,
            );
        }
    }

    pub(super) fn log(&self) {
        let take = |count: &mut Count| Some((count.last.take()?, mem::take(&mut count.unlogged)));
        let examples: Vec<_> = self.0.lock().values_mut().filter_map(take).collect();
        for (Closed { ending, client, tenant, node, detail }, count) in examples {
            let reason = ending.reason();
            let tenant = tenant.as_deref();
            let node = node.as_deref();
            if matches!(
                ending,
                Ending::ClientLeft | Ending::Negotiation | Ending::Stopping | Ending::HandedOver
            ) {
                tracing::debug!(reason, count, %client, tenant, node, cause = %ending, "connections closed");
            } else {
                tracing::warn!(reason, count, %client, tenant, node, cause = %ending, detail, "connections closed");
            }
        }
    }
}
