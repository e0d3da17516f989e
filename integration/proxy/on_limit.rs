//! What happens at a limit under `reject`, `queue` and `backpressure`.

use std::time::{Duration, Instant};

use crate::{ONE_AN_HOUR, exceeded, spent, support::*};

/// A node that holds its answers, behind a proxy that allows two requests in flight and three waiting.
fn held(on_limit: &str, max_wait: &str) -> (Node, Proxy) {
    let node = Node::start();
    let limits = "[defaults]\nmax_in_flight = 2\nmax_queue = 3";
    let proxy = Proxy::start(&node, &format!("{limits}\non_limit = '{on_limit}'\nmax_wait = '{max_wait}'"));
    node.hold();
    (node, proxy)
}

#[track_caller]
fn expect_refusals(client: &mut Client, streams: std::ops::Range<i16>, limit: &str) -> Vec<Reply> {
    let replies = client.receive_many(streams.len());
    for (reply, stream) in replies.iter().zip(streams) {
        assert_eq!((reply.stream, reply.overloaded()), (stream, exceeded("app", limit)));
    }
    replies
}

#[test]
fn reject_refuses_at_the_limit() {
    let (node, proxy) = held("reject", "1m");
    let mut client = proxy.client("app");
    client.send(0..10, &Request::read());
    expect_refusals(&mut client, 2..10, "max_in_flight (2)");
    node.resume();
    client.expect_results(0..2);
    assert_eq!(node.executed_streams(), [0, 1]);
    assert_eq!(client.read(), 0);
}

#[test]
fn each_retry_of_a_storm_is_refused_and_counted_until_the_rate_is_lifted() {
    for dialect in Dialect::ALL {
        let node = Node::start();
        let proxy = Proxy::start(&node, ONE_AN_HOUR);
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        let request = Request::execute(&client.prepare(READ));
        client.ask(&request).expect_result();
        for _ in 0..10 {
            client.send(0..300, &request);
            for (reply, stream) in client.receive_many(300).iter().zip(0..) {
                assert_eq!((reply.stream, reply.overloaded()), (stream, spent("app")));
            }
            client.heartbeat();
        }
        proxy.await_decisions("app", "refused", "rate", 3000);
        proxy.reload("adaptive.enabled = false");
        client.send(0..300, &request);
        client.expect_results(0..300);
        proxy.await_decisions("app", "admitted", "none", 301);
    }
}

#[test]
fn queue_waits_at_the_limit_and_refuses_when_the_queue_is_full() {
    let (node, proxy) = held("queue", "1m");
    let mut client = proxy.client("app");
    client.send(0..10, &Request::read());
    expect_refusals(&mut client, 5..10, "max_queue (3)");
    node.await_in_flight(2);
    node.release(1);
    client.expect_results([0]);
    proxy.await_metric("queue_depth", &[("tenant", "app")], 2);
    proxy.await_metric("in_flight_requests", &[("tenant", "app")], 2);
    node.resume();
    client.expect_results(1..5);
    assert_eq!((node.executed_streams(), node.stats().peak_in_flight), (vec![0, 1, 2, 3, 4], 2));
    proxy.await_decisions("app", "admitted", "none", 2);
    proxy.await_decisions("app", "delayed", "max_in_flight", 3);
    proxy.await_decisions("app", "refused", "max_queue", 5);
    proxy.await_metric("queue_wait_seconds_count", &[("tenant", "app")], 3);
    proxy.await_metric("node_latency_seconds_count", &[("node", &node.address().to_string())], 5);
}

#[test]
fn backpressure_refuses_nothing_and_keeps_the_order() {
    let (node, proxy) = held("backpressure", "1m");
    let mut client = proxy.client("app");
    client.send(0..1000, &Request::read());
    proxy.await_metric("queue_depth", &[], 3);
    node.await_in_flight(2);
    node.resume();
    client.expect_results(0..1000);
    assert!(node.executed_streams().into_iter().eq(0..1000));
    assert_eq!(node.stats().peak_in_flight, 2);
    proxy.await_positive("paused_seconds_total", &[("tenant", "app"), ("limit", "max_queue")]);
}

#[test]
fn backpressure_wakes_every_connection_that_shares_a_full_queue() {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, "threads = 2\n[defaults]\nmax_in_flight = 2\nmax_queue = 3\nmax_wait = '1m'");
    let mut clients = [(); 8].map(|()| proxy.client("app"));
    clients.iter_mut().for_each(|client| client.send(0..200, &Request::read()));
    clients.iter_mut().for_each(|client| client.expect_results(0..200));
    assert!(node.stats().peak_in_flight <= 2);
}

#[test]
fn requests_that_wait_for_a_rate_go_when_it_allows() {
    let node = Node::start();
    for strategy in ["token-bucket", "leaky-bucket"] {
        let proxy = Proxy::start(&node, &format!("[defaults]\nrate = '10/s'\nstrategy = '{strategy}'"));
        let (mut client, start) = (proxy.client("app"), Instant::now());
        client.send(0..4, &Request::read());
        client.expect_results(0..4);
        assert!(start.elapsed() >= Duration::from_millis(290), "{:?}", start.elapsed());
        proxy.await_decisions("app", "delayed", "rate", 3);
    }
}

#[test]
fn throw_on_overload_means_reject_for_that_connection_only() {
    let (node, proxy) = held("backpressure", "1m");
    let connect = |value| Login::user("app").option("THROW_ON_OVERLOAD", value).connect(proxy.listen);
    // As in Cassandra, only "1" counts.
    let (mut throws, mut waits) = (connect("1"), connect("true"));
    waits.send(0..3, &Request::read());
    proxy.await_metric("queue_depth", &[], 1);
    throws.send(10..12, &Request::read());
    expect_refusals(&mut throws, 10..12, "max_in_flight (2)");
    node.resume();
    waits.expect_results(0..3);
    assert_eq!(node.executed_streams(), [0, 1, 2]);
}

#[test]
fn connections_that_differ_in_their_options_get_one_share_of_a_node_between_them() {
    let node = Node::start();
    // Shares go by cost, which is learnt from latency. A fixed service time, and a delay that excuses any wait, keep
    // a busy machine from giving the two tenants different costs.
    node.set_capacity(4, Duration::from_millis(10));
    let adaptive = "adaptive = { enabled = false, allowed_delay = '1s' }";
    // The ramp of a node that has recovered is a window that stays at four.
    let breaker = "breaker = { failing_for = '1us', open_for = '1ms', ramp_up = '24h' }";
    let proxy = Proxy::start(&node, &format!("{breaker}\n{adaptive}"));
    let mut plain = proxy.client("plain");
    node.configure(|settings| settings.failing = Some(("", code::UNAVAILABLE)));
    (0..5).for_each(|_| _ = plain.ask(&Request::read()));
    node.configure(|settings| settings.failing = None);
    await_eq("the breaker", Some(0.0), || {
        plain.ask(&Request::read());
        proxy.metrics().get("node_breaker", &[])
    });

    // Each has a long `max_wait` of its own. One from the settings would make them all alike.
    let varied = ["DataStax Bulk Loader", "Spark-Cassandra-Connector", "shop"]
        .map(|name| Login::user("varied").application(name));
    let throwing = Login::user("varied").option("THROW_ON_OVERLOAD", "1");
    let others = varied.into_iter().chain([throwing]).map(|login| login.connect(proxy.listen));
    let mut clients: Vec<_> = [plain].into_iter().chain(others).collect();
    // Otherwise a tenant's first answers, which are held, would set its cost.
    clients.iter_mut().for_each(|client| (0..20).for_each(|_| _ = client.read()));
    let before = node.executed().len();
    node.hold();
    // The throwing client goes last, since it waits for a second at most.
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(0..200, &Request::read());
        proxy.await_metric("queue_depth", &[], 200 * (number as u32 + 1) - 4);
    }
    node.resume();
    clients[0].expect_results(0..200);
    let first = &node.executed()[before..][..200];
    let plain = first.iter().filter(|work| work.user.as_deref() == Some("plain")).count();
    assert!((60..=140).contains(&plain), "{plain} of the first 200");
}

#[test]
fn after_max_wait_a_request_is_refused_and_never_reaches_the_node() {
    for on_limit in ["queue", "backpressure"] {
        let (node, proxy) = held(on_limit, "200ms");
        let (mut client, start) = (proxy.client("app"), Instant::now());
        client.send(0..5, &Request::read());
        let replies = expect_refusals(&mut client, 2..5, "max_in_flight (2); waited N ms");
        assert!(start.elapsed() >= Duration::from_millis(200));
        assert!(replies.iter().all(|reply| reply.millis_after("waited") >= 200));
        proxy.await_decisions("app", "refused", "max_in_flight", 3);

        // The forwarded requests have waited as long, and get the node's answer.
        node.resume();
        client.expect_results(0..2);
        client.heartbeat();
        assert_eq!(node.executed_streams(), [0, 1]);
    }
}

#[test]
fn a_tenant_that_waits_does_not_hold_up_another() {
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        "adaptive.enabled = false\n[[tenants]]\nname = 'slow'\nrate = '1/h'\nmax_queue = 10\nmax_wait = '2h'",
    );
    let mut slow = proxy.client("slow");
    slow.send(0..100, &Request::read());
    proxy.await_metric("queue_depth", &[("tenant", "slow")], 10);
    let mut other = proxy.client("other");
    other.send(0..100, &Request::read());
    other.expect_results(0..100);
    proxy.await_decisions("other", "admitted", "none", 100);
}

#[test]
fn a_global_limit_is_shared_by_weight() {
    let node = Node::start();
    let config =
        "[global]\nmax_in_flight = 1\n[defaults]\nmax_wait = '1m'\n[[tenants]]\nname = 'heavy'\nweight = 3";
    let proxy = Proxy::start(&node, config);
    let mut clients = ["light", "heavy"].map(|user| proxy.client(user));
    node.hold();
    clients.iter_mut().for_each(|client| client.send(0..200, &Request::read()));
    proxy.await_metric("queue_depth", &[], 399);
    node.resume();
    clients.iter_mut().for_each(|client| client.expect_results(0..200));
    let heavy = node.executed()[..200].iter().filter(|work| work.user.as_deref() == Some("heavy")).count();
    assert!((140..=160).contains(&heavy), "{heavy} of the first 200");
}
