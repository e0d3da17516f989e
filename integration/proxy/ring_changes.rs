//! A sidecar follows nodes that join, leave, restart, move or are down.

use crate::{discovery::*, support::*};

/// A ring of three, its proxy, a driver's control connection to node 1, and the addresses that it was shown.
fn watched_ring() -> (Ring, Proxy, Client, Addresses) {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "");
    let shown = discover(&mut proxy.client("app"));
    let mut control = Login::user("app").connect(shown[&1]);
    control.register();
    (ring, proxy, control, shown)
}

#[track_caller]
fn await_up(proxy: &Proxy, node: &Node, up: bool) {
    proxy.await_metric("node_up", &[("node", &node.address().to_string())], up.into());
}

#[test]
fn a_node_that_joins_can_be_reached_as_soon_as_it_is_announced() {
    let (mut ring, _proxy, mut control, mut shown) = watched_ring();
    ring.join();
    ring.announce("NEW_NODE", ring[3].address());
    let (change, address) = control.receive().event();
    assert_eq!(change, "NEW_NODE");
    assert_ne!(address, ring[3].address());
    assert_eq!(node_behind(address), Some(3));
    shown.insert(3, address);
    assert_eq!(discover(&mut control), shown);
}

#[test]
fn a_node_that_leaves_is_announced_at_the_address_that_it_had() {
    let (mut ring, _proxy, mut control, mut shown) = watched_ring();
    let mut second_control = Login::user("app").connect(shown[&0]);
    second_control.register();
    let address = shown.remove(&2).unwrap();
    ring.leave(2);
    for change in ["REMOVED_NODE", "DOWN"] {
        ring.announce(change, ring[2].address());
        for client in [&mut control, &mut second_control] {
            assert_eq!(client.receive().event(), (change.into(), address));
        }
    }
    assert_eq!(discover(&mut control), shown);
    assert_eq!(node_behind(address), None);
}

#[test]
fn a_node_that_restarts_is_down_for_clients_meanwhile() {
    let (ring, proxy, mut control, shown) = watched_ring();
    let mut client = Login::user("app").connect(shown[&2]);
    ring[2].hold();
    client.send(0..3, &Request::read());
    ring[2].await_in_flight(3);
    ring[2].stop();
    client.expect_closed();
    proxy.await_metric("in_flight_requests", &[], 0);
    assert_eq!(node_behind(shown[&2]), None);
    await_up(&proxy, &ring[2], false);

    ring[2].resume();
    ring[2].restart();
    assert_eq!(node_behind(shown[&2]), Some(2));
    await_up(&proxy, &ring[2], true);
    assert_eq!(discover(&mut control), shown);
}

#[test]
fn a_node_that_changes_address_is_followed() {
    let (mut ring, _proxy, mut control, before) = watched_ring();
    ring.relocate(2);
    ring.announce("UP", ring[2].address());
    let (_, announced) = control.receive().event();
    assert_ne!(announced, ring[2].address());
    assert_eq!(node_behind(announced), Some(2));
    let after = discover(&mut control);
    assert_eq!(after, [(0, before[&0]), (1, before[&1]), (2, announced)].into());
}

#[test]
fn a_contact_node_that_changes_address_is_followed() {
    let (mut ring, proxy, mut control, _) = watched_ring();
    ring.relocate(0);
    let shown = discover(&mut control);
    assert_ne!(shown[&0], ring[0].address());
    assert_eq!(node_behind(shown[&0]), Some(0));
    // New drivers know only `listen`, which must not be left pointing at nothing.
    eventually(|| node_behind(proxy.listen).ok_or("`listen` leads nowhere".into()));
}

#[test]
fn a_peer_that_is_down_at_the_start_is_listed_and_later_served() {
    let ring = Ring::new(3);
    ring[2].stop();
    let proxy = Proxy::start(&ring[0], "");
    let shown = discover(&mut proxy.client("app"));
    assert_eq!([node_behind(shown[&1]), node_behind(shown[&2])], [Some(1), None]);
    ring[2].restart();
    assert_eq!(node_behind(shown[&2]), Some(2));
}

#[test]
fn the_next_contact_stands_in_for_one_that_is_down_at_the_start() {
    let ring = Ring::new(3);
    ring[0].stop();
    let proxy = Proxy::with_contacts(&[ring[0].address(), ring[1].address()], "");
    let mut client = proxy.client("app");
    let shown = discover(&mut client);
    assert_eq!((client.read(), shown[&1]), (1, proxy.listen));
    ring[0].restart();
    assert_eq!([node_behind(shown[&0]), node_behind(proxy.listen)], [Some(0), Some(1)]);
}

#[test]
fn listen_keeps_its_node_while_that_is_down_and_clients_are_connected() {
    let (ring, proxy, mut control, shown) = watched_ring();
    ring[0].stop();
    assert_eq!(node_behind(proxy.listen), None);
    await_up(&proxy, &ring[0], false);
    assert_eq!(node_behind(proxy.listen), None);
    assert_eq!(discover(&mut control), shown);
    ring[0].restart();
    assert_eq!(node_behind(proxy.listen), Some(0));
}

/// `listen` must lead to a node other than 0, and every node must say so.
#[track_caller]
fn expect_listen_moved(proxy: &Proxy) -> Addresses {
    let mut client = proxy.client("app");
    let (number, shown) = (client.read(), discover(&mut client));
    assert_ne!(number, 0);
    assert_eq!(shown[&number], proxy.listen);
    assert_eq!(shown.values().filter(|address| **address == proxy.listen).count(), 1);
    assert_eq!(discover(&mut Login::user("app").connect(shown[&(3 - number)])), shown);
    shown
}

#[test]
fn listen_changes_node_when_that_is_down_and_no_client_is_connected() {
    let (ring, proxy, control, _) = watched_ring();
    drop(control);
    proxy.await_idle();
    ring[0].stop();
    let shown = expect_listen_moved(&proxy);
    ring[0].restart();
    assert_eq!(node_behind(shown[&0]), Some(0));
}

#[test]
fn listen_changes_node_when_that_has_left_the_ring() {
    let (mut ring, proxy, mut control, _) = watched_ring();
    ring.leave(0);
    ring.announce("REMOVED_NODE", ring[0].address());
    assert_eq!(control.receive().event(), ("REMOVED_NODE".into(), proxy.listen));
    assert_eq!(expect_listen_moved(&proxy).len(), 2);
}
