//! The distributions of time in the queue and at the node.
//!
//! The exporter's own histograms store every sample until the next scrape, which costs more than admitting a request.

use std::{collections::BTreeMap, fmt::Write, sync::Arc, time::Duration};

use metrics_exporter_prometheus::formatting::sanitize_label_value;
use parking_lot::Mutex;

use crate::{admission::Activity, moment::Moment};

/// Each family's name, label and help.
const FAMILIES: [(&str, &str, &str); 3] = [
    ("cql_throttle_queue_wait_seconds", "tenant", "Time in the queue, for the requests that waited."),
    ("cql_throttle_node_latency_seconds", "node", "Time from forwarding a request to its answer."),
    (
        "cql_throttle_loop_lag_seconds",
        "",
        "How late a timer rings, and so how long a request waits for a thread.",
    ),
];

const BUCKETS: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

/// Tenants and nodes come and go, so a series with no new sample for this long is dropped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
struct Series {
    at_most: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
    changed: Moment,
}

impl Series {
    fn add(&mut self, seconds: f64, count: u64, now: Moment) {
        let buckets = self.at_most.iter_mut().zip(BUCKETS);
        buckets.filter(|(_, bound)| seconds <= *bound).for_each(|(sum, _)| *sum += count);
        (self.count, self.sum, self.changed) = (self.count + count, self.sum + seconds * count as f64, now);
    }
}

/// In the order of [`FAMILIES`], by the label's value.
#[derive(Debug, Default)]
pub(super) struct Histograms(Mutex<[BTreeMap<Arc<str>, Series>; 3]>);

impl Histograms {
    pub fn add(&self, activity: &Activity, now: Moment) {
        for (family, samples) in self.0.lock().iter_mut().zip([&activity.waits, &activity.latencies]) {
            for (owner, times) in samples {
                let series = family.entry(Arc::clone(owner)).or_default();
                for bin in times.iter_recorded() {
                    let seconds = times.median_equivalent(bin.value_iterated_to()) as f64 / 1e6;
                    series.add(seconds, bin.count_at_value().into(), now);
                }
            }
            family.retain(|_, series| now - series.changed < FORGET_AFTER);
        }
    }

    pub fn add_lag(&self, lag: Duration) {
        let [.., lags] = &mut *self.0.lock();
        lags.entry(Arc::default()).or_default().add(lag.as_secs_f64(), 1, Moment::START);
    }

    pub fn render(&self) -> String {
        let (families, mut text) = (self.0.lock().clone(), String::new());
        for ((name, label, help), family) in
            FAMILIES.iter().zip(families).filter(|(_, family)| !family.is_empty())
        {
            _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} histogram");
            for (owner, Series { at_most, count, sum, .. }) in family {
                let pair = format!("{label}=\"{}\"", sanitize_label_value(&owner));
                let (before, alone) = if label.is_empty() {
                    Default::default()
                } else {
                    (format!("{pair},"), format!("{{{pair}}}"))
                };
                for (bound, count) in BUCKETS.iter().zip(at_most) {
                    _ = writeln!(text, "{name}_bucket{{{before}le=\"{bound}\"}} {count}");
                }
                _ = writeln!(text, "{name}_bucket{{{before}le=\"+Inf\"}} {count}");
                _ = writeln!(text, "{name}_sum{alone} {sum}\n{name}_count{alone} {count}");
            }
            text.push('\n');
        }
        text
    }
}
