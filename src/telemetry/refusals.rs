//! Adds up refusals, real and observed, until they are logged.

use std::{collections::BTreeMap, mem, sync::Arc};

use crate::{
    admission::{Activity, Outcome},
    policy::Limit,
};

/// A flood from many tenants must not become a flood of log lines.
const MAX_LINES: usize = 100;

/// By tenant and limit, and by outcome for what was only observed.
#[derive(Debug, Default)]
pub(super) struct Refusals(BTreeMap<(Arc<str>, Limit, Option<Outcome>), u64>);

impl Refusals {
    pub(super) fn add(&mut self, activity: &Activity) {
        let real = activity.refusals.iter().flat_map(|(tenant, limits)| {
            limits.iter().map(move |(limit, count)| (tenant, *limit, None, count))
        });
        let observed = activity
            .observed
            .iter()
            .map(|(tenant, outcome, limit, count)| (tenant, *limit, Some(*outcome), count));
        for (tenant, limit, outcome, count) in real.chain(observed) {
            let key = (Arc::clone(tenant), limit, outcome);
            if self.0.len() < MAX_LINES || self.0.contains_key(&key) {
                *self.0.entry(key).or_default() += count;
            }
        }
    }

    pub(super) fn log(&mut self) {
        for ((tenant, limit, observed), count) in mem::take(&mut self.0) {
            match observed {
                None => tracing::warn!(tenant = &*tenant, %limit, count, "refused"),
                Some(outcome) => {
                    tracing::info!(tenant = &*tenant, outcome = outcome.name(), %limit, count, "observed")
                }
            }
        }
    }
}
