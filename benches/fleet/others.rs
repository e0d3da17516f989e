//! How soon a policy arrives, and what a fleet costs its store.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use cql_throttle::{
    config::fleet::Remote,
    fleet::{
        hour_now,
        store::{Entry, Store, Use},
    },
    limit::pool::Report,
};
use testkit::{DEADLINE, Load, Node, Request, Server, figures::Figure, fresh_ip};

use crate::{Proxy, rig::PROXIES};

pub fn policy() -> Vec<Figure> {
    let (node, etcd) = (Node::start(), Server::etcd(fresh_ip(), "http", ""));
    let proxies =
        [(); PROXIES].map(|()| Proxy::start(&node, &format!("etcd.endpoints = '{}'", etcd.url("http"))));
    let times = (1..=10).map(|version| {
        fs::write(proxies[0].folder.path().join("policy.toml"), format!("defaults.weight = {version}"))
            .unwrap();
        let began = Instant::now();
        assert_eq!(proxies[0].with_file(&["policy", "publish", "policy.toml"]).0, 0);
        proxies.iter().for_each(|proxy| proxy.await_metric("policy_version", &[], version));
        began.elapsed().as_secs_f64()
    });
    vec![Figure::at_most("from the command's start to all eight, worst s", times.fold(0.0, f64::max), 1.0)]
}

/// A number from a Valkey's `INFO`, that follows `name`.
fn stat(store: &Server, name: &str) -> f64 {
    let info = store.ask("info everything");
    let (_, rest) = info.split_once(name).unwrap_or_default();
    rest.split([',', '\r', '\n']).next().unwrap().parse().unwrap_or(0.0)
}

/// The calls a second that one real proxy makes, with so many tenants that each send 20 requests a second.
fn calls(store: &Server, tenants: usize, quota: &str) -> f64 {
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        &format!(
            "defaults = {{ fleet_rate = '{quota}', on_limit = 'reject' }}\nfleet.store = '{}'",
            store.url("redis")
        ),
    );
    let _loads: Vec<_> = (0..tenants)
        .map(|tenant| Load::open(proxy.client(&format!("{quota}{tenant}")), Request::read(), 20))
        .collect();
    sleep(Duration::from_secs(2));
    let (before, began) = (stat(store, "cmdstat_evalsha:calls="), Instant::now());
    sleep(Duration::from_secs(5));
    (stat(store, "cmdstat_evalsha:calls=") - before) / began.elapsed().as_secs_f64()
}

/// The store's CPU in microseconds and traffic in bytes for a report, and its memory for a proxy and tenant. Ten
/// thousand pairs report, in quotas of this many proxies.
fn costs(store: &Server, proxies: u64) -> [f64; 3] {
    const PAIRS: u64 = 10_000;
    const ROUNDS: u64 = 10;
    store.ask("flushall");
    let read = || {
        let [cpu, bytes] =
            [["used_cpu_sys:", "used_cpu_user:"], ["total_net_input_bytes:", "total_net_output_bytes:"]];
        [
            stat(store, cpu[0]) + stat(store, cpu[1]),
            stat(store, bytes[0]) + stat(store, bytes[1]),
            stat(store, "used_memory:"),
        ]
    };
    let before = read();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client =
            Store::open(Some(&Remote { urls: vec![store.url("redis")], ..Remote::default() }), DEADLINE);
        for (round, first) in
            (1..=ROUNDS).flat_map(|round| (0..PAIRS).step_by(10).map(move |first| (round, first)))
        {
            let entry = |pair: u64| {
                let id = (pair + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
                let report = Report {
                    seat: id,
                    host: id,
                    sequence: round,
                    quota: 1e4,
                    admitted: 9,
                    demand: 90.5,
                    next_in: 5.0,
                    ..Report::default()
                };
                let used = Use { run: id, hour: hour_now(), total: 9 * round };
                Entry { name: format!("tenant:t{}", pair / proxies), report: Some(report), used: Some(used) }
            };
            let entries: Vec<_> = (first..first + 10).map(entry).collect();
            assert!(client.report("default", &entries, None).await.iter().all(Result::is_ok));
        }
    });
    let (after, reports) = (read(), (PAIRS * ROUNDS) as f64);
    [
        (after[0] - before[0]) * 1e6 / reports,
        (after[1] - before[1]) / reports,
        (after[2] - before[2]) / PAIRS as f64,
    ]
}

pub fn store_load() -> Vec<Figure> {
    let store = Server::valkey();
    let idle = calls(&store, 0, "unlimited");
    let mut figures = vec![Figure::note("calls a second, for a proxy", idle)];
    for (what, quota) in
        [("at its quota", "10/s"), ("under half of it", "1000/s"), ("with none", "unlimited")]
    {
        figures.push(Figure::note(
            &format!("and for each of its tenants {what}"),
            (calls(&store, 20, quota) - idle) / 20.0,
        ));
    }
    for proxies in [1, 10, 1000] {
        let names = ["CPU for a report, us", "bytes for a report", "memory for a proxy and tenant, bytes"];
        figures.extend(
            names
                .into_iter()
                .zip(costs(&store, proxies))
                .map(|(name, value)| Figure::note(&format!("{proxies} to a quota: {name}"), value.round())),
        );
    }
    figures
}
