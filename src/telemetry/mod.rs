//! Metrics, logs, traces, rankings and the status.
//!
//! Nothing here is on a request's path. Admission counts under the lock that it already holds, sessions take a
//! few samples, and the proxy hands both over once a second and whenever somebody asks. No lock of theirs is taken here.

mod closed;
mod decisions;
mod histograms;
pub(crate) mod last_error;
mod last_minute;
pub(crate) mod logs;
mod node_time;
mod page;
pub(crate) mod rankings;
mod refusals;
mod runaways;
mod seen;
mod snapshot;
pub(crate) mod status;
pub(crate) mod traces;

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    io,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

pub(crate) use self::{closed::Closed, page::Page, snapshot::Snapshot};
use self::{
    closed::ClosedCounts,
    decisions::DecisionLog,
    histograms::{Histograms, Series},
    last_minute::{LastMinute, RECENT},
    node_time::NodeTime,
    rankings::{Disclosure, Rankings},
    refusals::Refusals,
    runaways::Runaways,
    seen::Seen,
    status::{Row, RunawayStatus},
    traces::Traces,
};
use crate::{
    admission::{Activity, GivingWay, Runaway, TenantReport},
    config,
    history::{Recorder, Stretch},
    limit::BreakerState,
    moment::Moment,
    policy::{Rate, RuleMatcher},
    session::samples::Sample,
    statement::Catalog,
    topology::Health,
};

/// More samples than the sampler takes in the time that rankings cover.
const MAX_SAMPLES: usize = 16_384;

#[derive(Debug, Default)]
struct Collected {
    tenants: LastMinute,
    nodes: LastMinute,
    samples: VecDeque<Sample>,
    decisions: DecisionLog,
    refusals: Refusals,
    seen: Seen,
    histograms: Histograms,
    node_time: NodeTime,
    runaways: Runaways,
}

#[derive(Debug)]
pub(crate) struct Telemetry {
    /// It has its own lock, since the threads that serve requests add to it.
    lag: Mutex<Series>,
    closed: ClosedCounts,
    collected: Mutex<Collected>,
    pub recorder: Arc<Mutex<Recorder>>,
    pub traces: Option<Arc<Traces>>,
    /// Hides the ids of partitions and customers from callers who may not see them.
    id_hasher: RandomState,
}

impl Telemetry {
    pub(crate) fn new(traces: Option<&config::Traces>) -> io::Result<Self> {
        Ok(Self {
            lag: Mutex::default(),
            closed: ClosedCounts::default(),
            collected: Mutex::default(),
            recorder: Arc::default(),
            traces: traces.map(Traces::start).transpose()?.map(Arc::new),
            id_hasher: RandomState::new(),
        })
    }

    pub(crate) fn set_decision_rate(&self, rate: Option<Rate>) {
        self.collected.lock().decisions.rate = rate;
    }

    pub(crate) fn record_closed(&self, closed: Closed) {
        self.closed.add(closed);
    }

    pub(crate) fn record_lag(&self, lag: Duration) {
        self.lag.lock().add(lag.as_secs_f64(), 1);
    }

    /// Ends a second of the history, and writes the log lines that count things. It is called once a second, however
    /// often others ask. `at` is the wall clock.
    pub(crate) fn tick(&self, runaways: Vec<Runaway>, catalog: &Catalog, at: u64, now: Moment) {
        let mut collected = self.collected.lock();
        collected.refusals.log();
        collected.runaways.update(runaways, catalog);
        collected.node_time.forget_idle(now);
        drop(collected);
        self.closed.log();
        self.recorder.lock().tick(catalog, at, now).iter().for_each(log_stretch);
    }

    /// Ends what would otherwise go unreported.
    pub(crate) fn stop(&self) {
        self.recorder.lock().end_stretches().iter().for_each(log_stretch);
        self.traces.iter().for_each(|traces| traces.stop());
    }

    pub(crate) fn runaways(&self) -> Vec<RunawayStatus> {
        self.collected.lock().runaways.0.clone()
    }

    /// Records what `take` says has happened since the last call. `take` runs under the lock, so that a
    /// concurrent caller cannot report while activity has been taken but not yet recorded.
    pub(crate) fn collect(
        &self,
        take: impl FnOnce() -> (Activity, Vec<Sample>),
        catalog: &Catalog,
        now: Moment,
    ) {
        let Collected { tenants, nodes, samples, decisions, refusals, seen, histograms, node_time, .. } =
            &mut *self.collected.lock();
        let (activity, fresh) = take();
        // The catalog may have forgotten a statement that was prepared long ago.
        fresh.iter().for_each(|sample| catalog.learn(&sample.statement, &[]));
        let count = |tenant: &_, table: &_, seconds| node_time.add(tenant, table, seconds, now);
        self.recorder.lock().add(&activity, catalog, count);
        histograms.add(&activity, now);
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
    pub(crate) fn render(&self, mut page: Page, snapshot: &Snapshot) -> String {
        snapshot.add_to(&mut page);
        self.closed.add_to(&mut page);
        let collected = self.collected.lock();
        collected.runaways.add_to(&mut page);
        let (histograms, node_time) = (collected.histograms.clone(), collected.node_time.clone());
        drop(collected);
        histograms.add_to(&mut page);
        node_time.add_to(&mut page);
        let help = "How late a timer rings, and so how long a request waits for a thread.";
        page.histogram("loop_lag_seconds", help, &[], *self.lag.lock());
        page.render()
    }

    pub(crate) fn rankings(&self, disclosure: Disclosure, now: Moment) -> Rankings {
        let seconds = (now - Moment::START).clamp(Duration::from_secs(1), RECENT).as_secs_f64();
        let collected = self.collected.lock();
        let samples: Vec<_> = collected.samples.iter().collect();
        Rankings::of(&samples, seconds, disclosure, |id| self.id_hasher.hash_one(id))
    }

    /// The flags of `limit` whose values in `matcher` fit nothing that the proxy has seen lately.
    pub(crate) fn unseen(&self, matcher: &RuleMatcher, tenants: &[TenantReport]) -> Vec<&'static str> {
        // Listed tenants and the proxy's own exist before any client has come.
        let came = tenants.iter().filter(|tenant| {
            tenant.connections > 0 || tenant.counters.admitted > 0 || !tenant.counters.decisions.is_empty()
        });
        self.collected.lock().seen.unmatched_flags(matcher, came.map(|tenant| &*tenant.name))
    }

    /// The status of the tenants, and that of the nodes.
    pub(crate) fn rows(&self, snapshot: &Snapshot, now: Moment) -> (Vec<Row>, Vec<Row>) {
        let Snapshot { tenants, nodes, statuses, .. } = snapshot;
        let collected = self.collected.lock();
        let tenants = tenants.iter().map(|report| Row {
            queued: report.queued,
            in_flight: report.counters.in_flight,
            connections: report.connections,
            ..collected.tenants.row(&report.name, now)
        });
        let nodes = statuses.iter().map(|status| {
            let report = nodes.iter().find(|report| *report.name == status.name);
            let trouble = match (status.health, report.map(|report| report.breaker)) {
                (Health::Down, _) => Some("down"),
                (_, Some(BreakerState::Open)) => Some("breaker open"),
                (_, Some(BreakerState::HalfOpen)) => Some("breaker half-open"),
                _ => None,
            };
            let giving_way = report.and_then(|report| report.giving_way.as_ref()).map(describe_giving_way);
            Row {
                queued: report.map_or(0, |report| report.queued),
                in_flight: report.map_or(0, |report| report.in_flight),
                connections: status.connections,
                trouble: trouble.map(Into::into).or(giving_way),
                ..collected.nodes.row(&status.name, now)
            }
        });
        // The proxy's own tenants are always there, and seldom in use.
        let is_shown = |row: &Row| {
            !row.name.starts_with('(') || *row != Row { name: row.name.clone(), ..Row::default() }
        };
        (tenants.filter(is_shown).collect(), nodes.collect())
    }
}

fn describe_giving_way(GivingWay { held_back, protected }: &GivingWay) -> String {
    let names: Vec<_> = held_back.iter().map(|name| format!("{name:?}")).collect();
    format!("holding back {} for the target_p99 of {protected:?}", names.join(", "))
}

fn log_stretch(stretch: &Stretch) {
    let Stretch { limit, node, tenant, outline, delayed, refused, others_p99_ms, .. } = stretch;
    tracing::info!(
        began = %humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + Duration::from_secs(stretch.began)),
        seconds = stretch.seconds(),
        node = &**node,
        limit,
        tenant = &**tenant,
        statement = stretch.statement.map(tracing::field::display),
        outline = &**outline,
        delayed,
        refused,
        others_p99_ms,
        "held back"
    );
}
