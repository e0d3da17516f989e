//! What the proxy says about itself.

use std::sync::atomic::Ordering::Relaxed;

use super::Proxy;
use crate::{
    moment::Moment,
    policy::Enforcement,
    telemetry::{
        Page,
        status::{About, CanaryStatus, Status},
    },
};

impl Proxy {
    /// `Err` says why new clients should go elsewhere.
    pub fn readiness(&self) -> Result<(), &'static str> {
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

    pub fn status(&self) -> Status {
        let now = self.now();
        let (tenants, nodes) = self.telemetry.rows(&self.context, now);
        let limits = self.context.admission.lock().temporaries(now);
        Status { proxy: self.about(now), limits, tenants, nodes }
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let (page, secrets, now) = (Page::new(), self.secrets(), self.now());
        let limits = self.context.admission.lock().temporaries(now).len();
        let about = self.about(now);
        page.add_about(&about, limits);
        let help = "0 while temporary limits and rollbacks cannot be kept in state_dir.";
        page.gauge("state_ok", help, &[], u8::from(about.state_error.is_none()).into());
        let own = [
            ("tls", secrets.acceptor.as_ref().and_then(|tls| tls.expires)),
            ("admin.tls", secrets.admin_acceptor.as_ref().and_then(|tls| tls.expires)),
            ("cassandra.tls", secrets.connector.as_ref().and_then(|tls| tls.expires)),
        ];
        for (section, expires) in own.into_iter().filter_map(|(section, expires)| Some((section, expires?))) {
            let help = "When the proxy's certificate expires, in seconds since 1970.";
            page.gauge("certificate_expiry_timestamp_seconds", help, &[("section", section)], expires as f64);
        }
        #[cfg(feature = "fleet")]
        self.fleet.get().into_iter().for_each(|member| member.add_metrics(&page));
        self.telemetry.render(&self.context, &page, now)
    }
}
