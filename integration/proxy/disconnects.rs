//! A client that leaves takes nothing with it, and frees nothing that the node is still working on.

use std::time::Duration;

use crate::support::*;

fn hang_up(client: Client, abruptly: bool) {
    if abruptly {
        client.reset();
    }
}

#[test]
fn permits_stay_taken_until_the_node_answers() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_in_flight = 3\nmax_wait = '1m'");
    node.hold();
    let mut first = proxy.client("app");
    first.send(0..5, &Request::read());
    proxy.await_metric("queue_depth", &[], 2);
    node.await_in_flight(3);
    drop(first);
    proxy.await_metric("decisions_total", &[("outcome", "abandoned")], 2);
    proxy.await_metric("connections", &[], 0);

    let mut second = proxy.client("app");
    second.send(10..13, &Request::read());
    proxy.await_metric("queue_depth", &[], 3);
    proxy.await_metric("in_flight_requests", &[], 3);
    node.resume();
    second.expect_results(10..13);
    assert_eq!((node.executed_streams(), node.stats().peak_in_flight), (vec![0, 1, 2, 10, 11, 12], 3));
    drop(second);
    proxy.await_idle();
    node.await_no_connections();
}

/// Has four threads each connect, send and hang up 25 times, and gives what the node saw.
fn churn(config: &str, request: &Request) -> Stats {
    let node = Node::start();
    node.set_capacity(64, Duration::from_millis(5));
    let proxy = Proxy::start(&node, &format!("threads = 2\n{config}"));
    node.hold();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                for round in 0..25 {
                    let mut client = proxy.client("app");
                    client.send(0..12, request);
                    client.send([12], &Request::options());
                    client.receiver.find(|reply| reply.stream == 12).unwrap();
                    hang_up(client, round % 2 == 0);
                    if round == 5 {
                        node.resume();
                    }
                }
            });
        }
    });
    proxy.await_idle();
    node.await_no_connections();
    node.stats()
}

#[test]
fn the_node_never_sees_more_requests_than_allowed() {
    for section in ["[defaults]", "[global]"] {
        assert_eq!(churn(&format!("{section}\nmax_in_flight = 8"), &Request::read()).peak_in_flight, 8);
    }
}

#[test]
fn the_node_never_sees_more_bytes_than_allowed() {
    for section in ["[defaults]", "[global]"] {
        let stats = churn(
            &format!("{section}\nmax_bytes_in_flight = '100KiB'"),
            &Request::write_of(30_000, Dialect::V4),
        );
        assert_eq!(stats.peak_bytes, 3 * (30_000 - wire::HEADER_LEN));
    }
}

/// Each takes a client that has just connected to some point of its life.
const STAGES: [fn(&mut Client); 8] = [
    |_| {},
    |client| client.write(&[client.sender.dialect.version, 0, 0]),
    |client| client.send([0], &Message::Startup(vec![]).into()),
    |client| _ = client.startup().unwrap(),
    log_in,
    |client| {
        log_in(client);
        let bytes = client.sender.encode([0], &Request::write_of(300_000, client.sender.dialect));
        client.write(&bytes[..200_000]);
    },
    |client| {
        log_in(client);
        client.send(0..10, &Request::read());
        client.heartbeat();
    },
    |client| {
        log_in(client);
        client.send(0..3, &Request::read());
        client.send([3], &Request::query("USE app"));
        client.send([4], &Request::prepare(READ));
    },
];

fn log_in(client: &mut Client) {
    client.startup().unwrap();
    client.authenticate("app", PASSWORD).unwrap().expect(wire::opcode::AUTH_SUCCESS);
}

#[test]
fn after_disconnects_at_every_stage_all_gauges_are_zero_and_all_permits_are_back() {
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        "threads = 2\nadaptive.enabled = false\n[global]\nmax_in_flight = 25\n[defaults]\nmax_wait = '1m'",
    );
    node.hold();
    for round in 0..40 {
        for stage in STAGES {
            let dialect = if round % 4 < 2 { Dialect::V4 } else { Dialect::V5 };
            let mut client = Login::user("app").dialect(dialect).dial(proxy.listen).unwrap();
            stage(&mut client);
            hang_up(client, round % 2 == 0);
        }
    }
    proxy.await_metric("connections", &[], 0);
    proxy.await_metric("queue_depth", &[], 0);
    node.await_in_flight(25);
    node.resume();
    proxy.await_idle();
    node.await_no_connections();

    node.hold();
    let mut client = proxy.client("app");
    client.send(0..30, &Request::read());
    node.await_in_flight(25);
    node.resume();
    client.expect_results(0..30);
    assert_eq!(node.stats().peak_in_flight, 25);
}

#[test]
fn a_hang_up_in_the_middle_of_a_large_answer_frees_everything() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for dialect in [Dialect::V4, Dialect::V5] {
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        client.send(0..3, &Request::read_of(4_000_000));
        client.sender.socket.peek(&mut [0]).unwrap();
    }
    proxy.await_idle();
    node.await_no_connections();
}

#[test]
fn a_reset_is_noticed_while_the_socket_is_not_being_read() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nrate = '1/h'\nmax_queue = 3\nmax_wait = '2h'");
    let mut client = proxy.client("app");
    client.send(0..100, &Request::read());
    client.expect_results([0]);
    proxy.await_metric("queue_depth", &[], 3);
    client.reset();
    proxy.await_idle();
}

#[test]
fn a_node_that_hangs_up_ends_the_clients_connection_and_frees_everything() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_in_flight = 3\nmax_wait = '1m'");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..10, &Request::read());
    proxy.await_metric("queue_depth", &[], 7);
    node.await_in_flight(3);
    node.stop();
    client.expect_closed();
    proxy.await_idle();
    assert_eq!(node.executed_streams(), [0, 1, 2]);
}
