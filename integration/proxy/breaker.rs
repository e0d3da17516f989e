//! The circuit breakers.

use crate::support::*;

const QUICK: &str = "[breaker]\nfailing_for = '1us'\nramp_up = '1h'\n[adaptive]\nenabled = false";

fn start(open_for: &str) -> (Node, Proxy) {
    let node = Node::start();
    let proxy =
        Proxy::start(&node, &QUICK.replace("\nramp_up", &format!("\nopen_for = '{open_for}'\nramp_up")));
    (node, proxy)
}

fn refusal(tenant: &str, state: &str) -> String {
    format!("cql-throttle: tenant \"{tenant}\" was refused by breaker ({state}")
}

#[track_caller]
fn fail_five_times(client: &mut Client, request: &Request, code: i32) {
    (0..5).for_each(|_| _ = client.ask(request).error(code));
}

#[test]
fn it_opens_on_timeouts_and_unavailable_and_then_refuses_without_asking_the_node() {
    for (code, signal) in [(code::READ_TIMEOUT, "timeout"), (code::UNAVAILABLE, "unavailable")] {
        let (node, proxy) = start("1h");
        let mut client = proxy.client("app");
        assert_eq!(client.read(), 0);
        proxy.await_metric("node_breaker", &[], 0);
        node.configure(|settings| settings.failing = Some(("", code)));
        fail_five_times(&mut client, &Request::read(), code);
        assert_eq!(
            client.ask(&Request::read()).overloaded(),
            refusal("app", "open: this statement is failing on this node); retry after N ms")
        );
        assert_eq!(node.executed().len(), 6);
        proxy.await_metric("node_breaker", &[], 2);
        proxy.await_metric("node_signals_total", &[("signal", signal)], 5);
        client.heartbeat();
    }
}

#[test]
fn half_open_it_lets_three_through_and_then_closes_and_ramps_up() {
    let (node, proxy) = start("2s");
    let mut client = proxy.client("app");
    node.configure(|settings| settings.failing = Some(("", code::READ_TIMEOUT)));
    fail_five_times(&mut client, &Request::read(), code::READ_TIMEOUT);
    proxy.await_metric("node_breaker", &[], 1);

    // A trial that fails opens it again.
    client.ask(&Request::read()).error(code::READ_TIMEOUT);
    assert!(client.ask(&Request::read()).overloaded().starts_with(&refusal("app", "open")));
    proxy.await_metric("node_breaker", &[], 1);

    node.configure(|settings| settings.failing = None);
    node.hold();
    client.send(0..4, &Request::read());
    assert_eq!(client.receive().overloaded(), refusal("app", "half-open: this statement is on trial)"));
    node.resume();
    client.expect_results(0..3);
    proxy.await_metric("node_breaker", &[], 0);

    node.hold();
    client.send(0..20, &Request::read());
    proxy.await_metric("queue_depth", &[], 16);
    node.resume();
    client.expect_results(0..20);
    proxy.await_decisions("app", "delayed", "breaker.ramp_up", 16);
}

#[test]
fn one_tenants_failures_do_not_open_it_for_the_others() {
    for code in [code::READ_TIMEOUT, code::UNAVAILABLE] {
        let (node, proxy) = start("1h");
        node.configure(|settings| settings.failing = Some(("app.heavy", code)));
        let (mut bad, mut good) = (proxy.client("bad"), proxy.client("good"));
        fail_five_times(&mut bad, &Request::heavy(), code);
        assert!(bad.ask(&Request::heavy()).overloaded().starts_with(&refusal("bad", "open")));
        good.send(0..100, &Request::read());
        good.expect_results(0..100);
    }
}

#[test]
fn one_statements_failures_do_not_open_it_for_the_tenants_others() {
    let (node, proxy) = start("1h");
    node.configure(|settings| settings.failing = Some(("app.heavy", code::UNAVAILABLE)));
    let mut client = proxy.client("app");
    fail_five_times(&mut client, &Request::heavy(), code::UNAVAILABLE);
    for _ in 0..100 {
        assert!(client.ask(&Request::heavy()).overloaded().starts_with(&refusal("app", "open")));
        assert_eq!(client.read(), 0);
    }
}

#[test]
fn a_statement_that_fails_for_most_keys_goes_on_working_for_the_others() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "breaker = { min_failures = 20, failing_for = '1us' }");
    node.configure(|settings| settings.failing = Some(("k = 7", code::UNAVAILABLE)));
    let (mut client, lost) = (proxy.client("app"), Request::query("SELECT v FROM app.data WHERE k = 7"));
    for _ in 0..20 {
        (0..2).for_each(|_| fail_five_times(&mut client, &lost, code::UNAVAILABLE));
        assert_eq!(client.read(), 0);
    }
}

#[test]
fn what_waits_behind_any_limit_is_refused_when_it_opens() {
    for limit in ["[[rules]]\nname = 'r'", "[[tenants]]\nname = 'app'"] {
        let node = Node::start();
        let limit = format!("{limit}\nrate = '1/h'\nburst = 5");
        let proxy = Proxy::start(&node, &format!("defaults.max_wait = '2h'\n{QUICK}\n{limit}"));
        node.configure(|settings| settings.failing = Some(("", code::UNAVAILABLE)));
        node.hold();
        let mut client = proxy.client("app");
        client.send(0..125, &Request::read());
        proxy.await_metric("queue_depth", &[], 120);
        node.release(1);
        client.receive().error(code::UNAVAILABLE);
        node.resume();
        let replies = client.receive_many(124);
        assert!(replies[4..].iter().all(|reply| reply.overloaded().starts_with(&refusal("app", "open"))));
        assert_eq!(node.executed().len(), 5);
    }
}

#[test]
fn errors_that_are_the_statements_own_never_open_it() {
    let (node, proxy) = start("1h");
    node.configure(|settings| settings.failing = Some(("", code::INVALID)));
    let mut client = proxy.client("app");
    (0..4).for_each(|_| fail_five_times(&mut client, &Request::read(), code::INVALID));
    proxy.await_metric("node_breaker", &[], 0);
}

#[test]
fn it_opens_on_failed_connections_and_closes_when_one_succeeds() {
    let (node, proxy) = start("1h");
    assert_eq!(proxy.client("app").read(), 0);
    node.stop();
    (0..5).for_each(|_| assert!(Login::user("app").try_connect(proxy.listen).is_none()));
    proxy.await_metric("node_breaker", &[], 2);
    node.restart();
    proxy.await_metric("node_breaker", &[], 0);
    assert_eq!(proxy.client("app").read(), 0);
}
