//! `max_share` and runaway statements. Their arithmetic is tested on virtual time.

use std::time::Duration;

use crate::{exceeded, support::*};

#[test]
fn max_share_refuses_a_tenant_that_has_had_its_node_time_wherever_it_is_set() {
    for (settings, limit) in [
        ("max_share = '1%'", "max_share"),
        ("[[rules]]\nname = 'dear'\nmatch.table = 'heavy'\nmax_share = '1%'", "rules.dear.max_share"),
        ("", "temporary.max_share"),
    ] {
        let node = Node::start();
        node.set_capacity(1, Duration::from_millis(5));
        let proxy = Proxy::start(
            &node,
            &format!("adaptive.node_capacity = 1\n[defaults]\non_limit = 'reject'\n{settings}"),
        );
        if settings.is_empty() {
            proxy.command(&["limit", "--tenant", "etl", "--max-share", "1%"]);
        }
        let mut client = proxy.client("etl");
        // The first shows what the statement costs, and the second takes 20 s to pay off.
        (0..2).for_each(|_| _ = client.ask(&Request::heavy()).expect_result());
        let refusal = client.ask(&Request::heavy()).overloaded();
        assert_eq!(refusal, exceeded("etl", &format!("{limit} (1%); retry after N ms")));
        proxy.client("web").read();
    }
}

#[test]
fn max_share_beside_a_limit_for_all_nodes_is_refused_with_the_fix() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    std::fs::write(proxy.file(), proxy.complete("[[rules]]\nname = 'r'\nrate = '1/s'\nmax_share = '5%'"))
        .unwrap();
    assert!(proxy.with_file(&["check"]).2.contains("give it a rule of its own"));
    let (code, _, error) = run(binary()
        .args(["limit", "--tenant", "a", "--rate", "1/s", "--max-share", "5%", "--admin"])
        .arg(proxy.admin.to_string()));
    assert!(code == 2 && error.contains("set it by itself"), "{error}");
}

#[test]
fn a_statement_with_tombstone_warnings_is_named_and_held_until_it_recovers() {
    for warning in [
        "Read 0 live rows and 2000 tombstone cells for query SELECT * FROM app.heavy (see tombstone_warn_threshold)",
        "3 nodes scanned up to 2000 tombstones and issued tombstone warnings for query SELECT * FROM app.heavy",
    ] {
        let node = Node::start();
        let proxy = Proxy::start(&node, "breaker.failing_for = '1us'\ndefaults.max_wait = '1h'");
        let mut client = proxy.client("app");
        node.configure(|settings| settings.warning = Some(warning.into()));
        (0..5).for_each(|_| _ = client.ask(&Request::heavy()).expect_result());
        proxy.await_log(&[
            ("message", "runaway statement"),
            ("tenant", "app"),
            ("trouble", "tombstone warnings"),
        ]);
        proxy.await_metric("runaway_statement_nodes", &[("tenant", "app")], 1);
        assert!(proxy.command(&["status"]).contains("[app] SELECT count (*) FROM app.heavy"));

        node.configure(|settings| settings.warning = None);
        node.hold();
        client.send(0..10, &Request::heavy());
        client.send(10..20, &Request::read());
        proxy.await_metric("queue_depth", &[("tenant", "app")], 9);
        node.await_in_flight(11);
        node.resume();
        assert!(client.receive_many(20).iter().all(Reply::is_result));
        proxy.await_log(&[("message", "runaway statement recovered")]);
    }
}
