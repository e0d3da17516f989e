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

fn lacks(limits: &[TemporaryLimit], limit: &TemporaryLimit) -> bool {
    !limits.iter().any(|other| is_same(other, limit))
}

/// Only the fleet's limits are. One that is in its last second is left to end by itself.
fn is_synced(limit: &TemporaryLimit) -> bool {
    limit.fleet_rate.is_some() && limit.seconds > 1
}

impl Member {
    /// Makes the change in the store, and takes on the limits that it then has.
    pub async fn sync_limits(&self, change: Option<Change>) -> Result<(), String> {
        // An older list must not be applied after a newer one.
        let _turn = self.syncing.lock().await;
        let mut stored = self.store.limits(&self.settings.name, change).await?;
        let held: Vec<_> =
            self.limits.list().into_iter().filter(|limit| limit.fleet_rate.is_some()).collect();
        let known = Restore {
            limits: held.iter().filter(|limit| is_synced(limit)).cloned().collect(),
            removed: self.limits.removed_from_fleet(),
        };
        // Either another proxy has made a change, or the store has lost one. Only the store can tell which.
        if known.limits.iter().any(|limit| lacks(&stored, limit))
            || stored.iter().any(|limit| known.removed.contains_key(&limit.id))
        {
            stored = self.store.limits(&self.settings.name, Some(Change::Restore(known))).await?;
        }
        for limit in held.iter().filter(|limit| is_synced(limit) && lacks(&stored, limit)) {
            self.limits.remove(&limit.id);
            tracing::warn!(id = limit.id, limit = %limit, by = "the fleet", "temporary limit removed");
        }
        for limit in stored.iter().filter(|limit| is_synced(limit) && lacks(&held, limit)) {
            match self.limits.set(limit) {
                Ok(()) => {
                    tracing::warn!(id = limit.id, limit = %limit, seconds = limit.seconds, by = "the fleet", "temporary limit set")
                }
                Err(error) => tracing::error!(%error, "a temporary limit of the fleet cannot be applied"),
            }
        }
        Ok(())
    }
}
