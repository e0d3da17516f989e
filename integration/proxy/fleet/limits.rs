//! A fleet's temporary limits, when the store or a proxy forgets them.

use std::time::Duration;

use cql_throttle::{
    config::fleet::Remote,
    fleet::store::{Change, Restore, Store},
    policy::{Subject, TemporaryLimit},
};

use super::{folder, grpc_url, in_fleet};
use crate::{
    exceeded,
    restarts::{fixed_address, restart},
    support::*,
};

const KEY: &str = "cql-throttle:1:default:limits";

/// Gives the limit's id.
fn limit(proxy: &Proxy, tenant: &str) -> String {
    let set = proxy.json(&[
        "limit",
        "--tenant",
        tenant,
        "--fleet-rate",
        "1/h",
        "--on-limit",
        "reject",
        "--for",
        "1h",
    ]);
    set["limits"][0]["id"].as_str().unwrap().into()
}

#[track_caller]
fn await_limits(proxy: &Proxy, expected: &[&String]) {
    await_eq("the limits", expected.iter().map(ToString::to_string).collect::<Vec<_>>(), || {
        let limits: Vec<TemporaryLimit> = serde_json::from_str(&proxy.get("/limits").1).unwrap();
        limits.into_iter().map(|limit| limit.id).collect()
    });
}

#[track_caller]
fn expect_limited(proxy: &Proxy, tenant: &str) {
    let mut client = proxy.client(tenant);
    client.send(0..2, &Request::read());
    let refusal = client.receive_many(2)[1].overloaded();
    assert_eq!(refusal, exceeded(tenant, "temporary.fleet_rate (1/h); retry after N ms"));
}

#[test]
fn a_limit_outlives_a_store_that_restarts_empty_together_with_every_proxy() {
    let (node, mut store) = (Node::start(), Server::valkey());
    let config = in_fleet(&fixed_address(), &store.url("redis"));
    let proxy = Proxy::start(&node, &config);
    let id = limit(&proxy, "bad");
    store.restart();
    await_limits(&Proxy::start(&node, &in_fleet("", &store.url("redis"))), &[&id]);
    expect_limited(&proxy, "bad");
    assert_eq!(proxy.count_log(&[("message", "temporary limit removed")]), 0);

    store.kill();
    let proxy = restart(proxy, "KILL", &node, &config);
    expect_limited(&proxy, "bad");
    store.restart();
    await_limits(&Proxy::start(&node, &in_fleet("", &store.url("redis"))), &[&id]);
}

#[test]
fn a_proxy_that_is_full_of_its_own_limits_takes_the_fleet_s() {
    let (node, server) = (Node::start(), Proxy::quota_server(folder(), ""));
    let proxy = Proxy::start(&node, &in_fleet("", &grpc_url(&server)));
    for n in 0..256 {
        let own = format!(r#"{{"id": "{n:08x}", "on": {{"tenant": "t{n}"}}, "deny": true, "seconds": 600}}"#);
        assert_eq!(proxy.http("POST /limits", "Content-Type: application/json\r\n", &own).0, 200);
    }
    limit(&proxy, "bad");
    expect_limited(&proxy, "bad");
}

#[test]
fn a_limit_outlives_a_quota_server_that_has_no_store() {
    let (node, server) = (Node::start(), Proxy::quota_server(folder(), ""));
    let config = in_fleet("", &grpc_url(&server));
    let proxy = Proxy::start(&node, &config);
    let id = limit(&proxy, "bad");
    let listen = server.listen.to_string();
    server.stop("KILL");
    let _server =
        Proxy::spawn(binary().args(["quota-server", "--listen", &listen, "--admin", "127.0.0.1:0"]));
    await_limits(&Proxy::start(&node, &config), &[&id]);
}

#[test]
fn a_removed_limit_is_brought_back_neither_by_a_proxy_that_was_down_nor_by_a_snapshot() {
    let (node, mut store) = (Node::start(), Server::valkey());
    let config = in_fleet(&fixed_address(), &store.url("redis"));
    let (absent, present) =
        (Proxy::start(&node, &config), Proxy::start(&node, &in_fleet("", &store.url("redis"))));
    let removed = limit(&absent, "first");
    await_limits(&present, &[&removed]);
    assert_eq!(store.ask("save").trim(), "OK");
    let state = absent.folder.clone();
    absent.stop("KILL");
    present.command(&["limit", "--remove", &removed]);
    let kept = limit(&present, "second");

    store.restart();
    await_eq("whether the store has the later limit", true, || {
        store.ask(&format!("hkeys {KEY}")).contains("second")
    });
    let absent = Proxy::in_folder(state, &[node.address()], &config, &[]);
    [&absent, &present].iter().for_each(|proxy| await_limits(proxy, &[&kept]));

    // The first release removes a limit with no more than this.
    store.ask(&format!("del {KEY}"));
    [&absent, &present].iter().for_each(|proxy| await_limits(proxy, &[]));
}

#[tokio::test]
async fn a_cluster_and_a_quota_server_s_memory_restore_alike() {
    let cluster = valkey_cluster(0);
    let remote = Remote { urls: vec![cluster[0].url("redis")], ..Remote::default() };
    let order = |id: &str, tenant: &str| TemporaryLimit {
        id: id.into(),
        on: Subject { tenant: Some(tenant.into()), ..Subject::default() },
        seconds: 600,
        ..TemporaryLimit::default()
    };
    let put = |id, tenant| Change::Put(order(id, tenant).into());
    let restore = |limits: &[TemporaryLimit], removed: &[(&str, Duration)]| {
        let removed = removed.iter().map(|(id, ago)| (id.to_string(), ago.as_secs_f64())).collect();
        Change::Restore(Restore { limits: limits.to_vec(), removed })
    };
    let long_ago = Duration::from_secs(300);
    for store in [Store::open(Some(&remote), DEADLINE), Store::open(None, DEADLINE)] {
        for (change, expected, why) in [
            (restore(&[order("a", "one"), order("b", "two")], &[]), "a b", "they were lost"),
            (Change::Remove("a".into()), "b", "it is removed"),
            (restore(&[order("a", "one")], &[]), "b", "it was not lost"),
            (put("c", "two"), "c", "it has the same subject"),
            (restore(&[order("d", "two")], &[]), "c", "the operator's is the later one"),
            (restore(&[], &[("c", long_ago)]), "c", "it has been set again since"),
            (restore(&[order("e", "three")], &[]), "c e", "it was lost"),
            (restore(&[order("f", "three")], &[("e", long_ago)]), "c f", "a stale copy gives way"),
        ] {
            let limits = store.limits("default", Some(change)).await.unwrap();
            let mut ids: Vec<_> = limits.into_iter().map(|limit| limit.id).collect();
            ids.sort();
            assert_eq!(ids.join(" "), expected, "{why}");
        }
    }
}
