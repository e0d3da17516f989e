//! A sidecar shows the real ring, with each node at a loopback address of its own.

use std::{collections::BTreeSet, net::SocketAddr};

use ipnet::IpNet;

use crate::{discovery::*, support::*};

#[test]
fn each_node_has_a_local_address_that_leads_to_it() {
    for (config, range) in
        [("", "127.77.0.0/16"), ("[cassandra]\nlocal_range = '127.78.1.0/24'", "127.78.1.0/24")]
    {
        let ring = Ring::new(3);
        let proxy = Proxy::start(&ring[0], config);
        let shown = discover(&mut proxy.client("app"));
        assert_eq!((shown.len(), shown[&0]), (3, proxy.listen));
        for peer in [shown[&1], shown[&2]] {
            assert!(range.parse::<IpNet>().unwrap().contains(&peer.ip()), "{peer}");
            assert_eq!(peer.port(), proxy.listen.port());
        }
        for (&number, &address) in &shown {
            let mut client = Login::user("app").connect(address);
            assert_eq!(client.read(), number);
            assert_eq!(discover(&mut client), shown, "as node {number} tells it");
            proxy.await_metric("node_connections", &[("node", &ring[number].address().to_string())], 1);
        }
    }
}

#[test]
fn rows_are_rewritten_however_they_are_asked_for() {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "");
    let shown = discover(&mut proxy.client("app"));
    compare_with_direct(&ring, &proxy, |_, rows| {
        shown.iter().for_each(|(&number, &address)| replace_address(rows, ring[number].address(), address));
    });
}

#[test]
fn a_first_read_of_only_the_addresses_gives_ones_that_work_and_last() {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "");
    let mut client = proxy.client("app");
    let ips = client.select("SELECT rpc_address FROM system.peers").ips("rpc_address");
    let peers: Vec<_> = ips.into_iter().map(|ip| SocketAddr::new(ip, proxy.listen.port())).collect();
    assert_eq!(peers.iter().map(|peer| node_behind(*peer)).collect::<Vec<_>>(), [Some(1), Some(2)]);
    assert_eq!(discover(&mut client), [(0, proxy.listen), (1, peers[0]), (2, peers[1])].into());
}

#[test]
fn a_ring_without_peers_v2_is_found_through_peers() {
    let ring = Ring::new(3);
    ring.nodes().iter().for_each(|node| node.configure(|node| node.product = Product::Scylla));
    let proxy = Proxy::start(&ring[0], "");
    let mut client = proxy.client("app");
    let missing = client.ask(&Request::query("SELECT * FROM system.peers_v2"));
    assert_eq!(missing.error(code::INVALID), "unconfigured table peers_v2");
    assert_eq!(client.select("SELECT * FROM system.local").ips("rpc_address"), [proxy.listen.ip()]);
    let peers = client.select("SELECT * FROM system.peers").ips("rpc_address");
    let behind = peers.into_iter().map(|ip| node_behind(SocketAddr::new(ip, proxy.listen.port())));
    assert_eq!(behind.collect::<Vec<_>>(), [Some(1), Some(2)]);
}

#[test]
fn nodes_that_share_an_address_and_differ_in_port_are_kept_apart() {
    let first = Node::start();
    let others = [1, 2].map(|number| Node::start_at(number, SocketAddr::new(first.address().ip(), 0)));
    first.configure(|node| node.peers = others.iter().map(Node::member).collect());
    let proxy = Proxy::start(&first, "");
    let shown = discover(&mut proxy.client("app"));
    assert_eq!(shown.values().map(SocketAddr::ip).collect::<BTreeSet<_>>().len(), 3);
    assert_eq!(shown.into_values().map(node_behind).collect::<Vec<_>>(), [Some(0), Some(1), Some(2)]);
}

#[test]
fn a_contact_behind_a_forwarded_port_is_dialled_as_configured() {
    let (ring, decoy) = (Ring::new(2), Node::start());
    ring[0].configure(|node| node.me.advertised = decoy.address());
    ring.gossip();
    let proxy = Proxy::start(&ring[0], "");
    let mut client = proxy.client("app");
    client.register();
    let shown = discover(&mut client);
    assert_eq!(shown[&0], proxy.listen);
    assert_eq!(discover(&mut Login::user("app").connect(shown[&1])), shown);
    ring.announce("UP", decoy.address());
    assert_eq!(client.receive().event(), ("UP".into(), proxy.listen));
    assert_eq!(node_behind(proxy.listen), Some(0));
    assert_eq!(decoy.startups(), []);
}

#[test]
fn events_name_local_addresses() {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "");
    let shown = discover(&mut proxy.client("app"));
    let mut clients = Dialect::ALL.map(|dialect| Login::user("app").dialect(dialect).connect(shown[&1]));
    clients.iter_mut().for_each(Client::register);
    for change in ["DOWN", "UP", "MOVED_NODE"] {
        for number in [0, 2] {
            ring.announce(change, ring[number].address());
            for client in &mut clients {
                assert_eq!(client.receive().event(), (change.into(), shown[&number]));
            }
        }
    }
}

#[test]
fn nodes_keep_their_addresses_when_the_proxy_restarts() {
    let ring = Ring::new(5);
    let proxy = Proxy::start(&ring[0], &format!("listen = '{}:0'", fresh_ip()));
    let (listen, before) = (proxy.listen, discover(&mut proxy.client("app")));
    let _left_open = Login::user("app").connect(before[&3]);
    proxy.stop("KILL");

    ring[0].configure(|node| node.peers.reverse());
    let proxy = Proxy::start(&ring[0], &format!("listen = '{listen}'"));
    assert_eq!(discover(&mut proxy.client("app")), before);
    assert_eq!(node_behind(before[&3]), Some(3));
}

#[test]
fn an_applications_table_named_like_a_system_one_is_left_alone() {
    let ring = Ring::new(2);
    let proxy = Proxy::start(&ring[0], "[cassandra]\ntopology = 'gateway'");
    let mut client = proxy.client("app");
    client.ask(&Request::query("USE app")).expect_result();
    for text in ["SELECT rpc_address FROM app.peers", "SELECT rpc_address FROM peers"] {
        assert_eq!(client.select(text).cells, [[[0]]]);
    }
}

#[test]
fn gocql_alone_is_shown_each_local_address_as_the_internode_address() {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "");
    let local: Vec<_> = discover(&mut proxy.client("app")).values().map(SocketAddr::ip).collect();
    let real: Vec<_> = ring.nodes().iter().map(|node| node.member().internode).collect();
    for (driver, expected) in [(GOCQL, &local), ("", &local), ("Apache Cassandra Java Driver", &real)] {
        let mut client = Login::user("app").option("DRIVER_NAME", driver).connect(proxy.listen);
        let mut shown = client.select("SELECT * FROM system.local").ips("broadcast_address");
        shown.extend(client.select("SELECT * FROM system.peers_v2").ips("peer"));
        assert_eq!(&shown, expected, "{driver}");
    }
}

#[test]
fn gocql_is_told_once_of_each_node_that_it_may_have_marked_down() {
    let ring = Ring::new(3);
    let proxy = Proxy::start(&ring[0], "");
    let mut control = Login::user("app").option("DRIVER_NAME", GOCQL).connect(proxy.listen);
    control.register();
    control.select("SELECT * FROM system.peers_v2");
    let events = [(); 3].map(|()| control.receive().event());
    assert!(discover(&mut control).into_values().map(|address| ("UP".to_owned(), address)).eq(events));
    control.heartbeat();
}
