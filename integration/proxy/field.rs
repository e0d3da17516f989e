//! Faults that users of other proxies and of drivers have met, where no other file has the case.

use std::{
    fs,
    net::SocketAddr,
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    discovery::{discover, node_behind},
    support::*,
};

#[test]
fn a_loader_of_100_000_rows_is_held_to_its_rate_and_gets_no_error() {
    let (node, rows, in_flight) = (Node::start(), 100_000, 1024);
    let proxy = Proxy::start(&node, "defaults = { rate = '2000/s', preset = 'batch' }");
    let mut loader = proxy.client("loader");
    let (write, began) =
        (Request::execute(&loader.prepare("INSERT INTO app.data (k) VALUES (1)")), Instant::now());
    loader.send(0..in_flight, &write);
    for answered in 0..rows {
        let stream = loader.receive().expect_result().stream;
        (answered + i32::from(in_flight) < rows).then(|| loader.send([stream], &write));
    }
    assert_eq!(node.stats().finished, 100_000);
    assert!(began.elapsed() >= Duration::from_millis(49_800));
}

#[test]
fn five_hundred_logins_at_once_are_paced_and_all_end_while_a_session_goes_on() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "timeouts.handshake = '1m'");
    let mut settled = proxy.client("settled");
    node.configure(|settings| settings.slow_logins = true);
    node.set_capacity(100, Duration::from_millis(100));
    let begin = |_| {
        let mut client = Login::user("app").dial(proxy.listen).unwrap();
        client.startup().unwrap();
        client
    };
    let mut storm: Vec<_> = (0..500).map(begin).collect();
    let token = Message::AuthResponse(format!("\0app\0{PASSWORD}").into()).into();
    storm.iter_mut().for_each(|client| client.send([0], &token));
    assert_eq!(settled.read(), 0);
    storm.iter_mut().for_each(|client| _ = client.receive().expect(wire::opcode::AUTH_SUCCESS));
    assert!(node.stats().peak_in_flight <= 8 + 1);
}

#[test]
fn an_answer_that_comes_after_the_proxy_gave_up_is_not_taken_for_that_of_the_next_request() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "timeouts.answer = '2s'");
    let mut first = proxy.client("app");
    node.hold();
    first.send([7], &Request::read_of(5000));
    first.expect_closed();

    let mut second = proxy.client("app");
    second.send([7], &Request::read());
    node.await_in_flight(2);
    node.resume();
    assert_eq!(second.receive().rows().cells, [[[0]]]);
    second.heartbeat();
}

#[test]
fn one_text_prepared_in_two_keyspaces_keeps_the_node_s_ids_and_is_charged_to_each_table() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[[rules]]\nname = 'closed'\nmatch.table = 'two.data'\ndeny = true");
    let prepare_in = |client: &mut Client, keyspace| {
        client.ask(&Request::query(&format!("USE {keyspace}"))).expect_result();
        client.prepare("SELECT v FROM data WHERE k = 1")
    };
    let (mut client, mut direct) = (proxy.client("app"), Login::user("app").connect(node.address()));
    let ids = ["one", "two"].map(|keyspace| prepare_in(&mut direct, keyspace));
    assert_ne!(ids[0], ids[1]);
    for _ in 0..2 {
        assert_eq!(["one", "two"].map(|keyspace| prepare_in(&mut client, keyspace)), ids);
        client.ask(&Request::execute(&ids[0])).expect_result();
        assert!(client.ask(&Request::execute(&ids[1])).error(code::INVALID).contains("rules.closed.deny"));
        node.evict_prepared();
        assert_eq!(client.ask(&Request::execute(&ids[0])).unprepared_id(), ids[0]);
    }
}

#[test]
fn heartbeats_alone_keep_a_node_with_an_idle_timeout_from_closing() {
    let node = Node::start();
    node.configure(|settings| settings.idle_timeout = Some(Duration::from_secs(3)));
    let proxy = Proxy::start(&node, "");
    let mut beating = proxy.client("app");
    let _silent = proxy.client("app");
    await_eq("the connections that the node has closed", Some(1.0), || {
        beating.heartbeat();
        proxy.metrics().get("connections_closed_total", &[("reason", "node_closed")])
    });
    assert_eq!(beating.read(), 0);
}

#[test]
fn a_peer_that_never_answers_holds_up_no_other_connection() {
    let ring = Ring::new(3);
    ring[2].configure(|settings| settings.frozen = true);
    let proxy = Proxy::start(&ring[0], "timeouts = { connect = '1h', handshake = '1h' }");
    let shown = discover(&mut proxy.client("app"));
    let mut stuck: Vec<_> = (0..20).map(|_| Login::user("app").dial(shown[&2]).unwrap()).collect();
    stuck.iter_mut().for_each(|client| client.send([0], &Request::options()));
    assert_eq!(discover(&mut proxy.client("app")), shown);
    assert_eq!([node_behind(shown[&0]), node_behind(shown[&1])], [Some(0), Some(1)]);
}

#[test]
fn a_node_that_lags_in_schema_is_seen_to_until_it_has_caught_up() {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "");
    let mut client = proxy.client("app");
    for version in [1, 2] {
        ring[2].configure(|settings| settings.me.schema = version);
        ring.gossip();
        let rows = client.select("SELECT peer, host_id, native_address, schema_version FROM system.peers_v2");
        assert_eq!(rows.column("schema_version"), [[Member::SCHEMA; 16], [version; 16]]);
    }
}

/// The proxy runs in a mount namespace of its own, with a hosts file that the test writes.
#[test]
fn when_every_node_moves_behind_one_name_service_returns_with_no_restart() {
    let (mut ring, folder) = (Ring::new(3), tempfile::tempdir().unwrap());
    let hosts = folder.path().join("hosts");
    let publish = |ring: &Ring| {
        let lines = ring.nodes().iter().map(|node| format!("{} db.test\n", node.address().ip()));
        fs::write(&hosts, lines.collect::<String>()).unwrap();
    };
    publish(&ring);
    let proxy = Proxy::spawn(
        Command::new("unshare")
            .args(["--map-root-user", "--mount", "sh", "-c", "mount --bind \"$0\" /etc/hosts && exec \"$@\""])
            .args([hosts.as_os_str(), binary().get_program()])
            .args(["run", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--node"])
            .arg(format!("db.test:{}", ring[0].address().port())),
    );
    let reach_all = || {
        eventually(|| {
            let mut control = Login::user("app").try_connect(proxy.listen).ok_or("`listen` leads nowhere")?;
            let shown = discover(&mut control);
            let reached: Vec<_> = shown.values().map(|address| node_behind(*address)).collect();
            if reached == [Some(0), Some(1), Some(2)] {
                Ok((control, shown))
            } else {
                Err(format!("{reached:?}"))
            }
        })
    };
    drop(reach_all());

    (0..3).for_each(|number| ring.relocate(number));
    publish(&ring);
    let (mut control, shown) = reach_all();
    control.register();
    let other = (0..3).find(|number| shown[number] != proxy.listen).unwrap();
    ring.announce("UP", ring[other].address());
    let expected: (String, SocketAddr) = ("UP".into(), shown[&other]);
    assert_eq!(control.receive().event(), expected);
}
