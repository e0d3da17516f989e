//! Customers inside one tenant.

use crate::{exceeded, support::*};

/// A request for the customer of this name, on a connection that has prepared what it needs.
fn request_for(split_by: &str, id: &[u8], customer: &str) -> Request {
    match split_by {
        "keyspace" => Request::query(&format!("SELECT v FROM {customer}.data WHERE k = 1")),
        "column:Customer" => Request::execute(id).with_values(&[b"key", customer.as_bytes()]),
        _ => Request { custom_payload: vec![("who".into(), customer.into())], ..Request::read() },
    }
}

#[test]
fn one_of_a_thousand_customers_floods_and_the_others_get_no_refusal() {
    for split_by in ["keyspace", "column:Customer", "payload:who"] {
        let node = Node::start();
        let limits = "each = { rate = '1/h', burst = 3 }\nmax_queue = 100\nmax_wait = '2h'";
        let proxy =
            Proxy::start(&node, &format!("[[tenants]]\nname = 'saas'\nsplit_by = '{split_by}'\n{limits}"));
        let mut client = proxy.client("saas");
        let id = client.prepare("SELECT v FROM app.data WHERE k = ? AND customer = ?");
        // Ten times the tenant's queue. Under backpressure that would pause the socket for good.
        client.send(0..1000, &request_for(split_by, &id, "flooder"));
        let (served, refused): (Vec<_>, Vec<_>) =
            client.receive_many(950).into_iter().partition(Reply::is_result);
        assert_eq!(served.len(), 3);
        assert!(refused.iter().all(|reply| reply.overloaded() == exceeded("saas", "each.max_queue (50)")));

        for customer in 1..1000 {
            client.send(1000..1003, &request_for(split_by, &id, &format!("customer{customer}")));
            client.expect_results(1000..1003);
        }
        let (_, page) = proxy.get("/metrics");
        assert!(!page.contains("flooder") && !page.contains("paused_seconds"), "{page}");
    }
}

#[test]
fn customers_take_turns_at_the_tenants_limit_with_no_limits_of_their_own() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nsplit_by = 'keyspace'\nmax_in_flight = 1\nmax_wait = '1m'");
    let mut client = proxy.client("saas");
    node.hold();
    client.send(0..100, &request_for("keyspace", &[], "flooder"));
    client.send(100..102, &request_for("keyspace", &[], "small"));
    proxy.await_metric("queue_depth", &[], 101);
    node.resume();
    client.expect_results(0..102);
    assert!(node.executed_streams()[..8].contains(&101), "{:?}", node.executed_streams());
}

#[test]
fn a_request_that_names_no_customer_meets_only_the_tenants_limits() {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, "[defaults]\nsplit_by = 'payload:who'\neach.rate = '1/h'\non_limit = 'reject'");
    let mut client = proxy.client("saas");
    client.send(0..10, &Request::read());
    client.expect_results(0..10);
    let named = request_for("payload:who", &[], "one");
    client.ask(&named).expect_result();
    assert_eq!(client.ask(&named).overloaded(), exceeded("saas", "each.rate (1/h); retry after N ms"));
    proxy.client("other").ask(&named).expect_result();
}
