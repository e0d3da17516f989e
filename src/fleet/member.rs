//! A proxy's part in its fleet: it reports use, takes grants, and spools what it cannot deliver.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    mem,
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use opentelemetry::trace::SpanKind;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::{
    hour_now,
    spool::Spool,
    store::{Entry, MAX_ENTRIES, Store, Use},
    usage::Usage,
};
use crate::{
    admission::{Outgoing, TENANT_QUOTA},
    config::fleet::Fleet,
    limit::{REPORT_PERIOD, pool::Report},
    liveness::LIVENESS,
    moment::Moment,
    session::Context,
    state::TemporaryLimits,
    telemetry::{Page, last_error::LastError, status::FleetStatus, traces::Traces},
};

/// Shorter than a lease waits for its grant, and longer than a quota server waits for its own store.
const TIMEOUT: Duration = Duration::from_millis(800);

/// How often the fleet's limits are fetched, and the spool is written and replayed.
const UPKEEP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Member {
    pub settings: Fleet,
    pub(super) store: Store,
    context: Arc<Context>,
    pub(super) limits: Arc<TemporaryLimits>,
    pub(super) syncing: tokio::sync::Mutex<()>,
    traces: Option<Arc<Traces>>,
    started: Instant,
    host: u64,
    usage: Mutex<Usage>,
    spool: Mutex<Spool>,
    /// Whether the last two checks of the store have failed.
    is_down: AtomicBool,
    has_left: AtomicBool,
    /// Why a report has failed, if one has since the last upkeep.
    report_error: Mutex<Option<String>>,
    store_error: LastError,
    spool_error: LastError,
}

impl Member {
    /// Runs in the current runtime. `started` is when the proxy's clock began.
    pub fn start(
        settings: Fleet,
        spool_folder: &Path,
        listen: SocketAddr,
        context: Arc<Context>,
        limits: Arc<TemporaryLimits>,
        traces: Option<Arc<Traces>>,
        started: Instant,
    ) -> Arc<Self> {
        let run = fastrand::u64(..);
        let mut host = DefaultHasher::new();
        (gethostname::gethostname(), listen).hash(&mut host);
        let member = Arc::new(Self {
            store: Store::open(settings.store.as_ref(), TIMEOUT),
            spool: Mutex::new(Spool::new(spool_folder, run, settings.max_spool_size)),
            settings,
            context,
            limits,
            syncing: tokio::sync::Mutex::default(),
            traces,
            started,
            host: host.finish(),
            usage: Mutex::new(Usage::new(run)),
            is_down: AtomicBool::new(false),
            has_left: AtomicBool::new(false),
            report_error: Mutex::default(),
            store_error: LastError::default(),
            spool_error: LastError::default(),
        });
        LIVENESS.spawn_finite("quota report", Arc::clone(&member).report_periodically());
        LIVENESS.spawn("fleet", Arc::clone(&member).run_upkeep());
        member
    }

    fn now(&self) -> Moment {
        Moment::START + self.started.elapsed()
    }

    /// Each proxy has a phase of its own, so that the store's load is even.
    async fn report_periodically(self: Arc<Self>) {
        let mut ticks = interval_at(Instant::now() + REPORT_PERIOD.mul_f64(fastrand::f64()), REPORT_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            if self.has_left.load(Relaxed) {
                return;
            }
            // A lease has one report under way at a time, which bounds these tasks.
            for batch in self.take_batches(false) {
                LIVENESS.spawn_finite("quota report", Arc::clone(&self).send(batch));
            }
        }
    }

    /// Retries travel apart, so that a shard that is down does not hold up the others' grants.
    fn take_batches(&self, leaving: bool) -> Vec<Vec<(Outgoing, Entry)>> {
        let reports = self.context.admission.take_reports(self.is_down.load(Relaxed), leaving, self.now());
        let mut usage = self.usage.lock();
        let hour = hour_now();
        let entries = reports.into_iter().map(|sent| {
            let used = sent.tenant.as_ref().and_then(|tenant| usage.add(tenant, sent.used, hour));
            let entry = Entry {
                name: sent.name.clone(),
                report: Some(Report { host: self.host, ..sent.report }),
                used,
            };
            (sent, entry)
        });
        let (retries, others): (Vec<_>, Vec<_>) = entries.partition(|(sent, _)| sent.is_retry);
        others.chunks(MAX_ENTRIES).chain(retries.chunks(MAX_ENTRIES)).map(<[_]>::to_vec).collect()
    }

    async fn send(self: Arc<Self>, batch: Vec<(Outgoing, Entry)>) {
        let (sent, entries): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let span = self.traces.as_ref().and_then(|traces| traces.begin("report", SpanKind::Client, None));
        let grants =
            self.store.report(&self.settings.name, &entries, span.as_ref().map(|(_, own)| *own)).await;
        let mut admission = self.context.admission.lock();
        let now = self.now();
        sent.iter()
            .zip(&grants)
            .for_each(|(sent, grant)| admission.on_grant(sent, grant.as_ref().ok().copied(), now));
        drop(admission);
        let mut usage = self.usage.lock();
        for ((sent, entry), grant) in sent.iter().zip(&entries).zip(&grants) {
            if let Some((tenant, used)) = sent.tenant.as_ref().zip(entry.used) {
                usage.record_outcome(tenant, used, grant.is_ok());
            }
        }
        if let Some(error) = grants.into_iter().find_map(Result::err) {
            *self.report_error.lock() = Some(error);
        }
    }

    async fn run_upkeep(self: Arc<Self>) {
        let mut failed_before = false;
        loop {
            let synced = self.sync_limits(None).await;
            self.is_down.store(mem::replace(&mut failed_before, synced.is_err()) && synced.is_err(), Relaxed);
            let problem = self.report_error.lock().take().or(synced.err());
            self.store_error.record(problem, "the fleet's store is unreachable", "the fleet's store is back");
            Arc::clone(&self).write_spool(false).await;
            if !failed_before {
                self.replay().await;
            }
            sleep(UPKEEP.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn write_spool(self: Arc<Self>, is_last: bool) {
        let write = LIVENESS.run_blocking("spool", move || {
            let mut spool = self.spool.lock();
            let hour = hour_now();
            let counts = self.usage.lock().take_undelivered(is_last);
            let dropped = spool.dropped;
            let outcome = spool.add(counts, hour).and_then(|()| spool.adopt(hour));
            self.spool_error.record(
                outcome.err().map(|error| error.to_string()),
                "the spool cannot be kept on disk",
                "the spool is on disk again",
            );
            if spool.dropped > dropped {
                tracing::error!(requests = spool.dropped - dropped, "the spool has dropped counts of use");
            }
        });
        write.await;
    }

    /// One batch each time, so that a store that has just come back is not flooded. It carries no report, and so
    /// leaves the live bucket alone.
    async fn replay(&self) {
        let mut counts = self.spool.lock().oldest(MAX_ENTRIES);
        if counts.is_empty() {
            return;
        }
        let entries = counts.iter().map(|(key, count)| Entry {
            name: format!("{TENANT_QUOTA}{}", key.tenant),
            report: None,
            used: Some(Use { run: key.run, hour: key.hour, total: count.total }),
        });
        let mut outcomes =
            self.store.report(&self.settings.name, &entries.collect::<Vec<_>>(), None).await.into_iter();
        counts.retain(|_| outcomes.next().is_some_and(|outcome| outcome.is_ok()));
        self.spool.lock().remove(&counts);
    }

    /// Gives its shares back, and leaves no use uncounted.
    pub async fn leave(self: Arc<Self>) {
        self.has_left.store(true, Relaxed);
        join_all(self.take_batches(true).into_iter().map(|batch| Arc::clone(&self).send(batch))).await;
        self.write_spool(true).await;
    }

    pub fn status(&self) -> FleetStatus {
        FleetStatus {
            name: self.settings.name.clone(),
            store_error: self.store_error.get(),
            spool_error: self.spool_error.get(),
            spool_bytes: self.spool.lock().size,
        }
    }

    pub fn add_metrics(&self, page: &mut Page) {
        let leases = self.context.admission.lease_reports();
        for lease in &leases {
            let quota = [("quota", lease.name.as_str())];
            let help = "Requests that a quota has passed in this proxy.";
            page.counter("fleet_admitted_total", help, &quota, lease.admitted);
            let help = "Requests a second that the whole fleet may send.";
            page.gauge("fleet_quota", help, &quota, lease.quota.per_second());
            page.gauge("fleet_share_ratio", "This proxy's share of the quota.", &quota, lease.share);
        }
        let FleetStatus { store_error, spool_error, spool_bytes, .. } = self.status();
        let is_up = store_error.is_none() && !leases.iter().any(|lease| lease.is_failing);
        page.gauge("fleet_store_up", "0 while any part of the store does not answer.", &[], is_up);
        page.gauge("fleet_spool_ok", "0 while the spool cannot be kept on disk.", &[], spool_error.is_none());
        page.gauge("fleet_spool_bytes", "The size of the spool.", &[], spool_bytes);
        let fill = spool_bytes as f64 / self.settings.max_spool_size as f64;
        page.gauge("fleet_spool_fill_ratio", "How full the spool is, from 0 to 1.", &[], fill);
        let spool = self.spool.lock();
        let help = "Requests that may be missing from the totals.";
        page.counter("fleet_spool_dropped_total", help, &[], spool.dropped);
        let help = "Lines of spools that could not be read.";
        page.counter("fleet_spool_damaged_total", help, &[], spool.damaged);
    }
}
