//! What the proxy says about itself.

use std::{sync::atomic::Ordering::Relaxed, time::UNIX_EPOCH};

use super::Proxy;
use crate::{
    moment::Moment,
    policy::{Enforcement, RuleMatcher},
    telemetry::{
        Page, Snapshot,
        rankings::{Disclosure, Rankings},
        status::{About, CanaryStatus, Status},
    },
};

fn wall_clock() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Proxy {
    /// `Err` says why new clients should go elsewhere.
    pub(crate) fn readiness(&self) -> Result<(), &'static str> {
        if self.stopping.load(Relaxed) {
            return Err("the proxy is stopping");
        }
        self.context.ring.lock().is_ready().then_some(()).ok_or("no node accepts connections")
    }

    fn about(&self, now: Moment) -> About {
        let (ready, config) = (self.readiness().is_ok(), self.config_status.lock().clone());
        #[cfg(feature = "fleet")]
        let fleet = self.fleet.get().map(|member| member.status());
        #[cfg(not(feature = "fleet"))]
        let fleet = None;
        let state_error = self.limits.error().or_else(|| self.canary_file.error());
        let admission = self.context.admission.lock();
        About {
            state_error,
            history_error: self.history.error(),
            fleet,
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: (now - Moment::START).as_secs(),
            observing: admission.policy().mode == Enforcement::Observe,
            ready,
            stopping: self.stopping.load(Relaxed),
            config,
            canary: admission.canary_report(now).map(|report| CanaryStatus {
                connections_percent: report.percent,
                seconds_left: report.ends_in.as_secs(),
                refused_percent: report.own.refused_percent(),
                others_refused_percent: report.others.refused_percent(),
            }),
        }
    }

    /// Hands telemetry what has happened since the last call, and gives the time.
    fn collect(&self) -> Moment {
        let now = self.now();
        let take = || {
            let activity = self.context.admission.take_activity();
            (activity, self.context.sampler.collect())
        };
        self.telemetry.collect(take, &self.context.catalog, now);
        now
    }

    /// It is called once a second.
    pub(crate) fn tick_telemetry(&self) {
        self.context.sampler.next_round();
        let now = self.collect();
        self.telemetry.tick(self.context.admission.runaways(), &self.context.catalog, wall_clock(), now);
    }

    pub(super) fn save_history(&self) {
        self.history.save(wall_clock());
    }

    /// Reports and stores what has happened since the last time, before the process ends.
    pub(crate) fn stop_telemetry(&self) {
        self.tick_telemetry();
        self.save_history();
        self.telemetry.stop();
    }

    fn snapshot(&self) -> Snapshot {
        let context = &self.context;
        let tenants = context.admission.tenant_reports();
        let nodes = context.admission.node_reports();
        let load = context.admission.lock().load();
        let overflow = context.admission.lock().overflow();
        let statuses = context.ring.lock().statuses();
        let logins_waiting = nodes.iter().map(|node| context.logins.waiting_for(&node.name)).collect();
        Snapshot {
            tenants,
            nodes,
            statuses,
            logins_waiting,
            overflow,
            load,
            memory_bytes: context.memory.used() as u64,
        }
    }

    pub(crate) fn rankings(&self, disclosure: Disclosure) -> Rankings {
        self.telemetry.rankings(disclosure, self.collect())
    }

    /// The flags of `limit` whose values in `matcher` fit nothing that the proxy has seen lately.
    pub(crate) fn unseen(&self, matcher: &RuleMatcher) -> Vec<&'static str> {
        self.collect();
        self.telemetry.unseen(matcher, &self.snapshot().tenants)
    }

    pub(crate) fn status(&self) -> Status {
        let now = self.collect();
        let (tenants, nodes) = self.telemetry.rows(&self.snapshot(), now);
        let limits = self.context.admission.lock().temporaries(now);
        let stretches = self.telemetry.recorder.lock().stretches();
        Status {
            proxy: self.about(now),
            limits,
            tenants,
            nodes,
            runaways: self.telemetry.runaways(),
            stretches,
        }
    }

    /// In Prometheus's text format.
    pub(crate) fn metrics(&self) -> String {
        let now = self.collect();
        let mut page = Page::new();
        self.about(now).add_to(&mut page);
        let limits = self.context.admission.lock().temporaries(now).len();
        page.gauge("temporary_limits", "Limits set by `limit` that have not expired.", &[], limits as f64);
        for (section, expires) in self.secrets().expiries() {
            let help = "When the proxy's certificate expires, in seconds since 1970.";
            page.gauge("certificate_expiry_timestamp_seconds", help, &[("section", section)], expires as f64);
        }
        #[cfg(feature = "fleet")]
        self.fleet.get().into_iter().for_each(|member| member.add_metrics(&mut page));
        self.telemetry.render(page, &self.snapshot())
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, thread, time::Duration};

    use super::*;
    use crate::config::{Config, Secrets};

    /// A new connection needs the ring, so it would wait for as long as a report does.
    #[tokio::test]
    async fn a_report_that_waits_for_telemetry_does_not_hold_the_ring() {
        let folder = tempfile::tempdir().unwrap();
        let node = TcpListener::bind("127.0.0.1:0").unwrap();
        let text = format!(
            "listen = '127.0.0.1:0'\nstate_dir = {:?}\ncassandra = {{ nodes = '{}', topology = 'gateway' }}",
            folder.path(),
            node.local_addr().unwrap()
        );
        let proxy =
            Proxy::start(&Config::parse(&text, "p.toml").unwrap(), Secrets::default(), false).unwrap();
        thread::scope(|scope| {
            let reporter = scope.spawn(|| (0..2000).for_each(|_| drop((proxy.status(), proxy.metrics()))));
            // It runs under telemetry's lock, so it would wait for ever for a reporter that had the ring.
            let take_ring = || {
                assert!(proxy.context.ring.try_lock_for(Duration::from_secs(20)).is_some(), "deadlock");
                Default::default()
            };
            while !reporter.is_finished() {
                proxy.telemetry.collect(take_ring, &proxy.context.catalog, proxy.now());
            }
        });
    }
}
