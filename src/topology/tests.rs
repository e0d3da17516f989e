use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use super::{Entrance, Health, NodeKey, Ring, homes, learn::Sighting};
use crate::{config::Config, moment::Moment};

const CONTACT: NodeKey = NodeKey(0);
const NOW: Moment = Moment::START;
const HOUR: Duration = Duration::from_secs(3600);

/// With node 1 as its contact. `more` holds further keys of `[cassandra]`.
fn ring_with(topology: &str, more: &str) -> Ring {
    let text = format!("[cassandra]\nnodes = ['10.0.0.1']\ntopology = '{topology}'\n{more}");
    let mut ring = Ring::new(Config::parse(&text, "proxy.toml").unwrap().topology);
    ring.learn_local(CONTACT, sighting(1), NOW);
    ring
}

fn ring(topology: &str) -> Ring {
    ring_with(topology, "")
}

fn address(number: u8) -> SocketAddr {
    ([10, 0, 0, number], 9042).into()
}

fn sighting(number: u8) -> Sighting {
    Sighting {
        address: Some(address(number).ip()),
        port: Some(9042),
        host_id: Some([number; 16]),
        datacenter: Some("dc1".into()),
    }
}

fn learn(ring: &mut Ring, number: u8) -> NodeKey {
    ring.learn_peer(CONTACT, &sighting(number), NOW).unwrap()
}

fn routes(ring: &mut Ring, entrance: Entrance) -> Vec<NodeKey> {
    ring.routes(entrance).iter().map(|target| target.key).collect()
}

fn connect(ring: &mut Ring, key: NodeKey) {
    ring.attach(key);
    assert!(ring.establish(key, Entrance::Listen));
}

fn names(ring: &Ring) -> Vec<String> {
    ring.statuses().into_iter().map(|status| status.name).collect()
}

#[test]
fn the_nodes_of_one_network_get_homes_of_their_own_within_the_range() {
    let range = "127.5.0.0/16".parse().unwrap();
    let first = |number| homes::candidates(&address(number).ip().to_string(), range).next().unwrap();
    let homes: BTreeSet<_> = (1..=250).map(first).collect();
    assert_eq!(homes.len(), 250);
    assert!(homes.iter().all(|home| range.contains(home)));
}

#[test]
fn a_home_does_not_depend_on_the_order_in_which_nodes_are_learnt() {
    let homes = |order: [u8; 3]| {
        let mut ring = ring("sidecar");
        let mut homes = order.map(|number| {
            let key = learn(&mut ring, number);
            (number, ring.local_address(key).unwrap())
        });
        homes.sort();
        homes
    };
    assert_eq!(homes([2, 3, 4]), homes([4, 2, 3]));
}

#[test]
fn a_home_leads_to_its_own_node_and_to_no_other() {
    let mut ring = ring("sidecar");
    let peer = learn(&mut ring, 2);
    let home = ring.local_address(peer).unwrap();
    ring.on_dial(peer, None, NOW);
    assert_eq!(routes(&mut ring, Entrance::Home(home)), [peer]);
    assert_eq!(routes(&mut ring, Entrance::Home(IpAddr::from([127, 0, 0, 9]))), []);
}

#[test]
fn a_sidecar_s_listen_address_changes_node_only_without_clients_or_once_the_node_has_left() {
    let mut ring = ring("sidecar");
    let peer = learn(&mut ring, 2);
    ring.on_dial(CONTACT, None, NOW);
    assert_eq!(routes(&mut ring, Entrance::Listen), [CONTACT, peer]);

    connect(&mut ring, CONTACT);
    assert_eq!(routes(&mut ring, Entrance::Listen), [CONTACT]);
    assert!(!ring.establish(peer, Entrance::Listen));

    ring.learn_event(peer, b"REMOVED_NODE", address(1), NOW);
    assert_eq!(routes(&mut ring, Entrance::Listen), [peer, CONTACT]);
    connect(&mut ring, peer);
    assert_eq!(ring.local_address(peer), Some(ring.settings.listen.ip()));
}

#[test]
fn a_gateway_tries_the_least_used_local_node_first_and_one_that_is_down_last() {
    let mut ring = ring("gateway");
    let down = learn(&mut ring, 2);
    let unused = learn(&mut ring, 3);
    ring.learn_peer(CONTACT, &Sighting { datacenter: Some("dc2".into()), ..sighting(4) }, NOW).unwrap();
    ring.on_dial(down, None, NOW);
    connect(&mut ring, CONTACT);
    assert_eq!(routes(&mut ring, Entrance::Listen), [unused, CONTACT, down]);
}

#[test]
fn a_colocated_proxy_and_a_gateway_that_does_not_discover_use_only_their_contact() {
    for mut ring in [ring("colocated"), ring_with("gateway", "discover = false")] {
        ring.learn_peer(CONTACT, &sighting(2), NOW);
        assert_eq!(routes(&mut ring, Entrance::Listen), [CONTACT]);
    }
}

#[test]
fn a_node_that_moves_leaves_its_old_address_which_is_forgotten_after_an_hour() {
    let mut ring = ring("gateway");
    let old = learn(&mut ring, 2);
    ring.learn_peer(CONTACT, &Sighting { host_id: Some([2; 16]), ..sighting(3) }, NOW).unwrap();
    assert_eq!(names(&ring), ["10.0.0.1:9042", "10.0.0.3:9042"]);

    ring.forget_stale(NOW + HOUR / 2);
    assert!(ring.dial_of(old).is_some());
    ring.forget_stale(NOW + HOUR);
    assert_eq!(ring.dial_of(old), None);
}

#[test]
fn a_contact_is_dialled_as_configured_whatever_it_advertises() {
    let mut ring = ring("gateway");
    let peer = learn(&mut ring, 2);
    ring.learn_local(CONTACT, sighting(7), NOW);
    assert_eq!(ring.learn_peer(peer, &sighting(7), NOW), Some(CONTACT));
    assert_eq!(names(&ring), ["10.0.0.1:9042", "10.0.0.2:9042"]);
}

#[test]
fn a_full_ring_makes_room_by_dropping_an_unused_node_and_never_one_in_use() {
    let mut ring = ring_with("sidecar", "local_range = '127.5.0.0/24'");
    let used = learn(&mut ring, 2);
    ring.attach(used);
    let unused = learn(&mut ring, 3);
    (4..=250).for_each(|number| _ = learn(&mut ring, number));
    assert_eq!(ring.homes().collect::<BTreeSet<_>>().len(), 127);
    assert_eq!([CONTACT, used, unused].map(|key| ring.dial_of(key).is_some()), [true, true, false]);
}

#[test]
fn a_node_has_one_check_at_a_time_and_the_next_a_second_after_it() {
    let mut ring = ring("sidecar");
    assert_eq!(ring.due_checks(NOW).len(), 1);
    assert_eq!(ring.due_checks(NOW + HOUR), []);
    assert!(!ring.is_ready());

    ring.on_dial(CONTACT, Some(address(1)), NOW + HOUR);
    assert!(ring.is_ready());
    assert_eq!(ring.due_checks(NOW + HOUR), []);
    assert_eq!(ring.due_checks(NOW + HOUR + Duration::from_secs(1)).len(), 1);
}

#[test]
fn an_up_event_ends_being_down_but_proves_nothing() {
    let mut ring = ring("sidecar");
    learn(&mut ring, 2);
    let health = [&b"DOWN"[..], b"UP"].map(|change| {
        ring.learn_event(CONTACT, change, address(2), NOW);
        ring.statuses()[1].health
    });
    assert_eq!(health, [Health::Down, Health::Unknown]);
}

#[test]
fn a_name_keeps_to_its_last_address_while_a_sidecar_has_clients() {
    let mut ring = ring("sidecar");
    let choose = |ring: &mut Ring, numbers: [u8; 2]| {
        ring.routes(Entrance::Listen)[0].choose(numbers.map(address).into())
    };
    assert_eq!(choose(&mut ring, [2, 1]), [1, 2].map(address));
    connect(&mut ring, CONTACT);
    assert_eq!(choose(&mut ring, [2, 1]), [address(1)]);
    assert_eq!(choose(&mut ring, [2, 3]), [2, 3].map(address));
}

#[test]
fn the_next_process_serves_each_node_where_the_last_one_did() {
    let mut old = ring("sidecar");
    let peer = learn(&mut old, 2);
    learn(&mut old, 3);
    connect(&mut old, peer);

    let mut new = ring("sidecar");
    let told = serde_json::to_string(&old.known_nodes()).unwrap();
    for node in serde_json::from_str::<Vec<_>>(&told).unwrap() {
        new.inherit(node, NOW);
    }
    assert_eq!(new.live_homes_after(None), old.live_homes_after(None));
    assert_eq!(routes(&mut new, Entrance::Listen)[0], peer);
}

#[test]
fn a_node_that_is_down_for_a_day_is_kept_until_the_ring_is_listed_without_it() {
    for topology in ["sidecar", "gateway"] {
        let mut ring = ring(topology);
        let peer = learn(&mut ring, 2);
        ring.on_dial(peer, None, Moment::START);
        let later = Moment::START + HOUR * 24;
        ring.forget_stale(later);
        assert_eq!(ring.statuses().len(), 2);
        ring.last_listed = later;
        ring.forget_stale(later);
        assert_eq!(ring.statuses().len(), 1);
    }
}

#[test]
fn a_node_that_is_never_checked_holds_up_one_schema_change_and_no_more() {
    let mut ring = ring("gateway");
    learn(&mut ring, 2);
    let longest = Duration::from_secs(10);
    let mut agrees = |local, peer, seconds| {
        ring.agrees_on(
            [local; 16],
            &[([2; 16], [peer; 16])],
            longest,
            Moment::START + Duration::from_secs(seconds),
        )
    };
    assert_eq!(
        [agrees(1, 0, 0), agrees(1, 0, 9), agrees(1, 0, 10), agrees(2, 0, 60)],
        [false, false, true, true]
    );
    // It is back, and is waited for again.
    assert_eq!([agrees(3, 2, 120), agrees(3, 3, 121)], [false, true]);
}
