//! Metrics, logs, traces, rankings and the status.
//!
//! Nothing here is on a request's path. Admission counts under the lock that it already holds, sessions take a
//! few samples, and both are collected from here once a second and whenever somebody asks.

mod closed;
mod decisions;
mod histograms;
mod history;
pub mod logs;
pub mod rankings;
mod refusals;
mod seen;
mod snapshot;
mod spread;
pub mod status;
pub mod traces;
pub mod trouble;

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    io,
    sync::Arc,
    time::Duration,
};

use metrics::Metadata;
use parking_lot::Mutex;

pub use self::{closed::Closed, snapshot::Page, spread::Spread};
use self::{
    closed::ClosedCounts,
    decisions::DecisionLog,
    histograms::Histograms,
    history::{History, RECENT},
    rankings::{Disclosure, Rankings},
    refusals::Refusals,
    seen::Seen,
    status::Row,
    traces::Traces,
};
use crate::{
    admission::BreakerState,
    config,
    moment::Moment,
    policy::{Rate, RuleMatcher},
    session::{Context, samples::Sample},
    topology::Health,
};

/// More samples than the sampler takes in the time that rankings cover.
const MAX_SAMPLES: usize = 16_384;

/// The exporter asks where a metric comes from, and makes no use of it.
const ORIGIN: Metadata<'static> = Metadata::new(module_path!(), metrics::Level::INFO, None);

#[derive(Debug, Default)]
struct Recent {
    tenants: History,
    nodes: History,
    samples: VecDeque<Sample>,
    decisions: DecisionLog,
    refusals: Refusals,
    seen: Seen,
}

#[derive(Debug)]
pub struct Telemetry {
    histograms: Histograms,
    closed: ClosedCounts,
    recent: Mutex<Recent>,
    pub traces: Option<Arc<Traces>>,
    disguise: RandomState,
}

impl Telemetry {
    pub fn new(traces: Option<&config::Traces>) -> io::Result<Self> {
        Ok(Self {
            histograms: Histograms::default(),
            closed: ClosedCounts::default(),
            recent: Mutex::default(),
            traces: traces.map(Traces::start).transpose().map_err(io::Error::other)?.map(Arc::new),
            disguise: RandomState::new(),
        })
    }

    pub fn set_decision_rate(&self, rate: Option<Rate>) {
        self.recent.lock().decisions.rate = rate;
    }

    pub fn note_closed(&self, closed: Closed) {
        self.closed.add(closed);
    }

    pub fn note_lag(&self, lag: Duration) {
        self.histograms.add_lag(lag);
    }

    /// Collects, and writes the log lines that count things. It is called once a second, however often others ask.
    pub fn tick(&self, context: &Context, now: Moment) {
        context.sampler.next_round();
        self.collect(context, now);
        self.recent.lock().refusals.log();
        self.closed.log();
    }

    /// Records what has happened since the last call.
    fn collect(&self, context: &Context, now: Moment) {
        let recent = &mut *self.recent.lock();
        let activity = context.admission.lock().take_activity();
        self.histograms.add(&activity, now);

        let Recent { tenants, nodes, samples, decisions, refusals, seen } = recent;
        refusals.add(&activity);
        tenants.advance(now);
        nodes.advance(now);
        activity.times.iter().for_each(|(name, times)| tenants.add(name, Some(times), 0, now));
        activity
            .refusals
            .iter()
            .for_each(|(name, limits)| tenants.add(name, None, limits.values().sum(), now));
        activity.latencies.iter().for_each(|(name, times)| nodes.add(name, Some(times), 0, now));
        activity.node_refusals.iter().for_each(|(name, count)| nodes.add(name, None, *count, now));

        let fresh = context.sampler.collect();
        decisions.write(&fresh, now);
        fresh.iter().for_each(|sample| seen.add(sample));
        if let Some(traces) = &self.traces {
            fresh.iter().filter(|sample| sample.choice.traced).for_each(|sample| traces.export(sample, now));
        }
        samples.retain(|sample| now - sample.ended < RECENT);
        samples.extend(fresh.into_iter().filter(|sample| sample.choice.weight > 0));
        samples.drain(..samples.len().saturating_sub(MAX_SAMPLES));
        samples.shrink_to(samples.len() * 2);
    }

    /// All metrics, in Prometheus's text format. `page` holds those that others keep.
    pub fn render(&self, context: &Context, page: &Page, now: Moment) -> String {
        self.collect(context, now);
        page.add_snapshot(context, &self.closed.totals());
        page.render() + &self.histograms.render()
    }

    pub fn rankings(&self, context: &Context, disclosure: Disclosure, now: Moment) -> Rankings {
        self.collect(context, now);
        let seconds = (now - Moment::START).clamp(Duration::from_secs(1), RECENT).as_secs_f64();
        let recent = self.recent.lock();
        let samples: Vec<_> = recent.samples.iter().collect();
        Rankings::of(&samples, seconds, disclosure, |id| self.disguise.hash_one(id))
    }

    /// The flags of `limit` whose values in `matcher` fit nothing that the proxy has seen lately.
    pub fn unseen(&self, context: &Context, matcher: &RuleMatcher, now: Moment) -> Vec<&'static str> {
        self.collect(context, now);
        let tenants = context.admission.lock().tenant_reports();
        // Listed tenants and the proxy's own exist before any client has come.
        let came = tenants.iter().filter(|tenant| {
            tenant.connections > 0 || tenant.counters.admitted > 0 || !tenant.counters.decisions.is_empty()
        });
        self.recent.lock().seen.lacks(matcher, came.map(|tenant| &*tenant.name))
    }

    /// The status of the tenants, and that of the nodes.
    pub fn rows(&self, context: &Context, now: Moment) -> (Vec<Row>, Vec<Row>) {
        self.collect(context, now);
        let (tenants, nodes) = {
            let admission = context.admission.lock();
            (admission.tenant_reports(), admission.node_reports())
        };
        // New connections need the ring, so its lock must be free again before the wait for another.
        let statuses = context.ring.lock().statuses();
        let recent = self.recent.lock();
        let tenants = tenants.into_iter().map(|report| Row {
            queued: report.queued,
            in_flight: report.counters.in_flight,
            connections: report.connections,
            ..recent.tenants.row(&report.name, now)
        });
        let nodes = statuses.into_iter().map(|status| {
            let report = nodes.iter().find(|report| *report.name == status.name);
            let trouble = match (status.health, report.map(|report| report.breaker)) {
                (Health::Down, _) => Some("down"),
                (_, Some(BreakerState::Open)) => Some("breaker open"),
                (_, Some(BreakerState::HalfOpen)) => Some("breaker half-open"),
                _ => None,
            };
            Row {
                queued: report.map_or(0, |report| report.queued),
                in_flight: report.map_or(0, |report| report.in_flight),
                connections: status.connections,
                trouble: trouble.map(Into::into),
                ..recent.nodes.row(&status.name, now)
            }
        });
        // The proxy's own tenants are always there, and seldom in use.
        let is_shown = |row: &Row| {
            !row.name.starts_with('(') || *row != Row { name: row.name.clone(), ..Row::default() }
        };
        (tenants.filter(is_shown).collect(), nodes.collect())
    }
}
