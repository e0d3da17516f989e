//! A store that fails.

use std::time::Instant;

use super::{await_share, folder, grpc_url, in_fleet};
use crate::support::*;

const TENANTS: &str = "[defaults]\nfleet_rate = '1/h'\non_limit = 'reject'\n\
    [[tenants]]\nname = 'open'\non_failure = 'open'\n\
    [[tenants]]\nname = 'closed'\nfleet_rate = '1000/s'\non_failure = 'closed'\n\
    [[tenants]]\nname = 'holds'\nfleet_rate = '20/s'";

/// Of a hundred requests at once.
fn passed(client: &mut Client) -> usize {
    client.send(0..100, &Request::read());
    client.receive_many(100).iter().filter(|reply| reply.is_result()).count()
}

fn each_policy_holds(url: &str, fail: impl FnOnce(), mend: impl FnOnce()) {
    let node = Node::start();
    let proxy = Proxy::start(&node, &in_fleet(TENANTS, url));
    let mut clients = ["open", "closed", "holds"].map(|user| proxy.client(user));
    let mut outcome = || {
        let [open, closed, holds] = &mut clients;
        let [open, closed] = [open, closed].map(passed);
        let began = Instant::now();
        let holds = passed(holds);
        // A busy machine can take so long that 20/s lets more pass. Such a round is checked, and then repeated.
        let refilled = (20.0 * began.elapsed().as_secs_f64()) as usize;
        assert!(holds <= 5 + refilled, "{holds} passed");
        (open, closed > 0, (1..=5).contains(&holds))
    };
    await_eq("what passes", (0, true, true), &mut outcome);
    await_share(&proxy, "tenant:holds", 100.0);

    fail();
    await_eq("what passes without the store", (100, false, true), &mut outcome);
    proxy.await_metric("fleet_store_up", &[], 0);
    await_eq("whether status says so", true, || {
        proxy.command(&["status"]).contains("the fleet's store is unreachable")
    });
    await_eq("whether the refusal says why", true, || {
        let reply = proxy.client("closed").ask(&Request::read());
        !reply.is_result() && reply.overloaded().contains("closed while the store is unreachable")
    });

    mend();
    await_eq("what passes once it is back", (0, true, true), &mut outcome);
    proxy.await_metric("fleet_store_up", &[], 1);
}

#[test]
fn each_policy_holds_while_the_store_is_dead() {
    let store = std::cell::RefCell::new(Server::valkey());
    let url = store.borrow().url("redis");
    each_policy_holds(&url, || store.borrow_mut().kill(), || store.borrow_mut().restart());
}

#[test]
fn each_policy_holds_while_a_quota_server_s_store_is_frozen() {
    let store = Server::valkey();
    let server = Proxy::quota_server(folder(), &in_fleet("", &store.url("redis")));
    let fail = || {
        store.signal("STOP");
        await_eq("the server's /ready", 503, || server.get("/ready").0);
    };
    each_policy_holds(&grpc_url(&server), fail, || store.signal("CONT"));
}

#[test]
fn a_proxy_that_has_never_reached_the_store_takes_its_expected_share() {
    let node = Node::start();
    let config = in_fleet("defaults.fleet_rate = '100/s'", &format!("redis://{}", fresh_ip()))
        + "expected_proxies = 4";
    let proxy = Proxy::start(&node, &config);
    proxy.client("etl").read();
    proxy.await_metric("fleet_store_up", &[], 0);
    await_share(&proxy, "tenant:etl", 25.0);
}

#[test]
fn the_share_of_a_proxy_that_is_cut_off_is_not_given_to_the_others() {
    let (node, store) = (Node::start(), Server::valkey());
    let servers = [(); 2].map(|()| Proxy::quota_server(folder(), &in_fleet("", &store.url("redis"))));
    let policy = "defaults = { fleet_rate = '50/s', on_limit = 'reject' }";
    let proxies = servers.each_ref().map(|server| Proxy::start(&node, &in_fleet(policy, &grpc_url(server))));
    let loads = proxies.each_ref().map(|proxy| Load::open(proxy.client("etl"), Request::read(), 200));
    proxies.iter().for_each(|proxy| await_share(proxy, "tenant:etl", 50.0));

    servers[0].signal("STOP");
    proxies[0].await_log(&[("message", "the fleet's store is unreachable")]);
    let reports = || servers[1].metrics().get("quota_server_calls_total", &[("method", "Report")]).unwrap();
    let before = reports();
    await_eq("whether thirty more reports have come", true, || reports() > before + 30.0);
    let [held, granted] = proxies
        .each_ref()
        .map(|proxy| proxy.metrics().get("fleet_share_ratio", &[("quota", "tenant:etl")]).unwrap());
    assert!((0.5..1.05).contains(&(held + granted)), "{held} and {granted}");
    loads.into_iter().for_each(|load| drop(load.stop()));
}

#[test]
fn shares_are_held_while_the_store_is_down_and_the_tenant_rests() {
    let (node, mut store) = (Node::start(), Server::valkey());
    let config = in_fleet("defaults = { fleet_rate = '100/s', on_limit = 'reject' }", &store.url("redis"));
    let proxies = [(); 2].map(|()| Proxy::start(&node, &config));
    let loads = [(&proxies[0], 300), (&proxies[1], 100)]
        .map(|(proxy, rate)| Load::open(proxy.client("etl"), Request::read(), rate));
    await_share(&proxies[0], "tenant:etl", 72.5);
    await_share(&proxies[1], "tenant:etl", 27.5);
    store.kill();
    proxies.iter().for_each(|proxy| proxy.await_metric("fleet_store_up", &[], 0));
    let shares = || {
        proxies.each_ref().map(|proxy| proxy.metrics().get("fleet_share_ratio", &[("quota", "tenant:etl")]))
    };
    let held = shares();
    loads.into_iter().for_each(|load| drop(load.stop()));

    // A lease gives its share back after a rest of 3 s.
    let uptime = || proxies[1].json(&["status"])["proxies"][0]["uptime_seconds"].as_u64().unwrap();
    let rested = uptime() + 6;
    await_eq("whether the tenant has rested", true, || uptime() >= rested);
    assert_eq!(shares(), held);
}

#[test]
fn a_proxy_moves_to_the_next_quota_server_and_follows_a_failover() {
    let (node, mut cluster) = (Node::start(), valkey_cluster(1));
    let seeds: Vec<_> = cluster.iter().map(|server| server.url("redis")).collect();
    let mut servers =
        Vec::from([(); 2].map(|()| Proxy::quota_server(folder(), &format!("fleet.store = {seeds:?}"))));
    let urls: Vec<_> = servers.iter().map(grpc_url).collect();
    let proxy = Proxy::start(
        &node,
        &format!("fleet.store = {urls:?}\ndefaults = {{ fleet_rate = '50/s', on_limit = 'reject' }}"),
    );
    let load = Load::open(proxy.client("etl"), Request::read(), 100);
    let reports = |server: &Proxy| {
        server
            .metrics()
            .get("quota_server_calls_total", &[("method", "Report"), ("outcome", "ok")])
            .unwrap_or(0.0)
    };

    drop(servers.remove(eventually(|| {
        servers.iter().position(|server| reports(server) > 0.0).ok_or("none is used".into())
    })));
    await_eq("whether the other is used", true, || reports(&servers[0]) > 0.0);

    let shard = shard_of(&cluster, "tenant:etl");
    cluster[shard].kill();
    proxy.await_metric("fleet_store_up", &[], 0);
    let before = reports(&servers[0]);
    await_eq("whether reports are taken again", true, || reports(&servers[0]) > before + 5.0);
    load.stop();
}
