//! Stopping, and handing the port to another process.

use std::{collections::BTreeSet, sync::Arc, thread, time::Instant};

use crate::{discovery::*, support::*};

#[test]
fn in_the_grace_time_it_is_not_ready_and_serves_new_sessions() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "shutdown.grace = '1h'");
    await_eq("/ready", 200, || proxy.get("/ready").0);
    proxy.signal("TERM");
    await_eq("/ready", (503, "the proxy is stopping\n".into()), || proxy.get("/ready"));
    proxy.client("app").read();
    assert_eq!(proxy.stop("INT").0.code(), Some(0));
}

#[test]
fn each_connection_closes_once_its_requests_are_answered() {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, "defaults = { max_in_flight = 2, max_wait = '1m' }\nshutdown.drain = '1h'");
    let (mut idle, mut busy) = (proxy.client("app"), proxy.client("app"));
    node.hold();
    busy.send(0..5, &Request::read());
    proxy.await_metric("queue_depth", &[], 3);
    proxy.signal("TERM");
    idle.expect_closed();
    assert!(Login::user("app").try_connect(proxy.listen).is_none());

    let mut next = 5;
    let turned_away = eventually(|| {
        busy.send([next], &Request::read());
        next += 1;
        busy.send([1000], &Request::options());
        Some(busy.receive()).filter(|reply| reply.stream != 1000).ok_or("it still takes requests".into())
    });
    assert!(turned_away.error(code::IS_BOOTSTRAPPING).ends_with("the request was not executed"));
    busy.receive().supported();
    node.resume();
    busy.expect_results(0..turned_away.stream);
    busy.expect_closed();
    assert_eq!(proxy.await_exit().0.code(), Some(0));
    assert_eq!(node.executed().len(), turned_away.stream as usize);
}

#[test]
fn a_node_that_never_answers_does_not_keep_it_past_the_drain_time() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "shutdown.drain = '200ms'");
    let mut client = proxy.client("app");
    node.hold();
    client.send([0], &Request::read());
    node.await_in_flight(1);
    let (status, log) = proxy.stop("TERM");
    assert!(status.success() && log.concat().contains("cutting off the last connections"));
}

#[test]
fn a_sidecar_closes_its_connections_node_by_node() {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "shutdown.drain = '8s'");
    let shown = discover(&mut proxy.client("app"));
    let closings: Vec<_> = (0..9)
        .map(|number| {
            let mut client = Login::user("app").connect(shown[&(number % 3)]);
            thread::spawn(move || {
                client.expect_closed();
                (Instant::now(), number % 3)
            })
        })
        .collect();
    proxy.signal("TERM");
    let order: BTreeSet<_> = closings.into_iter().map(|closing| closing.join().unwrap()).collect();
    assert_eq!(order.into_iter().map(|(_, node)| node).collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1, 2, 2, 2]);
}

#[test]
fn a_second_process_shares_the_ports_only_if_it_is_to_take_over() {
    let (node, ip) = (Node::start(), fresh_ip());
    let config =
        format!("listen = '{ip}:9043'\nadmin.listen = '{ip}:9180'\ncassandra.topology = 'colocated'");
    let old = Proxy::start(&node, &config);
    let (code, _, stderr) = run(binary().args(["run", "--config"]).arg(old.file()));
    assert!(code == 1 && stderr.contains("cannot listen on"), "{stderr}");

    let new = Proxy::in_folder(Arc::clone(&old.folder), &[node.address()], &config, &["--take-over"]);
    assert_eq!(old.stop("USR2").0.code(), Some(0));
    await_eq("/ready", 200, || new.get("/ready").0);
    new.client("app").read();
}

const NODE_JS: &str = "Apache Cassandra Node.js Driver";
const GOCQL: &str = "github.com/apache/cassandra-gocql-driver/v2";

/// Has one request under way at a time until the proxy, which is told to stop, closes the connection. Gives the last reply.
fn last_reply_to(driver: &str, topology: &str) -> Reply {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("cassandra.topology = '{topology}'\nshutdown.drain = '1h'"));
    let mut client = Login::unnamed_driver("app").option("DRIVER_NAME", driver).connect(proxy.listen);
    let mut replies = vec![client.ask(&Request::read())];
    proxy.signal("TERM");
    loop {
        client.send([0], &Request::read());
        let Some(reply) = client.receiver.next() else { break };
        replies.push(reply);
    }
    assert_eq!(node.executed().len(), replies.iter().filter(|reply| reply.is_result()).count());
    let last = replies.pop().unwrap();
    assert!(replies.iter().all(Reply::is_result));
    last
}

#[test]
fn a_driver_is_turned_away_only_with_an_error_that_sends_it_to_another_node() {
    thread::scope(|scope| {
        for (driver, code) in
            [("Apache Cassandra Java Driver", code::IS_BOOTSTRAPPING), (NODE_JS, code::UNAVAILABLE)]
        {
            scope.spawn(move || {
                assert!(last_reply_to(driver, "colocated").error(code).ends_with("not executed"))
            });
        }
        for (driver, topology) in [(GOCQL, "colocated"), (NODE_JS, "gateway")] {
            scope.spawn(move || assert!(last_reply_to(driver, topology).is_result()));
        }
    });
}

#[test]
fn a_driver_that_retries_nothing_is_served_for_as_long_as_its_connection_is_busy() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "shutdown.drain = '1h'");
    let login = Login::unnamed_driver("app").option("DRIVER_NAME", GOCQL);
    let mut busy = login.connect(proxy.listen);
    // A control connection's turn comes first.
    busy.register();
    let mut idle = login.connect(proxy.listen);
    node.hold();
    busy.send([0], &Request::read());
    node.await_in_flight(1);
    proxy.signal("TERM");
    idle.expect_closed();

    busy.send([1], &Request::read());
    node.await_in_flight(2);
    node.resume();
    busy.expect_results(0..2);
    busy.expect_closed();
}
