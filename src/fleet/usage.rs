//! What this run of the proxy has sent for each tenant in each hour, and how much of that is safe.

use std::{collections::HashMap, sync::Arc};

use super::{
    spool::format::{Count, Key},
    store::Use,
};

#[derive(Debug, Default)]
struct Tally {
    total: u64,
    /// As much as the store or the spool has.
    safe: u64,
    /// Whether a report of it has failed since it was last spooled.
    failed: bool,
}

#[derive(Debug)]
pub(super) struct Usage {
    run: u64,
    tallies: HashMap<(Arc<str>, u64), Tally>,
    /// It never goes back, though the clock may, or a tally that has been forgotten would start again.
    hour: u64,
}

impl Usage {
    pub(super) fn new(run: u64) -> Self {
        Self { run, tallies: HashMap::new(), hour: 0 }
    }

    /// Gives what is to be reported.
    pub(super) fn add(&mut self, tenant: &Arc<str>, requests: u64, hour: u64) -> Option<Use> {
        self.hour = self.hour.max(hour);
        let tally = self.tallies.entry((Arc::clone(tenant), self.hour)).or_default();
        tally.total += requests;
        (tally.total > 0).then_some(Use { run: self.run, hour: self.hour, total: tally.total })
    }

    pub(super) fn record_outcome(&mut self, tenant: &Arc<str>, used: Use, delivered: bool) {
        let Some(tally) = self.tallies.get_mut(&(Arc::clone(tenant), used.hour)) else { return };
        if delivered {
            tally.safe = tally.safe.max(used.total);
        } else {
            tally.failed = true;
        }
    }

    /// The counts whose reports have failed or, with `all`, have not been answered. They count as safe from now on.
    pub(super) fn take_undelivered(&mut self, all: bool) -> Vec<(Key, Count)> {
        let mut counts = Vec::new();
        self.tallies.retain(|(tenant, hour), tally| {
            if (std::mem::take(&mut tally.failed) || all) && tally.total > tally.safe {
                let key = Key { hour: *hour, tenant: tenant.to_string(), run: self.run };
                counts.push((key, Count { from: tally.safe, total: tally.total }));
                tally.safe = tally.total;
            }
            *hour == self.hour || tally.total > tally.safe
        });
        counts
    }
}
