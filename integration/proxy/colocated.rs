//! A colocated proxy shows the real ring and addresses, at the proxy's port.

use std::net::SocketAddr;

use crate::{discovery::*, support::*};

fn beside(node: &Node, port: u16, more: &str) -> Proxy {
    let listen = SocketAddr::new(node.address().ip(), port);
    Proxy::start(node, &format!("listen = '{listen}'\n{more}\n[cassandra]\ntopology = 'colocated'"))
}

fn at_port(node: &Node, port: u16) -> SocketAddr {
    SocketAddr::new(node.address().ip(), port)
}

#[test]
fn only_ports_change_however_rows_are_asked_for() {
    let ring = Ring::new(3);
    let proxy = beside(&ring[0], 0, "");
    compare_with_direct(&ring, &proxy, |_, rows| {
        replace_address(rows, ring[0].address(), proxy.listen);
    });
    assert_eq!([ring[1].startups(), ring[2].startups()], [[], []]);
}

#[test]
fn rows_and_events_carry_advertise_port() {
    let mut ring = Ring::new(2);
    let proxy = beside(&ring[0], 0, "advertise_port = 19043");
    let mut client = Login::user("app").dialect(Dialect::V5.lz4()).connect(proxy.listen);
    client.register();
    ring.join();
    for change in ["NEW_NODE", "UP", "DOWN", "MOVED_NODE", "REMOVED_NODE"] {
        ring.announce(change, ring[2].address());
        assert_eq!(client.receive().event(), (change.into(), at_port(&ring[2], 19043)));
    }
    assert_eq!(discover(&mut client), [0, 1, 2].map(|number| (number, at_port(&ring[number], 19043))).into());
}

#[test]
fn each_address_shown_leads_to_the_proxy_beside_that_node() {
    let ring = Ring::new(3);
    let first = beside(&ring[0], 0, "");
    let second = beside(&ring[1], first.listen.port(), "");
    let shown = discover(&mut first.client("app"));
    assert_eq!(discover(&mut second.client("app")), shown);
    // Node 2 has no proxy yet, so drivers see it as down.
    assert_eq!(shown.into_values().map(node_behind).collect::<Vec<_>>(), [Some(0), Some(1), None]);
    for proxy in [first, second] {
        proxy.await_decisions("app", "admitted", "none", 1);
    }
}

#[test]
fn no_other_node_stands_in_for_the_proxys_own() {
    let ring = Ring::new(3);
    let proxy = beside(&ring[0], 0, "");
    discover(&mut proxy.client("app"));
    ring[0].stop();
    await_eq("/ready", 503, || proxy.get("/ready").0);
    assert_eq!(node_behind(proxy.listen), None);
    ring[0].restart();
    assert_eq!(node_behind(proxy.listen), Some(0));
}
