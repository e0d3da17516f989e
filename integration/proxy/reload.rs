//! Changing the settings under open connections.

use std::{fs, os::unix::fs::symlink};

use crate::{ONE_AN_HOUR, exceeded, spent, support::*};

#[track_caller]
fn await_reloads(proxy: &Proxy, outcome: &str, expected: u32) {
    proxy.await_metric("reloads_total", &[("outcome", outcome)], expected);
}

#[test]
fn a_changed_file_is_taken_up_by_itself() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let mut client = proxy.client("app");
    fs::write(proxy.file(), proxy.complete(ONE_AN_HOUR)).unwrap();
    await_reloads(&proxy, "applied", 1);
    client.read();
    assert_eq!(client.ask(&Request::read()).overloaded(), spent("app"));
}

#[test]
fn a_config_map_s_swap_of_links_is_taken_up() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let folder = proxy.folder.path();
    let swap = |name: &str, config: &str| {
        fs::create_dir(folder.join(name)).unwrap();
        fs::write(folder.join(name).join("proxy.toml"), proxy.complete(config)).unwrap();
        symlink(name, folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    };
    swap("..0", "");
    symlink("..data/proxy.toml", folder.join("link")).unwrap();
    fs::rename(folder.join("link"), proxy.file()).unwrap();
    for round in 1..=3 {
        swap(&format!("..{round}"), &format!("[[tenants]]\nname = 'round{round}'"));
        await_reloads(&proxy, "applied", round);
        proxy.await_metric("connections", &[("tenant", &format!("round{round}"))], 0);
    }
}

#[test]
fn a_bad_empty_or_missing_file_leaves_the_policy_and_says_so_everywhere() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    let mut client = proxy.client("app");
    client.read();
    for (failures, (text, says)) in (1..).zip([
        (Some(proxy.complete("defaults.rat = '5/s'")), "did you mean `rate`"),
        (Some(String::new()), "no node is given"),
        (None, "cannot read the file"),
    ]) {
        text.map_or_else(|| fs::remove_file(proxy.file()), |text| fs::write(proxy.file(), text)).unwrap();
        await_reloads(&proxy, "failed", failures);
        proxy.await_metric("config_ok", &[], 0);
        await_eq("whether the log says why", true, || proxy.log().contains(says));
        let status = proxy.command(&["status"]);
        assert!(status.contains("the last reload failed") && status.contains(says), "{status}");
        assert_eq!(client.ask(&Request::read()).overloaded(), spent("app"));
    }
    proxy.reload("");
    proxy.await_metric("config_ok", &[], 1);
    client.read();
}

#[test]
fn settings_that_need_a_restart_are_named_and_the_rest_is_applied() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    proxy.reload(&format!("threads = 2\nglobal.max_memory = '1GiB'\n{ONE_AN_HOUR}"));
    proxy
        .await_log(&[("message", "some changes need a restart"), ("settings", "threads, global.max_memory")]);
    proxy.await_metric("restart_needed", &[], 1);
    assert!(proxy.command(&["status"]).contains("a restart is needed for threads, global.max_memory"));
    let mut client = proxy.client("app");
    client.read();
    assert_eq!(client.ask(&Request::read()).overloaded(), spent("app"));
    proxy.reload("");
    proxy.await_metric("restart_needed", &[], 0);
}

#[test]
fn buckets_keep_their_level_in_every_scope() {
    for scope in [
        "[global]\n",
        "[[tenants]]\nname = 'app'\n",
        "[[rules]]\nname = 'r'\nper = 'table'\n",
        "[defaults]\nsplit_by = 'keyspace'\n[defaults.each]\n",
    ] {
        let config = |rate, burst| format!("{scope}rate = '{rate}/h'\nburst = {burst}");
        let node = Node::start();
        let proxy = Proxy::start(&node, &config(1, 10));
        let mut client = Login::user("app").option("THROW_ON_OVERLOAD", "1").connect(proxy.listen);
        let mut passed = |offered| (0..offered).filter(|_| client.ask(&Request::read()).is_result()).count();
        assert_eq!(passed(4), 4);
        proxy.reload(&config(1, 10));
        assert_eq!(passed(1), 1);
        proxy.reload(&config(2, 20));
        assert_eq!(passed(20), 10, "{scope}");
    }
}

#[test]
fn what_waits_goes_as_soon_as_its_limit_is_lifted() {
    for limit in ["[global]", "[[tenants]]\nname = 'app'\nmax_queue = 3", "[[rules]]\nname = 'r'"] {
        let node = Node::start();
        let proxy = Proxy::start(&node, &format!("defaults.max_wait = '2h'\n{limit}\nrate = '1/h'"));
        let mut client = proxy.client("app");
        client.read();
        client.send(0..20, &Request::read());
        proxy.await_positive("queue_depth", &[]);
        proxy.reload("");
        client.expect_results(0..20);
        drop(client);
        proxy.await_idle();
    }
}

#[test]
fn a_connection_moves_to_its_new_tenant_with_requests_in_flight_and_waiting() {
    let node = Node::start();
    let config = "adaptive.enabled = false\ndefaults = { max_in_flight = 2, max_wait = '1m' }\n";
    let proxy = Proxy::start(&node, config);
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..5, &Request::read());
    proxy.await_metric("queue_depth", &[("tenant", "app")], 3);

    proxy.reload(&format!(
        "{config}[[tenants]]\nname = 'new'\nmatch.user = 'a*'\nmax_in_flight = 1\non_limit = 'reject'"
    ));
    proxy.await_metric("connections", &[("tenant", "new")], 1);
    client.send([5], &Request::read());
    assert_eq!(client.ask(&Request::read()).overloaded(), exceeded("new", "max_in_flight (1)"));
    node.resume();
    client.expect_results(0..6);
    proxy.await_decisions("app", "delayed", "max_in_flight", 3);
    drop(client);
    proxy.await_idle();
}

#[test]
fn the_log_level_and_the_request_size_change_without_a_restart() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let mut client = proxy.client("app");
    proxy.reload("log.level = 'debug'\nglobal.max_request_size = '1KiB'");
    assert!(
        client.ask(&Request::write_of(2000, Dialect::V4)).error(code::INVALID).contains("max_request_size")
    );
    drop(client);
    proxy.await_log(&[("level", "DEBUG"), ("reason", "client_closed")]);
}

/// Sends the password, and does not wait for the answer.
pub fn begin_login(proxy: &Proxy) -> Client {
    let mut client = Login::user("app").dial(proxy.listen).unwrap();
    client.startup().unwrap().expect(wire::opcode::AUTHENTICATE);
    client.send([0], &Message::AuthResponse(format!("\0app\0{PASSWORD}").into()).into());
    client
}

#[test]
fn max_logins_in_flight_falls_and_rises_during_a_storm() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "global.max_logins_in_flight = 16\ntimeouts.handshake = '1min'");
    let _settled = proxy.client("settled");
    node.configure(|settings| settings.slow_logins = true);
    node.hold();
    let mut storm: Vec<_> = (0..40).map(|_| begin_login(&proxy)).collect();
    proxy.await_metric("node_logins_waiting", &[], 24);
    node.await_in_flight(16);

    proxy.reload("global.max_logins_in_flight = 2\ntimeouts.handshake = '1min'");
    node.release(16);
    proxy.await_metric("connections", &[("tenant", "app")], 16);
    proxy.await_metric("node_logins_waiting", &[], 22);
    node.await_in_flight(2);

    proxy.reload("global.max_logins_in_flight = 10\ntimeouts.handshake = '1min'");
    node.await_in_flight(10);
    node.resume();
    storm.iter_mut().for_each(|client| _ = client.receive().expect(wire::opcode::AUTH_SUCCESS));
}

#[test]
fn a_smaller_max_memory_refuses_no_request_before_the_restart() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    proxy.reload("global.max_memory = '4MiB'");
    proxy.client("app").ask(&Request::write_of(2 << 20, Dialect::V4)).expect_result();
}
