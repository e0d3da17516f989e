//! A proxy that has no room for another connection.

use std::{net::Ipv4Addr, thread};

use rlimit::Resource;

use crate::support::*;

fn from(host: u8, user: &str) -> Login {
    Login::user(user).source(Ipv4Addr::new(127, 0, 0, host).into())
}

fn await_connection(login: &Login, proxy: &Proxy) -> Client {
    eventually(|| login.try_connect(proxy.listen).ok_or("the connection was refused".into()))
}

#[test]
fn a_host_that_holds_every_connection_is_displaced_by_another_down_to_an_even_share() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "threads = 2\nglobal.max_connections = 6");
    let mut greedy: Vec<_> = (0..6).map(|_| from(2, "a").connect(proxy.listen)).collect();
    assert!(from(2, "a").try_connect(proxy.listen).is_none());

    let mut others: Vec<_> = (0..3).map(|_| from(3, "b").connect(proxy.listen)).collect();
    assert!(from(3, "b").try_connect(proxy.listen).is_none());
    greedy.drain(3..).for_each(|mut newest| newest.expect_closed());
    greedy.iter_mut().chain(&mut others).for_each(|client| assert_eq!(client.read(), 0));
    proxy.await_metric("connections_closed_total", &[("reason", "displaced")], 3);
    drop((greedy, others));
    proxy.await_idle();
}

#[test]
fn a_displaced_connection_keeps_its_permits_until_the_node_answers() {
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        "global.max_connections = 2\nbreaker = { min_failures = 1, failing_for = '1us' }",
    );
    let [mut kept, mut displaced] = [(); 2].map(|()| from(2, "a").connect(proxy.listen));
    node.hold();
    displaced.send(0..10, &Request::read());
    node.await_in_flight(10);
    let _newcomer = from(3, "b").connect(proxy.listen);
    displaced.expect_closed();
    proxy.await_metric("in_flight_requests", &[("tenant", "a")], 10);
    node.resume();
    proxy.await_metric("in_flight_requests", &[], 0);
    proxy.await_metric("node_latency_seconds_count", &[], 10);
    proxy.await_metric("connections_closed_total", &[("reason", "displaced")], 1);
    assert_eq!(kept.read(), 0);
}

#[test]
fn connections_that_never_log_in_are_displaced_even_by_their_own_address() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "global.max_connections = 6\ntimeouts.handshake = '1h'");
    let mut settled = proxy.client("a");
    let _silent: Vec<_> = (0..5).map(|_| Login::user("a").dial(proxy.listen).unwrap()).collect();
    proxy.await_metric("node_connections", &[], 6);
    assert_eq!([await_connection(&Login::user("b"), &proxy).read(), settled.read()], [0, 0]);
}

#[test]
fn with_no_descriptors_left_open_connections_are_served_and_the_node_is_not_taken_for_down() {
    // With one of these the proxy runs out as it accepts, and with the other as it dials.
    thread::scope(|scope| {
        for descriptors in [40, 41] {
            scope.spawn(move || {
                let node = Node::start();
                let proxy = Proxy::start(
                    &node,
                    "breaker = { min_failures = 1, failing_for = '1ms', open_for = '1h' }",
                );
                let mut settled = proxy.client("app");
                proxy.cap(Resource::NOFILE, descriptors);
                let crowd: Vec<_> = (0..25).map(|_| Login::user("app").dial(proxy.listen).unwrap()).collect();
                proxy.await_log(&[("message", "cannot accept connections")]);
                assert_eq!([settled.read(), await_connection(&Login::user("late"), &proxy).read()], [0, 0]);
                assert_eq!(proxy.count_log(&[("message", "node is down")]), 0);
                drop(crowd);
            });
        }
    });
}
