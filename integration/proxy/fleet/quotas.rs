//! `fleet_rate` on each kind of store.

use std::fs;

use super::{await_share, await_usage, folder, grpc_url, in_fleet};
use crate::{
    exceeded,
    restarts::{reads, restart},
    support::*,
};

/// Two proxies with demand of 3 to 1 get their shares, the second gets all once the first has stopped, and the
/// store counts each request that was sent.
fn shares_follow_demand(start: impl Fn(&Node, &str) -> Proxy) {
    let node = Node::start();
    let [first, second] =
        [(); 2].map(|()| start(&node, "defaults = { fleet_rate = '100/s', on_limit = 'reject' }"));
    let loads = [(&first, 300), (&second, 100)]
        .map(|(proxy, rate)| Load::open(proxy.client("etl"), Request::read(), rate));
    await_share(&first, "tenant:etl", 72.5);
    await_share(&second, "tenant:etl", 27.5);
    let [heavy, light] = loads;
    assert!(heavy.stop().errors.count > 0);
    first.await_positive("decisions_total", &[("outcome", "refused"), ("limit", "fleet_rate")]);
    assert!(first.stop("TERM").0.success());
    await_share(&second, "tenant:etl", 100.0);
    light.stop();
    second.await_idle();
    await_usage(&second, &[("etl", node.executed().len() as u64)]);
}

#[test]
fn on_one_server_with_a_password_the_usual_acl_and_mutual_tls() {
    let (authority, keys) = (Authority::new("ca"), folder());
    fs::write(keys.path().join("ca.pem"), authority.pem()).unwrap();
    fs::write(keys.path().join("password"), "s3cret/@:\n").unwrap();
    let ip = fresh_ip();
    authority.write(keys.path(), "own", &["own", &ip.to_string()]);
    let at = keys.path().display();
    let tls = format!(
        "--port 0 --tls-port 6379 --tls-cert-file {at}/own.pem --tls-key-file {at}/own.key --tls-ca-cert-file {at}/ca.pem"
    );
    let store = Server::valkey_at(
        ip,
        &format!("{tls} --user default off --user proxy on >s3cret/@: ~cql-throttle:* +@all -@dangerous"),
    );
    let login = format!(
        "user = 'proxy'\npassword_file = '{at}/password'\ntls = {{ ca_file = '{at}/ca.pem', cert_file = '{at}/own.pem', key_file = '{at}/own.key' }}"
    );
    shares_follow_demand(|node, policy| {
        Proxy::start(node, &(in_fleet(policy, &store.url("rediss")) + &login))
    });

    fs::write(keys.path().join("password"), "wrong-password").unwrap();
    let proxy = Proxy::start(&Node::start(), &(in_fleet("", &store.url("rediss")) + &login));
    let error = proxy.await_log(&[("message", "the fleet's store is unreachable")])["error"].to_string();
    assert!(error.to_lowercase().contains("password") && !proxy.log().contains("wrong-password"), "{error}");
}

#[test]
fn on_a_cluster_and_through_a_quota_server_in_front_of_it() {
    let cluster = valkey_cluster(0);
    for shard in &cluster {
        assert_eq!(shard.ask("acl setuser default -@dangerous").trim(), "OK");
    }
    shares_follow_demand(|node, policy| Proxy::start(node, &in_fleet(policy, &cluster[0].url("valkey"))));
    let server = Proxy::quota_server(folder(), &in_fleet("", &cluster[1].url("redis")));
    shares_follow_demand(|node, policy| {
        Proxy::start(node, &(in_fleet(policy, &grpc_url(&server)) + "name = 'other'"))
    });
}

#[test]
fn a_replica_is_passed_over_also_where_there_is_no_hello() {
    for older in ["", "--rename-command HELLO other"] {
        let primary = Server::valkey_at(fresh_ip(), older);
        let replica = Server::valkey_at(fresh_ip(), &format!("{older} --replicaof {} 6379", primary.ip));
        let node = Node::start();
        let proxy = Proxy::start(&node, &in_fleet("", &replica.url("redis")));
        let error = proxy.await_log(&[("message", "the fleet's store is unreachable")])["error"].to_string();
        assert!(error.contains("it is a replica"), "{error}");

        let proxy =
            Proxy::start(&node, &format!("fleet.store = {:?}", [replica.url("redis"), primary.url("redis")]));
        proxy.client("etl").read();
        await_usage(&proxy, &[("etl", 1)]);
    }
}

#[test]
fn through_a_quota_server_that_is_alone() {
    let server = Proxy::quota_server(folder(), "");
    shares_follow_demand(|node, policy| Proxy::start(node, &in_fleet(policy, &grpc_url(&server))));
}

#[test]
fn a_rule_and_all_traffic_can_have_one_and_it_can_be_observed() {
    let (node, store) = (Node::start(), Server::valkey());
    for (policy, limit, quota) in [
        ("global.fleet_rate = '1/h'", "global.fleet_rate", "global"),
        ("rules = [{ name = 'r', fleet_rate = '1/h' }]", "rules.r.fleet_rate", "rule:r"),
    ] {
        let proxy = Proxy::start(
            &node,
            &in_fleet(&format!("defaults.on_limit = 'reject'\n{policy}"), &store.url("redis")),
        );
        let mut client = proxy.client("app");
        client.read();
        assert_eq!(
            client.ask(&Request::read()).overloaded(),
            exceeded("app", &format!("{limit} (1/h); retry after N ms"))
        );
        proxy.await_metric("fleet_admitted_total", &[("quota", quota)], 1);

        proxy.reload(&in_fleet(
            &format!("mode = 'observe'\ndefaults.on_limit = 'reject'\n{policy}"),
            &store.url("redis"),
        ));
        (0..3).for_each(|_| _ = client.read());
        proxy.await_metric("observed_total", &[("limit", limit)], 2);
        proxy.await_metric("fleet_admitted_total", &[("quota", &format!("observed:{quota}"))], 1);
    }
}

#[test]
fn a_quota_that_a_reload_adds_with_its_fleet_has_no_effect_until_a_restart() {
    let (node, store) = (Node::start(), Server::valkey());
    let proxy = Proxy::start(&node, "");
    let policy = "defaults = { fleet_rate = '1/h', rate = '1/h', burst = 5, on_limit = 'reject' }";
    let config = in_fleet(policy, &store.url("redis"));
    let passed = |proxy: &Proxy| (0..8).filter(|_| reads(proxy, "etl")).count();
    proxy.reload(&config);
    assert_eq!(passed(&proxy), 5);
    assert!(proxy.command(&["status"]).contains("a restart is needed for fleet, fleet_rate"));
    assert_eq!(passed(&restart(proxy, "TERM", &node, &config)), 1);
}

#[test]
fn a_request_that_was_charged_before_a_reload_added_a_quota_can_be_refunded() {
    let (node, store) = (Node::start(), Server::valkey());
    let policy = "global.max_in_flight = 1\ndefaults.max_wait = '1min'";
    let proxy = Proxy::start(&node, policy);
    let (mut stayer, mut leaver) = (proxy.client("app"), proxy.client("app"));
    node.hold();
    stayer.send([0], &Request::read());
    node.await_in_flight(1);
    // It passes its tenant's limits, and waits for the global one.
    leaver.send([0], &Request::read());
    proxy.await_metric("queue_depth", &[("tenant", "app")], 1);
    proxy.reload(&in_fleet(&format!("{policy}\ndefaults.fleet_rate = '1000/s'"), &store.url("redis")));
    drop(leaver);
    proxy.await_metric("queue_depth", &[("tenant", "app")], 0);
    node.resume();
    stayer.expect_results([0]);
    drop(stayer);
    proxy.await_idle();
}

#[test]
fn under_backpressure_requests_wait_for_the_quota_and_none_fails() {
    let (node, store) = (Node::start(), Server::valkey());
    let proxy = Proxy::start(&node, &in_fleet("defaults.fleet_rate = '200/s'", &store.url("redis")));
    let mut client = proxy.client("etl");
    client.send(0..300, &Request::read());
    client.expect_results(0..300);
    proxy.await_positive("decisions_total", &[("outcome", "delayed"), ("limit", "fleet_rate")]);
}

#[test]
fn a_temporary_limit_reaches_every_proxy_and_new_ones_and_ends() {
    let (node, store, server) = (Node::start(), Server::valkey(), Proxy::quota_server(folder(), ""));
    for url in [store.url("redis"), grpc_url(&server)] {
        let start = || Proxy::start(&node, &in_fleet("", &url));
        let (first, second) = (start(), start());
        let limit = |rate, lasts| {
            first.json(&[
                "limit",
                "--tenant",
                "etl",
                "--fleet-rate",
                rate,
                "--on-limit",
                "reject",
                "--for",
                lasts,
            ])
        };
        limit("5/s", "1h");
        let id = limit("1/h", "1h")["limits"][0]["id"].as_str().unwrap().to_owned();
        let proxies = [&first, &second, &start()];
        for proxy in proxies {
            await_eq("the limits", 1, || proxy.get("/limits").1.matches("\"1/h\"").count());
            proxy.await_metric("temporary_limits", &[], 1);
            let mut client = proxy.client("etl");
            client.send(0..2, &Request::read());
            assert!(client.receive_many(2)[1].overloaded().contains("temporary.fleet_rate (1/h)"));
        }
        second.command(&["limit", "--remove", &id]);
        proxies.iter().for_each(|proxy| proxy.await_metric("temporary_limits", &[], 0));
        limit("1/h", "5s");
        proxies.iter().for_each(|proxy| drop(proxy.await_log(&[("message", "temporary limit expired")])));
        first.await_metric("temporary_limits", &[], 0);
    }
    let alone = Proxy::start(&node, "");
    let (code, _, stderr) = run(binary().args([
        "limit",
        "--tenant",
        "a",
        "--fleet-rate",
        "1/s",
        "--admin",
        &alone.admin.to_string(),
    ]));
    assert!(code == 1 && stderr.contains("needs a proxy that has [fleet]"), "{stderr}");
}
