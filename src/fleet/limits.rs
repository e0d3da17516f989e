//! Keeps this proxy's copies of the fleet's temporary limits in step with the store.

use super::{
    member::Member,
    store::{Change, Restore},
};
use crate::policy::TemporaryLimit;

/// Whether two are the same limit, whatever time each has left.
fn is_same(one: &TemporaryLimit, other: &TemporaryLimit) -> bool {
    *one == TemporaryLimit { seconds: one.seconds, ..other.clone() }
}

fn lacks(orders: &[TemporaryLimit], order: &TemporaryLimit) -> bool {
    !orders.iter().any(|other| is_same(other, order))
}

/// One that is in its last second ends by itself, and is not brought back.
fn lasts(order: &TemporaryLimit) -> bool {
    order.fleet_rate.is_some() && order.seconds > 1
}

impl Member {
    /// Makes the change in the store, and takes on the limits that it then has.
    pub async fn sync_limits(&self, change: Option<Change>) -> Result<(), String> {
        // An older list must not be applied after a newer one.
        let _turn = self.syncing.lock().await;
        let mut stored = self.store.limits(&self.settings.name, change).await?;
        let held: Vec<_> =
            self.limits.list().into_iter().filter(|order| order.fleet_rate.is_some()).collect();
        let known = Restore {
            limits: held.iter().filter(|order| lasts(order)).cloned().collect(),
            removed: self.limits.removed_from_fleet(),
        };
        // Either another proxy has made a change, or the store has lost one. Only the store can tell which.
        if known.limits.iter().any(|order| lacks(&stored, order))
            || stored.iter().any(|order| known.removed.contains_key(&order.id))
        {
            stored = self.store.limits(&self.settings.name, Some(Change::Restore(known))).await?;
        }
        for order in held.iter().filter(|order| lasts(order) && lacks(&stored, order)) {
            self.limits.remove(&order.id);
            tracing::warn!(id = order.id, limit = %order, by = "the fleet", "temporary limit removed");
        }
        for order in stored.iter().filter(|order| lasts(order) && lacks(&held, order)) {
            match self.limits.set(order) {
                Ok(()) => {
                    tracing::warn!(id = order.id, limit = %order, seconds = order.seconds, by = "the fleet", "temporary limit set")
                }
                Err(error) => tracing::error!(%error, "a temporary limit of the fleet cannot be applied"),
            }
        }
        Ok(())
    }
}
