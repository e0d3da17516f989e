//! Quotas across proxies, with real Valkey and etcd. `make bench-fleet` measures how closely they are held.

mod failures;
mod limits;
mod policy;
mod quota_server;
mod quotas;
mod script;
mod usage;

use std::{collections::BTreeMap, sync::Arc};

use tempfile::TempDir;

use crate::support::*;

/// Settings for a proxy that reports to `url`. They end inside `[fleet]`.
fn in_fleet(policy: &str, url: &str) -> String {
    format!("{policy}\n[fleet]\nstore = '{url}'\n")
}

fn folder() -> Arc<TempDir> {
    TempDir::new().unwrap().into()
}

fn grpc_url(server: &Proxy) -> String {
    format!("grpc://{}", server.listen)
}

/// Waits until the proxy's share of a quota is within 3 points of `percent`.
#[track_caller]
fn await_share(proxy: &Proxy, quota: &str, percent: f64) {
    eventually(|| match proxy.metrics().get("fleet_share_ratio", &[("quota", quota)]) {
        Some(share) if (share * 100.0 - percent).abs() <= 3.0 => Ok(()),
        seen => Err(format!("the share of {quota} is {seen:?}, not {percent}%")),
    });
}

/// The requests of each tenant, as `usage` or `spool` prints them. `None` if the command fails.
fn requests(proxy: &Proxy, command: &str) -> Option<BTreeMap<String, u64>> {
    let rows: Vec<serde_json::Value> = serde_json::from_str(&proxy.with_file(&[command, "--json"]).1).ok()?;
    let mut sums = BTreeMap::new();
    for row in rows {
        *sums.entry(row["tenant"].as_str().unwrap().into()).or_default() += row["requests"].as_u64().unwrap();
    }
    Some(sums)
}

#[track_caller]
fn await_usage(proxy: &Proxy, expected: &[(&str, u64)]) {
    let expected = expected.iter().map(|(tenant, count)| (tenant.to_string(), *count)).collect();
    await_eq("the usage", Some(expected), || requests(proxy, "usage"));
}
