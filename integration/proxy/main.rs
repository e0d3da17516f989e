//! The real binary between raw clients and mock nodes, for faults and load that Cassandra cannot be made to produce.

#![allow(clippy::disallowed_methods, reason = "tests read the clock and use cassandra-protocol as an oracle")]

mod admin;
mod bad_input;
mod balancer;
mod breaker;
mod canary;
mod certificate_logins;
mod colocate;
mod colocated;
mod commands;
mod compatibility;
mod connection_limit;
mod customers;
mod deadlines;
mod disconnects;
mod discovery;
mod environment;
mod examples;
mod exempt;
mod field;
mod first_run;
#[cfg(feature = "fleet")]
mod fleet;
mod gateway;
mod handover;
mod hard_limits;
mod health;
mod history;
mod logins;
mod memory;
mod merging;
mod messages;
mod node_time;
mod observe;
mod on_limit;
mod prepared;
mod presets;
mod priorities;
mod ramps;
mod reload;
mod restarts;
mod ring_changes;
mod rules;
mod schema_agreement;
mod sidecar;
mod status;
mod stopping;
mod support;
mod temporary;
mod tenants;
mod timeouts;
mod tls;
mod top;
mod traces;
mod versions;
mod window;

/// One request, and then none for an hour.
const ONE_AN_HOUR: &str = "[defaults]\nrate = '1/h'\non_limit = 'reject'\n";

/// The text of a refusal, as `Reply::overloaded` gives it.
fn exceeded(tenant: &str, limit: &str) -> String {
    format!("cql-throttle: tenant \"{tenant}\" exceeded {limit}")
}

/// The refusal that `ONE_AN_HOUR` leads to.
fn spent(tenant: &str) -> String {
    exceeded(tenant, "rate (1/h); retry after N ms")
}
