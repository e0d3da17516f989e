//! `/live`, `/ready` and the metrics that describe nodes.

use crate::{discovery::node_behind, support::*};

#[test]
fn a_proxy_started_before_its_node_is_live_and_becomes_ready() {
    let node = Node::start();
    node.stop();
    let proxy = Proxy::start(&node, "");
    assert_eq!([proxy.get("/live").0, proxy.get("/ready").0], [200, 503]);
    assert_eq!(node_behind(proxy.listen), None);

    node.restart();
    await_eq("/ready", 200, || proxy.get("/ready").0);
    assert_eq!(node_behind(proxy.listen), Some(0));

    node.stop();
    await_eq("/ready", 503, || proxy.get("/ready").0);
    assert_eq!(proxy.get("/live").0, 200);
}

#[test]
fn one_node_of_several_is_enough_to_be_ready() {
    let ring = Ring::new(2);
    ring[0].stop();
    let proxy = Proxy::with_contacts(&[ring[0].address(), ring[1].address()], "");
    await_eq("/ready", 200, || proxy.get("/ready").0);
    for number in [0, 1] {
        proxy.await_metric("node_up", &[("node", &ring[number].address().to_string())], number.into());
    }
}

#[test]
fn an_unknown_page_is_not_found() {
    let node = Node::start();
    assert_eq!(Proxy::start(&node, "").get("/nothing").0, 404);
}

#[test]
fn gauges_show_what_is_queued_and_in_flight() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_in_flight = 2\nmax_wait = '1m'");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..5, &Request::write_of(10_000, Dialect::V4));
    let address = node.address().to_string();
    let (tenant, at_node) = ([("tenant", "app")], [("node", address.as_str())]);
    proxy.await_metric("queue_depth", &tenant, 3);
    proxy.await_metric("queue_bytes", &tenant, 30_000);
    proxy.await_metric("in_flight_requests", &tenant, 2);
    proxy.await_metric("connections", &tenant, 1);
    proxy.await_metric("node_in_flight_requests", &at_node, 2);
    proxy.await_metric("node_connections", &at_node, 1);
    let metrics = proxy.metrics();
    assert!(metrics.get("in_flight_bytes", &tenant).unwrap() >= 20_000.0);
    assert!(metrics.get("memory_bytes", &[]).unwrap() >= 30_000.0);
    assert_eq!(metrics.get("node_window", &at_node), Some(f64::INFINITY));
}
