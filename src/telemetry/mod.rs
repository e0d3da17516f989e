//! Metrics and logs.
//!
//! Nothing here is on a request's path. Admission counts under the lock that it already holds, and its counts
//! are read from here once a second and at each scrape.

mod closed;
mod histograms;
pub mod logs;
mod snapshot;

use metrics::Metadata;
use metrics_exporter_prometheus::BuildError;

pub use self::closed::Closed;
use self::{closed::ClosedCounts, histograms::Histograms};
use crate::session::Context;

/// A flood from many tenants must not become a flood of log lines.
const MAX_REFUSAL_LINES: usize = 100;

/// The exporter asks where a metric comes from, and makes no use of it.
const ORIGIN: Metadata<'static> = Metadata::new(module_path!(), metrics::Level::INFO, None);

#[derive(Debug)]
pub struct Telemetry {
    histograms: Histograms,
    closed: ClosedCounts,
}

impl Telemetry {
    pub fn new() -> Result<Self, BuildError> {
        Ok(Self { histograms: Histograms::new()?, closed: ClosedCounts::default() })
    }

    pub fn note_closed(&self, closed: Closed) {
        self.closed.add(closed);
    }

    /// Records and logs what has happened since the last call.
    pub fn collect(&self, context: &Context) {
        let activity = context.admission.lock().take_activity();
        self.histograms.add(&activity);
        let refusals = activity
            .refusals
            .iter()
            .flat_map(|(tenant, limits)| limits.iter().map(move |(limit, count)| (&**tenant, limit, *count)));
        for (tenant, limit, count) in refusals.take(MAX_REFUSAL_LINES) {
            tracing::warn!(tenant, %limit, count, "refused");
        }
        self.closed.log();
    }

    /// All metrics, in Prometheus's text format.
    pub fn render(&self, context: &Context) -> String {
        self.collect(context);
        snapshot::render(context, &self.closed.totals()) + &self.histograms.render()
    }
}
