//! Messages arrive whole and unchanged, whatever their size and however they are cut up.

mod differential;

use crate::{
    ONE_AN_HOUR, spent,
    support::{wire::opcode, *},
};

/// Around the largest payload of one segment.
const SEGMENT_EDGE: [usize; 4] = [131_070, 131_071, 131_072, 131_073];
const FIVE_MB: usize = 5_000_000;
const SMALL_BUDGETS: &str = "[global]\nmax_bytes_in_flight = '100KiB'\n\
                             [defaults]\nmax_bytes_in_flight = '64KiB'\nmax_queue_bytes = '64KiB'";

/// Sends and fetches a message of each size, in each version and compression.
fn expect_intact_both_ways(config: &str, sizes: &[usize]) {
    for dialect in Dialect::ALL {
        let node = Node::start();
        let proxy = Proxy::start(&node, config);
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        for &size in sizes {
            let write = Request::write_of(size, dialect);
            client.ask(&write).expect_result();
            assert!(node.executed().last().unwrap().request == write, "{size} bytes sent in {dialect:?}");

            let reply = client.ask(&Request::read_of(size));
            let value = &reply.rows().cells[0][0];
            assert_eq!(reply.len, size);
            assert!(*value == noise(value.len()), "{size} bytes fetched in {dialect:?}");
        }
        drop(client);
        proxy.await_idle();
    }
}

#[test]
fn messages_at_the_edge_of_a_segment_arrive_intact() {
    expect_intact_both_ways("", &SEGMENT_EDGE);
}

#[test]
fn messages_at_the_edge_of_a_segment_arrive_intact_under_smaller_budgets() {
    expect_intact_both_ways(SMALL_BUDGETS, &SEGMENT_EDGE);
}

#[test]
fn five_megabytes_arrive_intact() {
    expect_intact_both_ways("", &[FIVE_MB]);
}

#[test]
fn five_megabytes_arrive_intact_under_smaller_budgets() {
    expect_intact_both_ways(SMALL_BUDGETS, &[FIVE_MB]);
}

#[test]
fn a_message_larger_than_the_byte_budget_runs_alone() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_bytes_in_flight = '64KiB'");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..3, &Request::write_of(200_000, Dialect::V4));
    proxy.await_metric("queue_depth", &[], 2);
    node.await_in_flight(1);
    node.resume();
    client.expect_results(0..3);
    assert_eq!(node.stats().peak_in_flight, 1);
}

#[test]
fn refusals_do_not_cut_into_a_large_answer() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    for (user, dialect) in [("v4", Dialect::V4), ("v5", Dialect::V5)] {
        let mut client = Login::user(user).dialect(dialect).connect(proxy.listen);
        client.send([0], &Request::read_of(FIVE_MB));
        // The answer has begun to arrive.
        client.sender.socket.peek(&mut [0]).unwrap();
        (1..=100).for_each(|stream| client.send([stream], &Request::read()));
        let replies = client.receive_many(101);
        let value = &replies[0].rows().cells[0][0];
        assert!(replies[0].len == FIVE_MB && *value == noise(value.len()));
        for (reply, stream) in replies[1..].iter().zip(1..) {
            assert_eq!((reply.stream, reply.overloaded()), (stream, spent(user)));
        }
    }
}

#[test]
fn a_refused_megabyte_sent_in_pieces_leaves_the_connection_usable() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    proxy.client("app").read();
    for dialect in Dialect::ALL {
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        let bytes = client.sender.encode([5], &Request::write_of(1_000_000, dialect));
        let (start, rest) = bytes.split_at(20);
        start.chunks(1).chain(rest.chunks(9_973)).for_each(|piece| client.write(piece));
        client.send([6], &Request::options());
        let (refusal, supported) = (client.receive(), client.receive());
        assert_eq!((refusal.stream, refusal.overloaded()), (5, spent("app")));
        assert_eq!(supported.expect(opcode::SUPPORTED).stream, 6);
    }
    assert_eq!(node.executed().len(), 1);
}

#[test]
fn one_segment_can_hold_both_admitted_and_refused_requests() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nrate = '1/h'\nburst = 40\non_limit = 'reject'");
    for (user, dialect) in [("plain", Dialect::V5), ("packed", Dialect::V5.lz4())] {
        let mut client = Login::user(user).dialect(dialect).connect(proxy.listen);
        client.send(0..100, &Request::read());
        let replies = client.receive_many(100);
        assert!(replies.iter().map(|reply| reply.stream).eq(0..100));
        assert!(replies[..40].iter().all(Reply::is_result));
        assert!(replies[40..].iter().all(|reply| reply.overloaded() == spent(user)));
    }
    assert!(node.executed_streams().into_iter().eq((0..40).chain(0..40)));
}

#[test]
fn the_lowest_and_highest_stream_ids_are_kept() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for dialect in Dialect::ALL {
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        node.hold();
        client.send([i16::MAX, 0], &Request::read());
        node.await_in_flight(2);
        node.resume();
        client.expect_results([0, i16::MAX]);
        client.heartbeat();
    }
    assert_eq!(node.executed_streams(), [i16::MAX, 0].repeat(8));
    let (_, log) = proxy.stop("TERM");
    assert!(log.iter().all(|line| line.contains(r#""level":"INFO""#)), "{log:#?}");
}

#[test]
fn every_stream_id_can_be_in_flight_at_once() {
    let node = Node::start();
    let config =
        "defaults.max_wait = '10m'\nglobal.max_bytes_in_flight = 'unlimited'\nadaptive.enabled = false";
    let proxy = Proxy::start(&node, config);
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..=i16::MAX, &Request::read());
    node.await_in_flight(32_768);
    node.resume();
    client.expect_results(0..=i16::MAX);
}

#[test]
fn tracing_warnings_and_custom_payloads_pass_through() {
    let node = Node::start();
    node.configure(|node| node.warning = Some("Read 5000 tombstones".into()));
    let proxy = Proxy::start(&node, "");
    let custom_payload = vec![("key".to_owned(), vec![1, 2, 3])];
    let request = Request { traced: true, custom_payload: custom_payload.clone(), ..Request::read() };
    for dialect in Dialect::ALL.into_iter().filter(|dialect| dialect.version >= 4) {
        let reply = Login::user("app").dialect(dialect).connect(proxy.listen).ask(&request);
        assert_eq!(node.executed().last().unwrap().request, request);
        assert_eq!(reply.rows().cells, [[[0]]]);
        assert_eq!(reply.trace_id, Some(vec![0x77; 16]));
        assert_eq!(reply.warnings, ["Read 5000 tombstones"]);
        assert_eq!(reply.custom_payload, custom_payload);
    }
}
