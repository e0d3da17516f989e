//! What narrows a node's window, beside the latency that the benchmarks show.

use std::time::Duration;

use crate::support::*;

/// One tenant with 64 in flight at a node that takes 160 ms for that many.
fn flood(settings: &str) -> (Node, Proxy, Load) {
    let node = Node::start();
    node.set_capacity(2, Duration::from_millis(5));
    let proxy = Proxy::start(&node, &format!("cassandra.topology = 'gateway'\n{settings}"));
    let load = Load::closed(proxy.client("app"), Request::read(), 64);
    (node, proxy, load)
}

#[track_caller]
fn await_window(node: &Node, proxy: &Proxy, at_most: usize) {
    eventually(|| {
        let (window, in_flight) = (proxy.metrics().get("node_window", &[]).unwrap(), node.stats().in_flight);
        (window <= at_most as f64 && in_flight <= at_most)
            .then_some(())
            .ok_or(format!("{in_flight} of {window} in flight"))
    });
}

#[test]
fn a_flood_is_limited_before_its_first_answer() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "cassandra.topology = 'gateway'\ndefaults.max_wait = '1m'");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..1000, &Request::read());
    eventually(|| {
        let queued = proxy.json(&["status"])["nodes"][0]["queued"].as_u64().unwrap();
        (queued >= 900).then_some(()).ok_or(format!("{queued} wait"))
    });
    assert!(node.stats().peak_in_flight <= 100, "{:?}", node.stats());
}

#[test]
fn others_give_way_to_a_tenant_that_misses_its_target_and_status_says_so() {
    let node = Node::start();
    node.set_capacity(2, Duration::from_millis(5));
    let settings = "adaptive.allowed_delay = '50ms'\n[[tenants]]\nname = 'web'\ntarget_p99 = '40ms'";
    let proxy = Proxy::start(&node, &format!("cassandra.topology = 'gateway'\n{settings}"));
    let mut web = proxy.client("web");
    // Its first answer shows what the statement takes without the flood's queue.
    web.read();
    let quiet = Load::closed(web, Request::read(), 1);
    let load = Load::closed(proxy.client("app"), Request::read(), 64);
    let expected = serde_json::json!("holding back \"app\" for the target_p99 of \"web\"");
    await_eq("the node's note", expected, || proxy.json(&["status"])["nodes"][0]["trouble"].clone());
    await_window(&node, &proxy, 16);
    assert_eq!([quiet.stop().errors.count, load.stop().errors.count], [0, 0]);
}

#[test]
fn target_p99_narrows_it_to_what_the_node_answers_in_time() {
    let (node, proxy, load) = flood("[adaptive]\ntarget_p99 = '30ms'\nallowed_delay = '1s'");
    await_window(&node, &proxy, 12);
    assert_eq!(load.stop().errors.count, 0);
}

#[test]
fn the_nodes_own_signals_narrow_it() {
    const WARNING: &str = "Request breached global limit of 100 requests/second and triggered backpressure.";
    for (signal, code) in [
        ("overloaded", Some(code::OVERLOADED)),
        ("timeout", Some(code::READ_TIMEOUT)),
        ("backpressure", None),
    ] {
        let (node, proxy, load) = flood("breaker.enabled = false\nadaptive.allowed_delay = '1s'");
        node.configure(|settings| match code {
            Some(code) => settings.failing = Some(("", code)),
            None => settings.warning = Some(WARNING.into()),
        });
        await_window(&node, &proxy, 16);
        proxy.await_positive("node_signals_total", &[("signal", signal)]);
        load.stop();
    }
}
