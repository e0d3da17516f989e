//! The distributions of time in the queue and at the node.

use std::{sync::Arc, time::Duration};

use metrics::{Key, Label, Recorder};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusRecorder};
use metrics_util::MetricKindMask;

use super::ORIGIN;
use crate::admission::Activity;

const QUEUE_WAIT: &str = "cql_throttle_queue_wait_seconds";
const NODE_LATENCY: &str = "cql_throttle_node_latency_seconds";
const LOOP_LAG: &str = "cql_throttle_loop_lag_seconds";

const BUCKETS: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0];

/// Tenants and nodes come and go, so a series with no new sample for this long is dropped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Histograms(PrometheusRecorder);

impl Histograms {
    pub fn new() -> Result<Self, BuildError> {
        let builder = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(FORGET_AFTER));
        let recorder = builder.set_buckets(&BUCKETS)?.build_recorder();
        for (name, help) in [
            (QUEUE_WAIT, "Time in the queue, for the requests that waited."),
            (NODE_LATENCY, "Time from forwarding a request to its answer."),
            (LOOP_LAG, "How late a timer rings, and so how long a request waits for a thread."),
        ] {
            recorder.describe_histogram(name.into(), None, help.into());
        }
        Ok(Self(recorder))
    }

    pub fn add(&self, activity: &Activity) {
        for (name, label, samples) in
            [(QUEUE_WAIT, "tenant", &activity.waits), (NODE_LATENCY, "node", &activity.latencies)]
        {
            for (owner, times) in samples {
                let key = Key::from_parts(name, vec![Label::new(label, Arc::clone(owner))]);
                let histogram = self.0.register_histogram(&key, &ORIGIN);
                for bin in times.iter_recorded() {
                    let seconds = times.median_equivalent(bin.value_iterated_to()) as f64 / 1e6;
                    histogram.record_many(seconds, bin.count_at_value() as usize);
                }
            }
        }
        self.0.handle().run_upkeep();
    }

    pub fn add_lag(&self, lag: Duration) {
        self.0.register_histogram(&Key::from_name(LOOP_LAG), &ORIGIN).record(lag);
    }

    pub fn render(&self) -> String {
        self.0.handle().render()
    }
}
