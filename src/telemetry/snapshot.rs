//! Counters and gauges, read from their owners at each scrape, so that a series ends with its tenant or node.

use super::{Page, status::About};
use crate::{
    admission::{NodeReport, Overflow, Signal, TenantReport},
    limit::BreakerState,
    topology::{Health, NodeStatus},
};

/// What admission and the ring say of themselves.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub tenants: Vec<TenantReport>,
    pub nodes: Vec<NodeReport>,
    pub statuses: Vec<NodeStatus>,
    /// For each of `nodes`.
    pub logins_waiting: Vec<usize>,
    pub overflow: Overflow,
    pub load: f64,
    pub memory_bytes: u64,
}

impl Snapshot {
    pub(super) fn add_to(&self, page: &mut Page) {
        let overflow = &self.overflow;
        for (table, count) in [("prepared", overflow.unknown_statements), ("keys", overflow.shared_keys)] {
            let help = "Requests that found one of the proxy's tables full.";
            page.counter("table_overflows_total", help, &[("table", table)], count);
        }
        let help = "What the proxy holds to know prepared statements.";
        page.gauge("prepared_bytes", help, &[], overflow.prepared_bytes as f64);
        page.gauge("memory_bytes", "What counts towards global.max_memory.", &[], self.memory_bytes);
        page.gauge(
            "load_ratio",
            "How much of the fullest global budget is used, from 0 to 1.",
            &[],
            self.load,
        );

        self.tenants.iter().for_each(|report| add_tenant(page, report));
        self.nodes
            .iter()
            .zip(&self.logins_waiting)
            .for_each(|(report, logins)| add_node(page, report, *logins));
        for status in &self.statuses {
            let node = [("node", status.name.as_str())];
            page.gauge("node_connections", "Connections to the node.", &node, status.connections);
            page.gauge(
                "node_up",
                "0 if the node was last found to be down.",
                &node,
                status.health != Health::Down,
            );
        }
    }
}

fn add_tenant(page: &mut Page, report: &TenantReport) {
    let tenant = ("tenant", &*report.name);
    let counters = &report.counters;
    let mut decision = |outcome, limit: &str, count| {
        let labels = [tenant, ("outcome", outcome), ("limit", limit)];
        page.counter("decisions_total", "Requests, by what became of them and why.", &labels, count);
    };
    decision("admitted", "none", counters.admitted);
    for ((outcome, limit), count) in &counters.decisions {
        decision(outcome.name(), &limit.as_ref().map_or("none".into(), ToString::to_string), *count);
    }
    for ((outcome, limit), count) in &counters.observed {
        let labels = [tenant, ("outcome", outcome.name()), ("limit", &limit.to_string())];
        page.counter(
            "observed_total",
            "What limits that are only observed would have done.",
            &labels,
            *count,
        );
    }
    for (limit, time) in &counters.paused {
        let help = "Time in which a connection was not read, summed over connections.";
        let labels = [tenant, ("limit", &limit.to_string())];
        page.counter("paused_seconds_total", help, &labels, time.as_secs_f64());
    }
    for (limit, count) in &counters.connections_refused {
        let help = "Connections that a limit turned away.";
        page.counter("connections_refused_total", help, &[tenant, ("limit", &limit.to_string())], *count);
    }
    let tenant = &[tenant];
    page.gauge("connections", "Clients that have logged in.", tenant, report.connections);
    page.gauge("queue_depth", "Requests that wait.", tenant, report.queued);
    page.gauge("queue_bytes", "The size of the requests that wait.", tenant, report.queued_bytes);
    page.gauge("queue_fill_ratio", "How full the tenant's queue is, from 0 to 1.", tenant, report.queue_load);
    page.gauge("in_flight_requests", "Requests that nodes have not answered.", tenant, counters.in_flight);
    let help = "The size of the requests in flight and their usual answers.";
    page.gauge("in_flight_bytes", help, tenant, counters.bytes_in_flight);
}

fn add_node(page: &mut Page, report: &NodeReport, logins: usize) {
    let node = ("node", &*report.name);
    for (signal, name) in [
        (Signal::Backpressure, "backpressure"),
        (Signal::Overloaded, "overloaded"),
        (Signal::Timeout, "timeout"),
        (Signal::Unavailable, "unavailable"),
    ] {
        let help = "Answers in which the node said that it is in trouble.";
        let count = report.signals.get(&signal).copied().unwrap_or(0);
        page.counter("node_signals_total", help, &[node, ("signal", name)], count);
    }
    let node = &[node];
    page.counter("node_requests_total", "Requests forwarded, but for exempt ones.", node, report.requests);
    page.gauge("node_in_flight_requests", "Requests that the node has not answered.", node, report.in_flight);
    page.gauge("node_queue_depth", "Requests that wait to go to the node.", node, report.queued);
    page.gauge("node_logins_waiting", "Logins that wait to go to the node.", node, logins as f64);
    let help = "How many requests the node may have in flight; +Inf if that is not limited.";
    page.gauge("node_window", help, node, report.window.unwrap_or(f64::INFINITY));
    let help = "The seconds of node time that it can give in a second, as far as is known.";
    page.gauge("node_capacity", help, node, report.capacity);
    let breaker = match report.breaker {
        BreakerState::Closed => 0.0,
        BreakerState::HalfOpen => 1.0,
        BreakerState::Open => 2.0,
    };
    page.gauge("node_breaker", "The worst of its breakers: 0 closed, 1 half-open, 2 open.", node, breaker);
}

impl About {
    pub(crate) fn add_to(&self, page: &mut Page) {
        let config = &self.config;
        for (outcome, count) in &config.reloads {
            let help = "Changes of the settings, by how they ended.";
            page.counter("reloads_total", help, &[("outcome", outcome)], *count);
        }
        page.gauge("ready", "1 if /ready answers 200.", &[], self.ready);
        let is_ok = config.error.is_none() && config.rolled_back.is_none();
        page.gauge("config_ok", "0 if the last change failed or was rolled back.", &[], is_ok);
        let help = "1 if a changed setting waits for a restart.";
        page.gauge("restart_needed", help, &[], !config.needs_restart.is_empty());
        page.gauge("canary_active", "1 while a changed policy is on trial.", &[], self.canary.is_some());
        let help = "0 while temporary limits, rollbacks or the history cannot be kept in state_dir.";
        page.gauge("state_ok", help, &[], self.state_error.is_none() && self.history_error.is_none());
        if let Some(version) = config.policy_version {
            page.gauge("policy_version", "The published policy that is in force, or 0.", &[], version);
            page.gauge("etcd_up", "0 while etcd cannot be followed.", &[], config.etcd_error.is_none());
        }
    }
}
