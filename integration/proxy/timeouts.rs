//! Nothing that stalls can hold a connection, memory or permits for ever.

use crate::support::*;

#[test]
fn a_login_that_stalls_is_closed_and_an_idle_session_is_not() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[timeouts]\nhandshake = '1s'\nmessage = '1s'\nanswer = '1s'");
    let mut idle = proxy.client("app");
    idle.read();
    let [silent, mut asked, mut started] = [(); 3].map(|()| Login::user("app").dial(proxy.listen).unwrap());
    asked.heartbeat();
    started.startup().unwrap();
    for mut client in [silent, asked, started] {
        client.expect_closed();
    }
    proxy.await_metric("connections_closed_total", &[("reason", "handshake_timeout")], 3);
    assert_eq!(idle.read(), 0);
    drop(idle);
    proxy.await_idle();
}

#[test]
fn a_half_sent_message_is_closed_and_its_memory_freed() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[timeouts]\nmessage = '500ms'");
    let mut clients = Vec::new();
    for dialect in [Dialect::V4, Dialect::V5] {
        for (size, sent) in [(100, 3), (100, 50), (1_000_000, 500_000)] {
            let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
            client.write(&client.sender.encode([1], &Request::write_of(size, dialect))[..sent]);
            clients.push(client);
        }
    }
    clients.iter_mut().for_each(Client::expect_closed);
    proxy.await_metric("connections_closed_total", &[("reason", "message_timeout")], 6);
    proxy.await_idle();
    assert_eq!(node.executed().len(), 0);
}

#[test]
fn a_message_half_read_because_of_backpressure_does_not_time_out() {
    let node = Node::start();
    let config =
        "[timeouts]\nmessage = '500ms'\n[defaults]\nmax_in_flight = 1\nmax_queue = 1\nmax_wait = '1m'";
    let proxy = Proxy::start(&node, config);
    let (mut paused, mut stalled) = (proxy.client("app"), proxy.client("other"));
    node.hold();
    paused.send(0..20, &Request::write_of(3000, Dialect::V4));
    proxy.await_metric("queue_depth", &[], 1);
    // Once this one has timed out, the other has been paused for longer.
    stalled.write(&[4]);
    stalled.expect_closed();
    node.resume();
    paused.expect_results(0..20);
}

#[test]
fn a_client_that_stops_reading_is_closed() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[timeouts]\nmessage = '500ms'");
    let mut client = proxy.client("app");
    client.send(0..12, &Request::read_of(1_000_000));
    await_eq("the answers sent", 12, || node.stats().finished);
    proxy.await_idle();
    assert!(client.receiver.count() < 12);
}

#[test]
fn a_frozen_node_loses_its_connections_and_their_permits_are_freed() {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, "[timeouts]\nanswer = '1s'\n[defaults]\nmax_in_flight = 3\nmax_wait = '1m'");
    let [mut waiting, mut gone, mut beating] = [(); 3].map(|()| proxy.client("app"));
    node.configure(|node| node.frozen = true);
    gone.send([0], &Request::read());
    proxy.await_metric("in_flight_requests", &[], 1);
    drop(gone);
    waiting.send(0..5, &Request::read());
    beating.send([0], &Request::options());
    // Not Overloaded, which would promise that nothing was executed.
    waiting.expect_closed();
    beating.expect_closed();
    proxy.await_idle();
    node.await_no_connections();

    node.configure(|node| node.frozen = false);
    assert_eq!(proxy.client("app").read(), 0);
}

#[test]
fn a_request_that_is_never_answered_frees_its_permit_and_leaves_its_connection_open() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "timeouts.answer = '2s'");
    let mut client = proxy.client("app");
    node.hold();
    client.send([7], &Request::read());
    node.await_in_flight(1);
    await_eq("the permits held", Some(0.0), || {
        client.ask(&Request::options());
        proxy.metrics().get("in_flight_requests", &[])
    });
    node.resume();
    client.expect_results([7]);

    node.configure(|settings| settings.swallowing = Some("app.heavy"));
    client.send([7], &Request::heavy());
    assert_eq!(client.read(), 0);
    proxy.await_metric("in_flight_requests", &[], 0);
    assert_eq!(client.read(), 0);
    drop(client);
    proxy.await_idle();
}

#[test]
fn requests_that_the_node_sheds_on_stream_zero_free_their_permits_at_once() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "defaults.max_in_flight = 600\nadaptive.enabled = false");
    let mut client = proxy.client("app");
    node.configure(|settings| settings.shedding = Some("app.heavy"));
    node.hold();
    // These are older than the ones that are shed, so the proxy's first guess is wrong.
    client.send(1..66, &Request::read());
    node.await_in_flight(65);
    client.send(66..601, &Request::heavy());
    proxy.await_metric("node_signals_total", &[("signal", "overloaded")], 535);
    proxy.await_metric("in_flight_requests", &[], 65);
    node.resume();
    client.expect_results(1..66);
    proxy.await_metric("in_flight_requests", &[], 0);
    assert_eq!(client.read(), 0);
}

#[test]
fn a_node_that_accepts_and_never_answers_ends_the_login() {
    let node = Node::start();
    node.configure(|node| node.frozen = true);
    let proxy = Proxy::start(&node, "[timeouts]\nhandshake = '300ms'");
    assert!(Login::user("app").try_connect(proxy.listen).is_none());
    node.await_no_connections();
    proxy.await_metric("memory_bytes", &[], 0);
}
