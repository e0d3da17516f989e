//! Spans over OTLP.

use crate::support::*;

fn in_trace(flags: &str) -> Request {
    let parent = format!("00-{}-{}-{flags}", "ab".repeat(16), "cd".repeat(8));
    Request {
        custom_payload: vec![("traceparent".into(), parent.into())],
        ..Request::query("SELECT v FROM app.data WHERE k = 'alice'")
    }
}

#[test]
fn spans_join_the_client_s_trace_and_tell_the_queue_from_the_node() {
    let (node, collector) = (Node::start(), Collector::start());
    let config = format!(
        "defaults.max_in_flight = 1\ntraces = {{ endpoint = 'http://{}', sample = '0%' }}",
        collector.address
    );
    let proxy = Proxy::start(&node, &config);
    let mut client = proxy.client("app");
    client.ask(&in_trace("00")).expect_result();
    node.hold();
    client.send([0], &Request::read());
    client.send([1], &in_trace("01"));
    proxy.await_metric("queue_depth", &[], 1);
    node.resume();
    client.expect_results(0..2);

    let [request, queue, at_node] = ["request", "queue", "node"].map(|name| collector.await_span(name));
    assert_eq!((&request.trace_id[..], &request.parent_span_id[..]), (&[0xAB; 16][..], &[0xCD; 8][..]));
    assert!(
        [&queue, &at_node]
            .iter()
            .all(|span| (&span.trace_id, &span.parent_span_id) == (&request.trace_id, &request.span_id))
    );
    let [request_time, queue_time, node_time] =
        [&request, &queue, &at_node].map(|span| (span.start_time_unix_nano, span.end_time_unix_nano));
    assert_eq!((request_time, queue_time.1), ((queue_time.0, node_time.1), node_time.0));
    assert!(queue_time.0 < queue_time.1 && node_time.0 < node_time.1);
    let attributes = format!("{:?}", request.attributes);
    assert!(
        ["\"app\"", "\"delayed\"", "\"max_in_flight\"", "WHERE k = ?"]
            .iter()
            .all(|value| attributes.contains(value)),
        "{attributes}"
    );
    assert!(!attributes.contains("alice"));
    assert_eq!(collector.spans().len(), 3);
}

#[test]
fn a_refused_request_has_no_span_at_the_node_and_the_last_spans_are_sent_at_the_end() {
    let (node, collector) = (Node::start(), Collector::start());
    let config = format!(
        "traces = {{ endpoint = 'http://{}', sample = '100%' }}\n{}",
        collector.address,
        crate::ONE_AN_HOUR
    );
    let proxy = Proxy::start(&node, &config);
    let mut client = proxy.client("app");
    client.read();
    client.ask(&Request::read()).overloaded();
    drop(client);
    assert!(proxy.stop("TERM").0.success());
    let spans =
        collector.spans().into_iter().map(|span| (span.name, span.status.unwrap_or_default().message));
    let expected = [("queue", ""), ("node", ""), ("request", ""), ("queue", ""), ("request", "refused")];
    assert_eq!(
        spans.collect::<Vec<_>>(),
        expected.map(|(name, status)| (name.to_owned(), status.to_owned()))
    );
}

#[test]
fn a_collector_that_is_down_costs_no_request() {
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        &format!("traces = {{ endpoint = 'http://{}:4317', sample = '100%' }}", fresh_ip()),
    );
    let mut client = proxy.client("app");
    client.send(0..5000, &Request::read());
    client.expect_results(0..5000);
    drop(client);
    assert!(proxy.stop("TERM").0.success());
}
