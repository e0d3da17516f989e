//! A gateway looks like a ring of one node, and spreads connections over the real ones.

use std::{collections::BTreeSet, net::SocketAddr};

use crate::{discovery::*, support::*};

/// A gateway before the `contacts`, through which a driver has read the ring and left.
fn gateway(ring: &Ring, contacts: &[u8], settings: &str) -> Proxy {
    let contacts: Vec<_> = contacts.iter().map(|&number| ring[number].address()).collect();
    let proxy = Proxy::with_contacts(&contacts, &format!("[cassandra]\ntopology = 'gateway'\n{settings}"));
    discover(&mut proxy.client("app"));
    proxy.await_idle();
    proxy
}

/// Opens 12 connections, and counts those that each node serves.
#[track_caller]
fn spread<const NODES: usize>(proxy: &Proxy) -> [usize; NODES] {
    let mut counts = [0; NODES];
    for mut client in [(); 12].map(|()| proxy.client("app")) {
        counts[usize::from(client.read())] += 1;
    }
    proxy.await_idle();
    counts
}

#[test]
fn there_is_one_node_and_no_peer_however_rows_are_asked_for() {
    let ring = Ring::new(3);
    let proxy = gateway(&ring, &[0], "discover = false");
    let host_id = proxy.client("app").select("SELECT host_id FROM system.local").cells.remove(0).remove(0);
    compare_with_direct(&ring, &proxy, |text, rows| {
        if text.to_lowercase().contains("peers") {
            rows.cells.clear();
        }
        replace_address(rows, ring[0].address(), proxy.listen);
        rows.cells
            .iter_mut()
            .flatten()
            .filter(|cell| **cell == [0; 16])
            .for_each(|cell| cell.clone_from(&host_id));
    });
}

#[test]
fn advertise_address_and_port_name_a_load_balancer() {
    let node = Node::start();
    for balancer in ["127.9.9.9:19043", "[::1]:19043"] {
        let balancer: SocketAddr = balancer.parse().unwrap();
        let (ip, port) = (balancer.ip(), balancer.port());
        let config =
            format!("advertise_address = '{ip}'\nadvertise_port = {port}\n[cassandra]\ntopology = 'gateway'");
        let proxy = Proxy::start(&node, &config);
        assert!(discover(&mut proxy.client("app")).into_values().eq([balancer]));
    }
}

#[test]
fn the_host_id_is_the_same_for_every_node_and_after_a_restart() {
    let ring = Ring::new(3);
    let (mut nodes, mut host_ids) = (BTreeSet::new(), BTreeSet::new());
    for contact in [0, 1] {
        let proxy = gateway(&ring, &[contact], "");
        for mut client in [(); 3].map(|()| proxy.client("app")) {
            nodes.insert((contact, client.read()));
            host_ids.extend(client.select("SELECT * FROM system.local").column("host_id"));
        }
    }
    assert_eq!((nodes.len(), host_ids.len()), (6, 1));
}

#[test]
fn connections_are_spread_over_the_nodes_that_were_discovered() {
    let ring = Ring::new(3);
    assert_eq!(spread(&gateway(&ring, &[0], "")), [4, 4, 4]);
}

#[test]
fn without_discovery_only_the_contacts_are_used() {
    let ring = Ring::new(3);
    assert_eq!(spread(&gateway(&ring, &[0, 2], "discover = false")), [6, 0, 6]);
}

#[test]
fn only_the_local_datacenter_is_used() {
    let ring = Ring::new(4);
    [2, 3].into_iter().for_each(|number| ring[number].configure(|node| node.me.datacenter = "dc2".into()));
    ring.gossip();
    assert_eq!(spread(&gateway(&ring, &[0], "")), [6, 6, 0, 0]);
    assert_eq!(spread(&gateway(&ring, &[3], "")), [0, 0, 6, 6]);
    assert_eq!(spread(&gateway(&ring, &[0], "local_datacenter = 'dc2'")), [0, 0, 6, 6]);
}

#[test]
fn a_dead_node_is_skipped_at_once_and_used_again_when_it_returns() {
    let ring = Ring::new(3);
    let proxy = gateway(&ring, &[0], "");
    ring[0].stop();
    assert_eq!(spread(&proxy), [0, 6, 6]);
    ring[0].restart();
    proxy.await_metric("node_up", &[], 3);
    assert_eq!(spread(&proxy), [4, 4, 4]);
}

#[test]
fn a_contact_that_is_down_at_the_start_is_skipped() {
    let ring = Ring::new(3);
    ring[0].stop();
    assert_eq!(spread(&gateway(&ring, &[0, 1], "")), [0, 6, 6]);
}

#[test]
fn events_about_nodes_reach_the_gateway_and_not_its_clients() {
    let mut ring = Ring::new(2);
    let proxy = gateway(&ring, &[0], "");
    let mut control = proxy.client("app");
    control.register();
    let leaver = 1 - control.read();
    ring.join();
    ring.announce("NEW_NODE", ring[2].address());
    ring.announce("DOWN", ring[leaver].address());
    ring.announce("REMOVED_NODE", ring[leaver].address());
    ring.leave(leaver);
    // The node sent the events before this answer, which must be the first thing to arrive.
    control.heartbeat();
    discover(&mut control);
    drop(control);
    proxy.await_idle();
    let mut expected = [6; 3];
    expected[usize::from(leaver)] = 0;
    assert_eq!(spread(&proxy), expected);
}

#[test]
fn any_number_of_dead_nodes_is_skipped() {
    let ring = Ring::new(6);
    let proxy = gateway(&ring, &[0], "");
    // The last node is the busiest, so it is tried last.
    let mut clients: Vec<_> = (0..12).map(|_| proxy.client("app")).collect();
    clients.retain_mut(|client| client.read() == 5);
    (0..5).for_each(|number| ring[number].stop());
    assert_eq!(node_behind(proxy.listen), Some(5));
}

#[test]
fn gocql_finds_the_gateway_by_its_internode_address() {
    let ring = Ring::new(2);
    let proxy = gateway(&ring, &[0], "");
    let mut gocql = Login::user("app").option("DRIVER_NAME", GOCQL).connect(proxy.listen);
    assert_eq!(gocql.select("SELECT * FROM system.local").ips("broadcast_address"), [proxy.listen.ip()]);
}
