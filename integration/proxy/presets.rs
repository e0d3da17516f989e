//! Each preset, at a node that holds its answers.

use crate::{exceeded, support::*};

fn held(preset: &str) -> (Node, Proxy, Client) {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, &format!("[[tenants]]\nname = 'app'\npreset = '{preset}'\nmax_in_flight = 1"));
    node.hold();
    let client = proxy.client("app");
    (node, proxy, client)
}

#[test]
fn oltp_queues_256_for_a_second_and_refuses_the_rest() {
    let (_node, _proxy, mut client) = held("oltp");
    client.send(0..258, &Request::read());
    let replies = client.receive_many(257);
    assert_eq!(replies[256].overloaded(), exceeded("app", "max_queue (256)"));
    assert!(replies[..256].iter().all(|reply| reply.millis_after("waited") >= 1000));
}

#[test]
fn the_bulk_presets_queue_only_what_drains_and_refuse_nothing() {
    for preset in ["analytics", "batch"] {
        let (node, proxy, mut client) = held(preset);
        client.send(0..2000, &Request::read());
        proxy.await_positive("paused_seconds_total", &[("limit", "pause_early")]);
        // Nothing has drained yet.
        assert_eq!(proxy.metrics().get("queue_depth", &[]), Some(1.0));
        node.release(1);
        client.expect_results([0]);
        node.resume();
        client.expect_results(1..2000);
        assert!(node.executed_streams().into_iter().eq(0..2000));
    }
}

#[test]
fn oltp_goes_sixteen_times_as_often_as_the_bulk_presets() {
    let node = Node::start();
    let presets = ["oltp", "analytics", "batch"];
    let tenants = presets.map(|name| {
        format!("[[tenants]]\nname = '{name}'\npreset = '{name}'\nmax_wait = '1m'\npause_early = false\n")
    });
    let proxy = Proxy::start(
        &node,
        &format!("adaptive.enabled = false\nglobal.max_in_flight = 1\n{}", tenants.concat()),
    );
    let mut clients = presets.map(|user| proxy.client(user));
    node.hold();
    clients.iter_mut().for_each(|client| client.send(0..200, &Request::read()));
    proxy.await_metric("queue_depth", &[], 599);
    node.resume();
    clients.iter_mut().for_each(|client| client.expect_results(0..200));
    let oltp = node.executed()[..180].iter().filter(|work| work.user.as_deref() == Some("oltp")).count();
    assert!((157..=163).contains(&oltp), "{oltp}");
}
