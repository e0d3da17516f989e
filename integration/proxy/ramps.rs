//! A tenant's ramp-up, and paced logins.

use std::net::Ipv4Addr;

use crate::{
    exceeded,
    support::{wire::opcode, *},
};

#[test]
fn a_tenants_limits_start_at_a_tenth() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_in_flight = 50\nramp_up = '24h'\non_limit = 'reject'");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..5, &Request::read());
    assert_eq!(client.ask(&Request::read()).overloaded(), exceeded("app", "ramp_up (10%); retry after N ms"));
    node.await_in_flight(5);
}

#[test]
fn a_tenants_limits_rise_to_the_full_while_it_waits() {
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        "adaptive.enabled = false\n[defaults]\nmax_in_flight = 50\nramp_up = '1s'\nmax_wait = '1m'",
    );
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..60, &Request::read());
    node.await_in_flight(50);
    proxy.await_decisions("app", "admitted", "none", 5);
    node.resume();
    client.expect_results(0..60);
    assert_eq!(node.stats().peak_in_flight, 50);
}

#[test]
fn a_storm_of_logins_goes_a_few_at_a_time_and_addresses_take_turns() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "global.max_logins_in_flight = 2");
    let mut settled = proxy.client("settled");
    node.configure(|settings| settings.slow_logins = true);
    node.hold();
    let begin = |host| {
        let mut client =
            Login::user("app").source(Ipv4Addr::new(127, 0, 0, host).into()).dial(proxy.listen).unwrap();
        client.startup().unwrap().expect(opcode::AUTHENTICATE);
        client.send([0], &Message::AuthResponse(format!("\0app\0{PASSWORD}").into()).into());
        client
    };
    let mut storm: Vec<_> = (0..20).map(|_| begin(2)).collect();
    proxy.await_metric("node_logins_waiting", &[], 18);
    let (mut other, leaver) = (begin(3), begin(4));
    proxy.await_metric("node_logins_waiting", &[], 20);
    drop(leaver);
    proxy.await_metric("node_logins_waiting", &[], 19);
    settled.heartbeat();

    for _ in 0..2 {
        node.await_in_flight(2);
        node.release(2);
    }
    other.receive().expect(opcode::AUTH_SUCCESS);
    node.resume();
    storm.iter_mut().for_each(|client| _ = client.receive().expect(opcode::AUTH_SUCCESS));
    assert_eq!(node.stats().peak_in_flight, 2);
}
