//! Priorities, eviction and shedding.

use crate::{exceeded, support::*};

const CLASSES: &str = "[defaults]\nmax_wait = '1m'\non_limit = 'queue'
    [[tenants]]\nname = 'critical'\npriority = 'critical'
    [[tenants]]\nname = 'background'\npriority = 'background'";

fn held(settings: &str) -> (Node, Proxy, [Client; 3]) {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("adaptive.enabled = false\n{settings}\n{CLASSES}"));
    node.hold();
    let clients = ["critical", "normal", "background"].map(|user| proxy.client(user));
    (node, proxy, clients)
}

#[test]
fn the_classes_share_16_to_4_to_1_and_none_starves() {
    let (node, proxy, mut clients) = held("global.max_in_flight = 1");
    clients.iter_mut().for_each(|client| client.send(0..400, &Request::read()));
    proxy.await_metric("queue_depth", &[], 1199);
    node.resume();
    clients.iter_mut().for_each(|client| client.expect_results(0..400));
    let first = &node.executed()[..420];
    for (user, expected) in [("critical", 320), ("normal", 80), ("background", 20)] {
        let count = first.iter().filter(|work| work.user.as_deref() == Some(user)).count();
        assert!(count.abs_diff(expected) <= 3, "{user}: {count}");
    }
}

#[test]
fn each_class_has_a_queue_bound_of_its_own() {
    let (_node, proxy, [_, mut normal, mut background]) =
        held("global.max_in_flight = 1\npriorities.background.max_queue = 2");
    background.send(0..3, &Request::read());
    let refusal = background.ask(&Request::read()).overloaded();
    assert_eq!(refusal, exceeded("background", "priorities.background.max_queue (2)"));
    normal.send(0..5, &Request::read());
    proxy.await_metric("queue_depth", &[], 7);
}

#[test]
fn a_critical_request_evicts_the_newest_background_one_from_a_full_queue() {
    let (node, proxy, [mut critical, mut normal, mut background]) =
        held("[global]\nmax_in_flight = 1\nmax_queue = 3");
    background.send(0..3, &Request::read());
    proxy.await_metric("queue_depth", &[], 2);
    normal.send([0], &Request::read());
    assert_eq!(normal.ask(&Request::read()).overloaded(), exceeded("normal", "global.max_queue (3)"));

    for (stream, evicted) in [(0, 2), (1, 1)] {
        critical.send([stream], &Request::read());
        let reply = background.receive();
        let text = "cql-throttle: tenant \"background\" was evicted (a critical request needed its place in the global queue); waited N ms";
        assert_eq!((reply.stream, reply.overloaded()), (evicted, text.into()));
    }
    assert_eq!(critical.ask(&Request::read()).overloaded(), exceeded("critical", "global.max_queue (3)"));
    node.resume();
    critical.expect_results(0..2);
    normal.expect_results([0]);
    background.expect_results([0]);
    assert_eq!(node.executed().len(), 4);
    proxy.await_decisions("background", "refused", "evicted", 2);
}

#[test]
fn shedding_refuses_each_class_above_its_threshold() {
    for (thresholds, percents) in [("", [95, 90, 70]), ("background = '10%'\nnormal = '50%'", [95, 50, 10])] {
        let (node, proxy, mut clients) =
            held(&format!("global.max_in_flight = 100\n[shedding]\nenabled = true\n{thresholds}"));
        let mut in_flight = 0;
        for ((client, class), percent) in
            clients.iter_mut().zip(["critical", "normal", "background"]).zip(percents).rev()
        {
            client.send(in_flight..=percent, &Request::read());
            assert_eq!(
                client.ask(&Request::read()).overloaded(),
                exceeded(class, &format!("shedding.{class} ({percent}%)"))
            );
            in_flight = percent + 1;
            node.await_in_flight(in_flight as usize);
        }
        assert_eq!(proxy.metrics().get("load_ratio", &[]), Some(0.96));
        node.resume();
        clients[2].expect_results(0..=percents[2]);
        proxy.await_metric("in_flight_requests", &[], 0);
        assert_eq!(clients[2].read(), 0);
    }
}

#[test]
fn nothing_is_shed_unless_it_is_asked_for() {
    let (node, _proxy, [_, _, mut background]) = held("global.max_in_flight = 100");
    background.send(0..100, &Request::read());
    node.await_in_flight(100);
}
