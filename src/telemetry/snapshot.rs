//! Counters and gauges, read from their owners at each scrape, so that a series ends with its tenant or node.

use metrics::{Key, Label, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use super::{ORIGIN, status::About};
use crate::{
    admission::{BreakerState, NodeReport, Signal, TenantReport},
    session::Context,
    topology::{Health, NodeStatus},
};

type Labels<'a> = &'a [(&'static str, &'a str)];

/// The counters and gauges of one scrape.
#[derive(Debug)]
pub struct Page(PrometheusRecorder);

impl Page {
    pub fn new() -> Self {
        let page = Self(PrometheusBuilder::new().build_recorder());
        page.gauge("build_info", "1, with the version.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        page
    }

    fn key(name: &str, labels: Labels<'_>) -> Key {
        let labels: Vec<_> =
            labels.iter().map(|(key, value)| Label::new(*key, (*value).to_owned())).collect();
        Key::from_parts(format!("cql_throttle_{name}"), labels)
    }

    pub fn counter(&self, name: &str, help: &'static str, labels: Labels<'_>, value: u64) {
        let key = Self::key(name, labels);
        self.0.describe_counter(key.name_shared(), None, help.into());
        self.0.register_counter(&key, &ORIGIN).increment(value);
    }

    pub fn gauge(&self, name: &str, help: &'static str, labels: Labels<'_>, value: f64) {
        let key = Self::key(name, labels);
        self.0.describe_gauge(key.name_shared(), None, help.into());
        self.0.register_gauge(&key, &ORIGIN).set(value);
    }

    fn tenant(&self, report: &TenantReport) {
        let (tenant, counters) = (("tenant", &*report.name), &report.counters);
        let decision = |outcome, limit: &str, count| {
            let labels = [tenant, ("outcome", outcome), ("limit", limit)];
            self.counter("decisions_total", "Requests, by what became of them and why.", &labels, count);
        };
        decision("admitted", "none", counters.admitted);
        for ((outcome, limit), count) in &counters.decisions {
            decision(outcome.name(), &limit.map_or("none".into(), |limit| limit.to_string()), *count);
        }
        for ((outcome, limit), count) in &counters.observed {
            let labels = [tenant, ("outcome", outcome.name()), ("limit", &limit.to_string())];
            self.counter(
                "observed_total",
                "What limits that are only observed would have done.",
                &labels,
                *count,
            );
        }
        self.gauge(
            "queue_fill_ratio",
            "How full the tenant's queue is, from 0 to 1.",
            &[tenant],
            report.queue_load,
        );
        for (limit, time) in &counters.paused {
            let help = "Time in which a connection was not read, summed over connections.";
            self.gauge(
                "paused_seconds_total",
                help,
                &[tenant, ("limit", &limit.to_string())],
                time.as_secs_f64(),
            );
        }
        for (limit, count) in &counters.connections_refused {
            let help = "Connections that a limit turned away.";
            self.counter("connections_refused_total", help, &[tenant, ("limit", &limit.to_string())], *count);
        }
        for (name, help, value) in [
            ("connections", "Clients that have logged in.", report.connections),
            ("queue_depth", "Requests that wait.", report.queued),
            ("queue_bytes", "The size of the requests that wait.", report.queued_bytes),
            ("in_flight_requests", "Requests that nodes have not answered.", counters.in_flight),
            (
                "in_flight_bytes",
                "The size of the requests in flight and their usual answers.",
                counters.bytes_in_flight,
            ),
        ] {
            self.gauge(name, help, &[tenant], value as f64);
        }
    }

    fn node_load(&self, report: &NodeReport, logins: usize) {
        let node = [("node", &*report.name)];
        self.counter(
            "node_requests_total",
            "Requests forwarded, but for exempt ones.",
            &node,
            report.requests,
        );
        for (signal, name) in [
            (Signal::Backpressure, "backpressure"),
            (Signal::Overloaded, "overloaded"),
            (Signal::Timeout, "timeout"),
            (Signal::Unavailable, "unavailable"),
        ] {
            let count = report.signals.get(&signal).copied().unwrap_or(0);
            self.counter(
                "node_signals_total",
                "Answers in which the node said that it is in trouble.",
                &[node[0], ("signal", name)],
                count,
            );
        }
        let window = report.window.unwrap_or(f64::INFINITY);
        let breaker = match report.breaker {
            BreakerState::Closed => 0.0,
            BreakerState::HalfOpen => 1.0,
            BreakerState::Open => 2.0,
        };
        for (name, help, value) in [
            ("node_in_flight_requests", "Requests that the node has not answered.", report.in_flight as f64),
            ("node_queue_depth", "Requests that wait to go to the node.", report.queued as f64),
            ("node_window", "How many requests the node may have in flight; +Inf while it is open.", window),
            ("node_breaker", "The worst of its breakers: 0 closed, 1 half-open, 2 open.", breaker),
            ("node_logins_waiting", "Logins that wait to go to the node.", logins as f64),
        ] {
            self.gauge(name, help, &node, value);
        }
    }

    fn node_status(&self, status: &NodeStatus) {
        let node = [("node", status.name.as_str())];
        self.gauge("node_connections", "Connections to the node.", &node, status.connections as f64);
        let up = u8::from(status.health != Health::Down).into();
        self.gauge("node_up", "0 if the node was last found to be down.", &node, up);
    }

    pub(super) fn add_snapshot(&self, context: &Context, closed: &[(&'static str, u64)]) {
        let (tenants, nodes, load) = {
            let admission = context.admission.lock();
            (admission.tenant_reports(), admission.node_reports(), admission.load())
        };
        let statuses = context.ring.lock().statuses();
        let overflow = context.admission.lock().overflow();
        for (table, count) in [("prepared", overflow.unknown_statements), ("keys", overflow.shared_keys)] {
            let help = "Requests that found one of the proxy's tables full.";
            self.counter("table_overflows_total", help, &[("table", table)], count);
        }
        let help = "What the proxy holds to know prepared statements.";
        self.gauge("prepared_bytes", help, &[], overflow.prepared_bytes as f64);

        tenants.iter().for_each(|report| self.tenant(report));
        nodes.iter().for_each(|report| self.node_load(report, context.logins.waiting_for(&report.name)));
        statuses.iter().for_each(|status| self.node_status(status));
        for (reason, count) in closed {
            self.counter(
                "connections_closed_total",
                "Connections that ended.",
                &[("reason", reason)],
                *count,
            );
        }
        self.gauge(
            "memory_bytes",
            "What counts towards global.max_memory.",
            &[],
            context.memory.used() as f64,
        );
        self.gauge("load_ratio", "How much of the fullest global budget is used, from 0 to 1.", &[], load);
    }

    pub fn add_about(&self, about: &About, temporary_limits: usize) {
        let About { config, .. } = about;
        for (outcome, count) in &config.reloads {
            self.counter(
                "reloads_total",
                "Changes of the settings, by how they ended.",
                &[("outcome", outcome)],
                *count,
            );
        }
        for (name, help, is_so) in [
            ("ready", "1 if /ready answers 200.", about.ready),
            (
                "config_ok",
                "0 if the last change failed or was rolled back.",
                config.error.is_none() && config.rolled_back.is_none(),
            ),
            (
                "restart_needed",
                "1 if a changed setting waits for a restart.",
                !config.needs_restart.is_empty(),
            ),
            ("canary_active", "1 while a changed policy is on trial.", about.canary.is_some()),
        ] {
            self.gauge(name, help, &[], u8::from(is_so).into());
        }
        if let Some(version) = config.policy_version {
            self.gauge("policy_version", "The published policy that is in force, or 0.", &[], version as f64);
            self.gauge(
                "etcd_up",
                "0 while etcd cannot be followed.",
                &[],
                u8::from(config.etcd_error.is_none()).into(),
            );
        }
        self.gauge(
            "temporary_limits",
            "Limits set by `limit` that have not expired.",
            &[],
            temporary_limits as f64,
        );
    }

    pub fn render(&self) -> String {
        // The exporter's counters are whole numbers, and it spells infinity as Rust does.
        let text = self.0.handle().render();
        text.replace("_seconds_total gauge\n", "_seconds_total counter\n").replace("} inf\n", "} +Inf\n")
    }
}
