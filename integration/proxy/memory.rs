//! Clients that write too much or read too little stay within their share of memory.

use std::time::Duration;

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;
const SMALL_MEMORY: &str = "[global]\nmax_memory = '16MiB'\nmax_request_size = '1MiB'\n";

fn memory_bytes(proxy: &Proxy) -> f64 {
    proxy.metrics().get("memory_bytes", &[]).unwrap()
}

/// Writes while the node holds its answers until TCP blocks, when the proxy may hold at most `bound` bytes
/// because of `limit`. Then every request must be answered.
fn expect_blocked(config: &str, dialect: Dialect, limit: &str, bound: f64) {
    let node = Node::start();
    let proxy = Proxy::start(&node, config);
    let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
    node.hold();
    let (request, labels) = (Request::write_of(16 << 10, dialect), [("tenant", "app"), ("limit", limit)]);
    let (last, rest) = client.sender.send_until_blocked(&request, Duration::from_secs(1));
    assert!(memory_bytes(&proxy) <= bound, "{} bytes", memory_bytes(&proxy));
    proxy.client("other").heartbeat();

    node.resume();
    client.write(&rest);
    client.expect_results(0..=last);
    proxy.await_positive("paused_seconds_total", &labels);
    drop(client);
    proxy.await_idle();
}

#[test]
fn an_endless_writer_is_blocked_at_max_queue() {
    let config = "[defaults]\nmax_in_flight = 4\nmax_queue = 8\nmax_wait = '1m'";
    expect_blocked(config, Dialect::V4, "max_queue", MIB);
}

#[test]
fn an_endless_writer_is_blocked_at_max_queue_bytes() {
    let config = "[defaults]\nmax_in_flight = 4\nmax_queue_bytes = '1MiB'\nmax_wait = '1m'";
    expect_blocked(config, Dialect::V5, "max_queue_bytes", 2.0 * MIB);
}

#[test]
fn an_endless_writer_is_blocked_at_max_memory_even_in_queue_mode() {
    let limits =
        "[defaults]\nmax_in_flight = 4\nmax_queue_bytes = 'unlimited'\nmax_wait = '1m'\non_limit = 'queue'";
    expect_blocked(&format!("{SMALL_MEMORY}{limits}"), Dialect::V4, "global.max_memory", 16.0 * MIB);
}

/// The first round's answers are unexpected, and the second's are expected.
#[test]
fn a_slow_reader_of_wide_pages_gets_them_all_however_far_they_exceed_max_memory() {
    for dialect in [Dialect::V4, Dialect::V5] {
        let node = Node::start();
        let proxy = Proxy::start(
            &node,
            &format!("{SMALL_MEMORY}[cassandra]\ntopology = 'gateway'\n[defaults]\nmax_wait = '1m'"),
        );
        let mut client = Login::unnamed_driver("app").dialect(dialect).connect(proxy.listen);
        for _ in 0..2 {
            client.send(0..48, &Request::read_of(1 << 20));
            for _ in 0..48 {
                std::thread::sleep(Duration::from_millis(30));
                assert!(memory_bytes(&proxy) <= 16.0 * MIB);
                client.receive().expect_result();
            }
        }
    }
}

#[test]
fn no_more_is_sent_for_a_client_than_its_expected_answers_have_room_for() {
    let node = Node::start();
    let proxy = Proxy::start(&node, SMALL_MEMORY);
    let (mut client, page) = (proxy.client("app"), Request::read_of(1 << 20));
    (0..16).for_each(|_| _ = client.ask(&page));
    client.send(0..48, &page);
    client.expect_results(0..48);
    assert!(node.stats().peak_in_flight <= 4, "{:?}", node.stats());
}

#[test]
fn a_client_that_never_reads_is_disconnected_while_another_goes_on() {
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        &format!("{SMALL_MEMORY}[timeouts]\nmessage = '1h'\n[adaptive]\nenabled = false"),
    );
    let (mut deaf, mut other) = (proxy.client("deaf"), proxy.client("other"));
    node.hold();
    deaf.send(0..200, &Request::read_of(200_000));
    node.await_in_flight(200);
    node.resume();
    await_eq("the deaf client's connections", Some(0.0), || {
        assert_eq!(other.read(), 0);
        assert!(memory_bytes(&proxy) <= 16.0 * MIB);
        proxy.metrics().get("connections", &[("tenant", "deaf")])
    });
    assert!(deaf.receiver.count() < 200);
    drop(other);
    proxy.await_idle();
}

#[test]
fn a_client_that_does_not_read_its_refusals_is_no_longer_read() {
    let node = Node::start();
    let proxy = Proxy::start(&node, crate::ONE_AN_HOUR);
    let mut client = proxy.client("app");
    client.read();
    // Refused at once, a request frees its stream id for the next.
    let requests = client.sender.encode(0..1000, &Request::query("TRUNCATE t"));
    client.sender.socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    socket2::SockRef::from(&client.sender.socket).set_send_buffer_size(16 << 10).unwrap();
    let blocked = (0..2000).any(|_| std::io::Write::write_all(&mut client.sender.socket, &requests).is_err());
    assert!(blocked && memory_bytes(&proxy) <= 4.0 * MIB, "{} bytes", memory_bytes(&proxy));
    assert_eq!(proxy.client("other").read(), 0);
}

#[test]
fn large_requests_that_together_exceed_max_memory_all_get_through() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("threads = 2\n{SMALL_MEMORY}"));
    let write = Request::write_of(1 << 20, Dialect::V4);
    let mut clients = [(); 24].map(|()| proxy.client("app"));
    let bytes = clients[0].sender.encode([1], &write);
    let (start, rest) = bytes.split_at(1000);
    clients.iter_mut().for_each(|client| client.write(start));
    std::thread::scope(|threads| {
        for client in &mut clients {
            threads.spawn(|| {
                client.write(rest);
                client.expect_results([1]);
            });
        }
        await_eq("the requests executed", 24, || {
            assert!(memory_bytes(&proxy) <= 16.0 * MIB);
            node.stats().finished
        });
    });
}
