//! The counters of node time, by tenant and table.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::Page;
use crate::{history::OTHERS, moment::Moment};

/// Past this many series, a tenant's further tables count as [`OTHERS`].
const MAX_SERIES: usize = 4096;

/// Tenants and tables come and go, so a series that has not grown for this long is dropped.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// Each series has its seconds, and when it last grew.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeTime(BTreeMap<(Arc<str>, Arc<str>), (f64, Moment)>);

impl NodeTime {
    pub(super) fn add(&mut self, tenant: &Arc<str>, table: &Arc<str>, seconds: f64, now: Moment) {
        let mut key = (Arc::clone(tenant), Arc::clone(table));
        if self.0.len() >= MAX_SERIES && !self.0.contains_key(&key) {
            key.1 = OTHERS.into();
        }
        let (sum, changed) = self.0.entry(key).or_default();
        *sum += seconds;
        *changed = now;
    }

    pub(super) fn forget_idle(&mut self, now: Moment) {
        self.0.retain(|_, (_, changed)| now - *changed < FORGET_AFTER);
    }

    pub(super) fn add_to(self, page: &mut Page) {
        for ((tenant, table), (seconds, _)) in self.0 {
            let help = "The nodes' time that requests took, without the time that they queued there.";
            page.counter("node_time_seconds_total", help, &[("tenant", &tenant), ("table", &table)], seconds);
        }
    }
}
