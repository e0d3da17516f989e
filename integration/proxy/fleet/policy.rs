//! Policy from etcd.

use std::{fs, sync::Arc};

use super::folder;
use crate::{
    restarts::{expect_rolled_back, fixed_address, provoke_rollback, restart},
    support::*,
};

const DENY: &str = "[[rules]]\nname = 'r'\nmatch.kind = 'read'\ndeny = true";

fn following(etcd: &Server) -> String {
    format!("etcd.endpoints = '{}'", etcd.url("http"))
}

fn publish(proxy: &Proxy, policy: &str) -> (i32, String, String) {
    fs::write(proxy.folder.path().join("policy.toml"), policy).unwrap();
    proxy.with_file(&["policy", "publish", "policy.toml", "-m", "as a test"])
}

#[track_caller]
fn await_published(proxy: &Proxy, policy: &str) {
    eventually(|| {
        Some(publish(proxy, policy))
            .filter(|(code, ..)| *code != 0)
            .map_or(Ok(()), |(.., stderr)| Err(stderr))
    });
}

fn reads(proxy: &Proxy) -> bool {
    proxy.client("app").ask(&Request::read()).is_result()
}

#[test]
fn a_published_policy_reaches_eight_proxies_an_invalid_one_none_and_it_rolls_back() {
    let (node, etcd) = (Node::start(), Server::etcd(fresh_ip(), "http", ""));
    let proxies = [(); 8].map(|()| Proxy::start(&node, &following(&etcd)));
    let await_all = |version, reading| {
        for proxy in &proxies {
            proxy.await_metric("policy_version", &[], version);
            assert_eq!(reads(proxy), reading);
        }
    };
    await_published(&proxies[0], "[defaults]");
    assert_eq!(
        publish(&proxies[0], &format!("\u{feff}{}", DENY.replace('\n', "\r\n"))).1,
        "published version 2\n"
    );
    await_all(2, false);

    for (policy, says) in [
        ("defaults.rat = '1/s'", "policy.toml:1: defaults.rat"),
        ("threads = 2", "a published policy cannot set this"),
        ("# nothing", "the policy is empty"),
        ("defaults.fleet_rate = '1/s'", "add [fleet]"),
        ("defaults.rate = '${HOME}'", "${HOME}"),
    ] {
        let (code, _, stderr) = publish(&proxies[0], policy);
        assert!(code == 2 && stderr.contains(says), "{stderr}");
    }
    let by_hand =
        r#"{"format": 1, "version": 9, "published": "", "comment": "", "text": "defaults.rat = 1"}"#;
    for (failures, value) in [(1, by_hand), (2, "junk")] {
        let put = ["--endpoints", &etcd.url("http"), "put", "cql-throttle/policy", value];
        assert_eq!(run(tool("etcdctl").args(put)).0, 0);
        proxies
            .iter()
            .for_each(|proxy| proxy.await_metric("reloads_total", &[("outcome", "failed")], failures));
        await_all(2, false);
    }

    assert_eq!(proxies[0].with_file(&["policy", "rollback"]).1, "published version 3\n");
    await_all(3, true);
    proxies[0].await_metric("config_ok", &[], 1);
    let history = proxies[0].with_file(&["policy", "history"]).1;
    assert_eq!(
        history.lines().map(|line| line.rsplit("  ").next().unwrap()).collect::<Vec<_>>(),
        ["COMMENT", "as a test", "as a test", "back to 1"]
    );
    assert_eq!(proxies[0].with_file(&["policy", "show"]).1, "[defaults]");
    assert!(proxies[0].with_file(&["policy", "show", "2"]).1.contains("deny = true"));
    assert!(proxies[0].with_file(&["policy", "rollback", "7"]).2.contains("no such version"));
}

#[test]
fn a_proxy_starts_from_its_cache_while_etcd_is_down_and_catches_up() {
    let (node, mut etcd) = (Node::start(), Server::etcd(fresh_ip(), "http", ""));
    let proxy = Proxy::start(&node, &following(&etcd));
    await_published(&proxy, DENY);
    proxy.await_metric("policy_version", &[], 1);
    assert!(!reads(&Proxy::start(&node, &following(&etcd))));
    proxy.reload(&format!("{}\nglobal.max_queue = 5", following(&etcd)));
    assert!(!reads(&proxy));

    etcd.kill();
    let state = Arc::clone(&proxy.folder);
    drop(proxy);
    assert!(reads(&Proxy::start(&node, &following(&etcd))));
    let proxy = Proxy::in_folder(state, &[node.address()], &following(&etcd), &[]);
    assert!(!reads(&proxy));
    proxy.await_metric("etcd_up", &[], 0);

    etcd.restart();
    await_published(&proxy, "[defaults]");
    await_eq("whether reads pass", true, || reads(&proxy));
    proxy.await_metric("etcd_up", &[], 1);
}

#[test]
fn a_published_canary_rolls_back_and_is_not_cached() {
    let (node, mut etcd) = (Node::start(), Server::etcd(fresh_ip(), "http", ""));
    let proxy = Proxy::start(&node, &following(&etcd));
    await_published(&proxy, "[defaults]");
    proxy.await_metric("policy_version", &[], 1);
    await_published(&proxy, &format!("canary.connections = '50%'\n{DENY}"));
    await_eq("the rollbacks", Some(1.0), || {
        reads(&proxy);
        proxy.metrics().get("reloads_total", &[("outcome", "rolled_back")])
    });
    etcd.kill();
    let proxy = Proxy::in_folder(Arc::clone(&proxy.folder), &[node.address()], &following(&etcd), &[]);
    proxy.await_metric("policy_version", &[], 1);
}

#[test]
fn a_published_policy_that_was_rolled_back_stays_out_until_it_is_published_again() {
    let (node, mut etcd) = (Node::start(), Server::etcd(fresh_ip(), "http", ""));
    let config = fixed_address() + &following(&etcd);
    let bad = format!("canary.connections = '50%'\n{DENY}");
    let proxy = Proxy::start(&node, &config);
    await_published(&proxy, "[defaults]");
    proxy.await_metric("policy_version", &[], 1);
    await_published(&proxy, &bad);
    provoke_rollback(&proxy);

    let proxy = restart(proxy, "KILL", &node, &config);
    proxy.await_metric("config_ok", &[], 0);
    expect_rolled_back(&proxy);
    proxy.await_metric("policy_version", &[], 1);

    etcd.kill();
    let proxy = restart(proxy, "KILL", &node, &config);
    etcd.restart();
    proxy.await_metric("config_ok", &[], 0);
    expect_rolled_back(&proxy);
    assert_eq!(proxy.metrics().get("reloads_total", &[("outcome", "canary")]), Some(0.0));

    await_published(&proxy, &bad);
    proxy.await_metric("canary_active", &[], 1);
}

#[test]
fn a_policy_that_is_cached_from_one_etcd_is_not_taken_for_another_s() {
    let (node, etcd) = (Node::start(), Server::etcd(fresh_ip(), "http", ""));
    let proxy = Proxy::start(&node, &following(&etcd));
    await_published(&proxy, DENY);
    proxy.await_metric("policy_version", &[], 1);
    assert!(reads(&restart(proxy, "KILL", &node, &format!("etcd.endpoints = 'http://{}'", fresh_ip()))));
}

#[test]
fn etcd_may_require_tls_and_a_password() {
    let (authority, keys, ip) = (Authority::new("ca"), folder(), fresh_ip());
    fs::write(keys.path().join("ca.pem"), authority.pem()).unwrap();
    fs::write(keys.path().join("password"), "s3cret").unwrap();
    authority.write(keys.path(), "own", &["own", &ip.to_string()]);
    let at = keys.path().display().to_string();
    let etcd = Server::etcd(ip, "https", &format!("--cert-file {at}/own.pem --key-file {at}/own.key"));
    for command in ["user add root:s3cret", "auth enable"] {
        let options = ["--endpoints", &etcd.url("https"), "--cacert", &format!("{at}/ca.pem")];
        assert_eq!(run(tool("etcdctl").args(options).args(command.split(' '))).0, 0);
    }
    let (node, config) = (
        Node::start(),
        format!("[etcd]\nendpoints = '{}'\ntls.ca_file = '{at}/ca.pem'\n", etcd.url("https")),
    );
    let proxy = Proxy::start(&node, &format!("{config}user = 'root'\npassword_file = '{at}/password'"));
    await_published(&proxy, DENY);
    await_eq("whether reads pass", false, || reads(&proxy));
    Proxy::start(&node, &config).await_metric("etcd_up", &[], 0);
}

#[test]
fn a_user_may_be_set_before_etcd_asks_for_one() {
    let (node, mut etcd, keys) = (Node::start(), Server::etcd(fresh_ip(), "http", ""), folder());
    fs::write(keys.path().join("password"), "s3cret").unwrap();
    let config = format!("{}\netcd.user = 'root'\netcd.password_file = 'password'", following(&etcd));
    let proxy = Proxy::in_folder(keys, &[node.address()], &config, &[]);
    await_published(&proxy, DENY);
    await_eq("whether reads pass", false, || reads(&proxy));

    for command in ["user add root:s3cret", "auth enable"] {
        assert_eq!(
            run(tool("etcdctl").args(["--endpoints", &etcd.url("http")]).args(command.split(' '))).0,
            0
        );
    }
    etcd.restart();
    await_published(&proxy, "[defaults]");
    await_eq("whether reads pass", true, || reads(&proxy));
}
