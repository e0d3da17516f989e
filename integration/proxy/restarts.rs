//! What an operator decided outlives the process.

use std::{fs, path::PathBuf, sync::Arc};

use serde_json::Value;

use crate::support::*;

const DENY: &str = "[[rules]]\nname = 'r'\nmatch.kind = 'read'\ndeny = true";
const CANNOT_SAVE: &str =
    "state_dir cannot be used; temporary limits and rollbacks would not survive a restart";

/// Settings with which a later process is the same proxy.
pub fn fixed_address() -> String {
    format!("listen = '{}:9043'\ncassandra.topology = 'gateway'\n", fresh_ip())
}

/// Ends the proxy with a signal, and starts another in its folder.
#[track_caller]
pub fn restart(proxy: Proxy, signal: &str, node: &Node, config: &str) -> Proxy {
    let folder = Arc::clone(&proxy.folder);
    proxy.stop(signal);
    Proxy::in_folder(folder, &[node.address()], config, &[])
}

#[track_caller]
fn take_over(old: &Proxy, node: &Node, config: &str) -> Proxy {
    Proxy::in_folder(Arc::clone(&old.folder), &[node.address()], config, &["--take-over"])
}

pub fn reads(proxy: &Proxy, user: &str) -> bool {
    proxy.client(user).ask(&Request::read()).is_result()
}

/// Gives the limit's id.
fn deny(proxy: &Proxy, tenant: &str, lasts: &str) -> String {
    let set = proxy.json(&["limit", "--tenant", tenant, "--deny", "--for", lasts]);
    set["limits"][0]["id"].as_str().unwrap().into()
}

fn limits(proxy: &Proxy) -> Vec<Value> {
    serde_json::from_str(&proxy.get("/limits").1).unwrap()
}

/// The tenants that have a limit.
fn limited(proxy: &Proxy) -> String {
    let mut names: Vec<_> = limits(proxy).iter().map(|limit| limit["on"]["tenant"].to_string()).collect();
    names.sort();
    names.join(" ").replace('"', "")
}

fn state_file(proxy: &Proxy, name: &str) -> Option<PathBuf> {
    let files = fs::read_dir(proxy.folder.path().join("cql-throttle/proxies")).unwrap();
    files.map(|entry| entry.unwrap().path()).find(|path| path.to_str().unwrap().ends_with(name))
}

/// Sends reads on new connections until the canary has been rolled back.
#[track_caller]
pub fn provoke_rollback(proxy: &Proxy) {
    await_eq("the rollbacks", Some(1.0), || {
        reads(proxy, "app");
        proxy.metrics().get("reloads_total", &[("outcome", "rolled_back")])
    });
}

#[track_caller]
pub fn expect_rolled_back(proxy: &Proxy) {
    assert!((0..4).all(|_| reads(proxy, "app")));
    let metrics = proxy.metrics();
    assert_eq!(["config_ok", "canary_active"].map(|name| metrics.get(name, &[])), [Some(0.0); 2]);
    assert!(proxy.command(&["status"]).contains("the policy was rolled back"));
}

#[test]
fn limits_survive_a_kill_and_a_stop_and_those_that_were_removed_or_replaced_do_not() {
    let (node, config) = (Node::start(), fixed_address());
    let mut proxy = Proxy::start(&node, &config);
    let removed = deny(&proxy, "removed", "1h");
    deny(&proxy, "replaced", "2h");
    proxy.command(&["limit", "--tenant", "replaced", "--rate", "1000/s", "--for", "1h"]);
    proxy.command(&["limit", "--remove", &removed]);
    let id = deny(&proxy, "bad", "1h");
    for signal in ["KILL", "TERM"] {
        proxy = restart(proxy, signal, &node, &config);
        assert_eq!(["bad", "removed", "replaced"].map(|user| reads(&proxy, user)), [false, true, true]);
        assert_eq!(limited(&proxy), "bad replaced");
        assert!(
            limits(&proxy).iter().all(|limit| (3400..=3600).contains(&limit["seconds"].as_u64().unwrap()))
        );
        proxy.await_log(&[("message", "temporary limit restored"), ("id", &id)]);
    }
    proxy.command(&["limit", "--remove", &id]);
    assert!(reads(&restart(proxy, "KILL", &node, &config), "bad"));
}

#[test]
fn a_limit_ends_on_time_and_leaves_no_file() {
    let (node, config) = (Node::start(), fixed_address());
    let proxy = Proxy::start(&node, &config);
    deny(&proxy, "bad", "1s");
    proxy.await_log(&[("message", "temporary limit expired")]);
    let proxy = restart(proxy, "KILL", &node, &config);
    assert_eq!((limited(&proxy), state_file(&proxy, ".limits.json")), (String::new(), None));
}

#[test]
fn in_an_upgrade_in_place_both_processes_have_the_limits_that_either_is_given() {
    let (node, config) = (Node::start(), fixed_address());
    let old = Proxy::start(&node, &config);
    deny(&old, "before", "1h");
    let new = take_over(&old, &node, &config);
    assert_eq!(limited(&new), "before");

    deny(&old, "in-old", "1h");
    deny(&new, "in-new", "1h");
    new.command(&["limit", "--remove", &deny(&old, "removed", "1h")]);
    for proxy in [&old, &new] {
        await_eq("the limits", "before in-new in-old".into(), || limited(proxy));
    }
    deny(&old, "last", "1h");
    assert!(old.stop("USR2").0.success());
    await_eq("the limits", "before in-new in-old last".into(), || limited(&new));
    assert_eq!(["before", "last", "removed"].map(|user| reads(&new, user)), [false, false, true]);
}

#[test]
fn two_proxies_with_one_state_dir_keep_their_own_limits_and_rollbacks() {
    let (node, shared) = (Node::start(), tempfile::tempdir().unwrap());
    let configs = [(); 2].map(|()| format!("state_dir = {:?}\n{}", shared.path(), fixed_address()));
    let [first, second] = configs.each_ref().map(|config| Proxy::start(&node, config));
    let [bad_first, bad_second] = configs.map(|config| format!("{config}canary.connections = '50%'\n{DENY}"));
    deny(&first, "one", "1h");
    deny(&second, "two", "1h");
    first.reload(&bad_first);
    provoke_rollback(&first);

    let first = restart(first, "KILL", &node, &bad_first);
    let second = restart(second, "KILL", &node, &bad_second);
    assert_eq!([limited(&first), limited(&second)], ["one", "two"]);
    assert_eq!([reads(&first, "app"), reads(&second, "app")], [true, false]);
}

#[test]
fn a_folder_that_cannot_be_written_is_reported_and_used_once_it_can() {
    let (node, folder) = (Node::start(), Arc::new(tempfile::tempdir().unwrap()));
    let obstacle = folder.path().join("cql-throttle");
    fs::write(&obstacle, "a file, in which not even root can make a folder").unwrap();
    let config = fixed_address();
    let proxy = Proxy::in_folder(folder, &[node.address()], &config, &[]);
    proxy.await_log(&[("message", CANNOT_SAVE)]);
    proxy.await_metric("state_ok", &[], 0);
    assert!(proxy.command(&["status"]).contains("would not survive a restart"));

    deny(&proxy, "bad", "1h");
    let bad = format!("{config}canary.connections = '50%'\n{DENY}");
    proxy.reload(&bad);
    provoke_rollback(&proxy);
    assert_eq!([reads(&proxy, "bad"), reads(&proxy, "app")], [false, true]);

    fs::remove_file(obstacle).unwrap();
    proxy.await_metric("state_ok", &[], 1);
    let proxy = restart(proxy, "KILL", &node, &bad);
    assert!(!reads(&proxy, "bad"));
    expect_rolled_back(&proxy);
}

#[test]
fn a_file_that_is_damaged_or_from_a_later_version_is_reported_and_left_alone() {
    let (node, config) = (Node::start(), fixed_address());
    let mut proxy = Proxy::start(&node, &config);
    deny(&proxy, "bad", "1h");
    let file = state_file(&proxy, ".limits.json").unwrap();
    let whole = fs::read_to_string(&file).unwrap();
    for text in [&whole.replace("\"format\":1", "\"format\":2"), &whole[..whole.len() / 2]] {
        fs::write(&file, text).unwrap();
        proxy = restart(proxy, "KILL", &node, &config);
        deny(&proxy, "other", "1h");
        assert!(proxy.command(&["status"]).contains("it is damaged, or from a later version; remove it"));
        assert_eq!((limited(&proxy), fs::read_to_string(&file).unwrap()), ("other".into(), text.into()));
    }
    fs::remove_file(file).unwrap();
    proxy.await_metric("state_ok", &[], 1);
    assert_eq!(limited(&restart(proxy, "KILL", &node, &config)), "other");
}

#[test]
fn after_a_rollback_a_restart_has_the_earlier_policy_until_the_file_changes() {
    let (node, address) = (Node::start(), fixed_address());
    let earlier = format!("{address}rules = [{{ name = 'old', match.tenant = 'banned', deny = true }}]");
    let bad = format!("{address}canary.connections = '50%'\n{DENY}");
    let mut proxy = Proxy::start(&node, &earlier);
    proxy.reload(&bad);
    provoke_rollback(&proxy);
    for (signal, more) in [("KILL", ""), ("TERM", "threads = 2\nglobal.max_memory = '1GiB'\n")] {
        proxy = restart(proxy, signal, &node, &format!("{more}{bad}"));
        expect_rolled_back(&proxy);
        assert!(!reads(&proxy, "banned"));
        proxy.await_log(&[("message", "the policy was rolled back; starting with the earlier one")]);
    }

    proxy.signal("HUP");
    proxy.await_metric("canary_active", &[], 1);
    provoke_rollback(&proxy);
    let proxy = restart(proxy, "KILL", &node, &address);
    assert!(reads(&proxy, "banned"));
    proxy.await_metric("config_ok", &[], 1);
    assert_eq!(state_file(&proxy, ".canary.json"), None);
}

#[test]
fn a_restart_does_not_cut_a_canary_short_nor_repeat_one_that_has_passed() {
    let (node, address) = (Node::start(), fixed_address());
    let config = |lasts| format!("{address}canary = {{ connections = '25%', duration = '{lasts}' }}\n{DENY}");
    let refused = |proxy: &Proxy| (0..8).filter(|_| !reads(proxy, "app")).count();
    let proxy = Proxy::start(&node, &address);
    proxy.reload(&config("1h"));
    let proxy = restart(proxy, "KILL", &node, &config("1h"));
    assert_eq!(refused(&proxy), 2);

    proxy.reload(&config("100ms"));
    proxy.await_log(&[("message", "the canary passed; its policy is in force for all connections")]);
    assert_eq!(refused(&restart(proxy, "KILL", &node, &config("1h"))), 8);
}

#[test]
fn in_an_upgrade_in_place_one_process_s_rollback_is_the_other_s_too() {
    let (node, address) = (Node::start(), fixed_address());
    let bad = format!("{address}canary.connections = '99%'\n{DENY}");
    let old = Proxy::start(&node, &address);
    let mut client = old.client("app");
    old.reload(&bad);
    let new = take_over(&old, &node, &bad);
    new.await_metric("canary_active", &[], 1);
    await_eq("whether reads pass", true, || client.ask(&Request::read()).is_result());
    new.await_metric("reloads_total", &[("outcome", "rolled_back")], 1);
    drop(client);
    assert!(old.stop("USR2").0.success());
    expect_rolled_back(&new);
}
