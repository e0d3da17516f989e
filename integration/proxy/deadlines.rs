//! By default no request is sent after its driver has given up, and one that plainly would be is refused at once.

use std::time::{Duration, Instant};

use crate::{exceeded, support::*};

const JAVA: &str = "Apache Cassandra Java Driver";

fn driver(name: &str) -> Login {
    Login::unnamed_driver("app").option("DRIVER_NAME", name)
}

/// Sends a hundred requests at once, and gives how many of them the proxy let wait.
fn let_wait(proxy: &Proxy, login: &Login) -> usize {
    let mut client = login.connect(proxy.listen);
    client.send(0..100, &Request::read());
    client.send([100], &Request::options());
    let before_heartbeat = client.receiver.by_ref().take_while(|reply| reply.stream != 100);
    let refused: Vec<_> = before_heartbeat.filter(|reply| !reply.is_result()).collect();
    for reply in &refused {
        assert!(reply.overloaded().contains("rate (2/s); retry after N ms"), "{reply:?}");
    }
    99 - refused.len()
}

#[test]
fn only_what_can_be_sent_within_the_drivers_timeout_waits_behind_any_rate() {
    let node = Node::start();
    for limit in ["[defaults]", "[global]", "[[rules]]\nname = 'r'"] {
        let logins = [
            (Login::unnamed_driver("app"), 1),
            (driver(JAVA), 1),
            (driver("Apache Cassandra Node.js Driver"), 12),
            (driver(JAVA).application("DataStax Bulk Loader LOAD_1"), 99),
            (driver(JAVA).application("Spark-Cassandra-Connector-app-1"), 99),
        ];
        for (login, waiting) in logins {
            let proxy = Proxy::start(&node, &format!("{limit}\nrate = '2/s'"));
            assert_eq!(let_wait(&proxy, &login), waiting, "{limit}: {login:?}");
        }
    }
}

#[test]
fn a_max_wait_that_was_set_stands() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "defaults = { rate = '2/s', max_wait = '1h' }");
    assert_eq!(let_wait(&proxy, &driver(JAVA)), 99);
    let proxy = Proxy::start(&node, "defaults = { rate = '2/s', max_wait = '10s', on_limit = 'queue' }");
    assert_eq!(let_wait(&proxy, &driver(JAVA)), 20);
}

#[test]
fn a_loader_sits_out_a_temporary_limit_that_ends_in_time() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let mut loader = driver(JAVA).application("DataStax Bulk Loader LOAD_1").connect(proxy.listen);
    proxy.command(&["limit", "--tenant", "app", "--rate", "1/h", "--for", "2s"]);
    loader.send(0..10, &Request::read());
    loader.expect_results(0..10);
}

#[test]
fn a_service_does_not_wait_behind_a_loader_of_its_own_tenant() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "defaults.rate = '20/s'");
    let mut loader = driver(JAVA).application("DataStax Bulk Loader LOAD_1").connect(proxy.listen);
    loader.send(0..2000, &Request::read());
    proxy.await_positive("queue_depth", &[]);
    let mut service = proxy.client("app");
    (0..5).for_each(|_| assert_eq!(service.read(), 0));
}

#[test]
fn once_requests_have_expired_behind_any_limit_newcomers_are_refused_at_once() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "defaults.max_in_flight = 1");
    let mut client = driver(JAVA).connect(proxy.listen);
    node.hold();
    client.send([9], &Request::read());
    node.await_in_flight(1);
    // A steady trickle keeps the queue from emptying as its oldest expire.
    let load = Load::open(driver(JAVA).connect(proxy.listen), Request::read(), 100);
    eventually(|| {
        client.send(0..5, &Request::read());
        let texts: Vec<_> = client.receive_many(5).iter().map(Reply::overloaded).collect();
        let at_once = exceeded("app", "max_in_flight (1); retry after N ms");
        texts.contains(&at_once).then_some(()).ok_or(format!("{texts:?}"))
    });
    load.stop();
}

#[test]
fn time_in_an_unread_socket_counts_and_a_write_that_timed_out_there_never_runs() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "defaults = { max_in_flight = 1, max_queue = 1 }");
    let mut loader = driver(JAVA).application("DataStax Bulk Loader LOAD_1").connect(proxy.listen);
    node.hold();
    loader.send(0..2, &Request::read());
    proxy.await_metric("queue_depth", &[], 1);

    // The queue is full, so most of these stay in the socket.
    let mut service = driver(JAVA).connect(proxy.listen);
    service.send(0..40, &Request::write_of(2000, Dialect::V4));
    let first = service.receive();
    node.resume();
    for reply in service.receive_many(39).iter().chain([&first]) {
        assert_eq!(reply.overloaded(), exceeded("app", "max_wait (800ms); waited N ms"));
    }
    loader.expect_results(0..2);
    assert_eq!(node.executed().len(), 2);
    service.ask(&Request::write_of(2000, Dialect::V4)).expect_result();
}

#[test]
fn a_driver_that_tries_node_after_node_has_no_time_left_for_a_wait_that_would_end_after_its_timeout() {
    let timeout = Duration::from_secs(2);
    for on_limit in ["backpressure", "queue"] {
        let node = Node::start();
        let proxy =
            Proxy::start(&node, &format!("defaults = {{ max_in_flight = 1, on_limit = '{on_limit}' }}"));
        let mut client = driver(JAVA).connect(proxy.listen);
        node.hold();
        client.send([9], &Request::read());
        node.await_in_flight(1);

        let sent = Instant::now();
        let refusal = client.ask(&Request::read());
        // So a second try can wait as long, and a third would begin after the driver has given up.
        assert!(sent.elapsed() * 2 > timeout + timeout / 20, "{:?}", sent.elapsed());
        assert!(refusal.millis_after("waited") >= 800);
        assert_eq!(refusal.overloaded(), exceeded("app", "max_in_flight (1); waited N ms"));
    }
}
