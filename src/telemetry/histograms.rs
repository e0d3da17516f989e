//! The distributions of time in the queue and at the node.
//!
//! The exporter's own histograms store every sample until the next scrape, which costs more than admitting a request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::Page;
use crate::{admission::Activity, moment::Moment};

const BUCKETS: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

/// Tenants and nodes come and go, so a series with no new sample for this long is dropped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Series {
    at_most: [u64; BUCKETS.len()],
    pub count: u64,
    pub sum: f64,
    changed: Moment,
}

impl Series {
    pub(super) fn add(&mut self, seconds: f64, count: u64) {
        let buckets = self.at_most.iter_mut().zip(BUCKETS);
        buckets.filter(|(_, bound)| seconds <= *bound).for_each(|(sum, _)| *sum += count);
        self.count += count;
        self.sum += seconds * count as f64;
    }

    /// Each upper bound, with the number of samples up to it.
    pub(super) fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        BUCKETS.into_iter().zip(self.at_most).chain([(f64::INFINITY, self.count)])
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Histograms {
    waits: BTreeMap<Arc<str>, Series>,
    latencies: BTreeMap<Arc<str>, Series>,
}

impl Histograms {
    pub(super) fn add(&mut self, activity: &Activity, now: Moment) {
        for (family, samples) in
            [(&mut self.waits, &activity.waits), (&mut self.latencies, &activity.latencies)]
        {
            for (owner, times) in samples {
                let series = family.entry(Arc::clone(owner)).or_default();
                series.changed = now;
                times.bins().for_each(|(time, count)| series.add(time.as_secs_f64(), count));
            }
            family.retain(|_, series| now - series.changed < FORGET_AFTER);
        }
    }

    pub(super) fn add_to(self, page: &mut Page) {
        for (tenant, series) in self.waits {
            let help = "Time in the queue, for the requests that waited.";
            page.histogram("queue_wait_seconds", help, &[("tenant", &tenant)], series);
        }
        for (node, series) in self.latencies {
            let help = "Time from forwarding a request to its answer.";
            page.histogram("node_latency_seconds", help, &[("node", &node)], series);
        }
    }
}
