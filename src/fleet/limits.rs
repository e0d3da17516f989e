//! Keeps this proxy's copies of the fleet's temporary limits in step with the store.

use super::{member::Member, store::Change};
use crate::{admission::Order, config::orders};

impl Member {
    /// Makes the change in the store, and takes on the limits that it then has.
    pub async fn sync_limits(&self, change: Option<Change>) -> Result<(), String> {
        // An older list must not be applied after a newer one.
        let _turn = self.syncing.lock().await;
        let wanted = self.store.limits(&self.settings.name, change).await?;
        let (mut admission, now) = (self.context.admission.lock(), self.now());
        let held: Vec<_> =
            admission.temporaries(now).into_iter().filter(|order| order.fleet_rate.is_some()).collect();
        let lacks = |orders: &[Order], order: &Order| orders.iter().all(|other| other.id != order.id);
        // One that is in its last second ends by itself, and is not brought back.
        for order in held.iter().filter(|order| order.seconds > 1 && lacks(&wanted, order)) {
            orders::id(&order.id).ok().and_then(|id| admission.remove_temporary(id, now));
            tracing::warn!(id = order.id, limit = %order, by = "the fleet", "temporary limit removed");
        }
        for order in wanted
            .iter()
            .filter(|order| order.fleet_rate.is_some() && order.seconds > 1 && lacks(&held, order))
        {
            let rule = orders::rule(order, self.settings.terms);
            match rule.and_then(|rule| {
                admission.add_temporary(order.clone(), rule, now).map_err(|error| error.to_string())
            }) {
                Ok(()) => {
                    tracing::warn!(id = order.id, limit = %order, seconds = order.seconds, by = "the fleet", "temporary limit set")
                }
                Err(error) => tracing::error!(error, "a temporary limit of the fleet cannot be applied"),
            }
        }
        Ok(())
    }
}
