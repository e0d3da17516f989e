//! Limits that only report, and the log of decisions.

use crate::{ONE_AN_HOUR, support::*};

const OFFERED: i16 = 100;

/// Offers requests for three keys to a node that holds them. Gives how many were refused and how many made to
/// wait, or would have been.
fn counts(mode: &str, limits: &str) -> [f64; 2] {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("mode = '{mode}'\nadaptive.enabled = false\n{limits}"));
    let mut client = proxy.client("app");
    node.hold();
    (0..OFFERED)
        .for_each(|n| client.send([n], &Request::query(&format!("SELECT v FROM ks{}.t WHERE k = 1", n % 3))));
    let sum = |metrics: &Metrics, name, labels: Labels| metrics.get(name, labels).unwrap_or(0.0);
    let (metrics, refused) = eventually(|| {
        let metrics = proxy.metrics();
        let refused = sum(&metrics, "decisions_total", &[("outcome", "refused")]);
        let seen = refused + sum(&metrics, "queue_depth", &[]) + sum(&metrics, "in_flight_requests", &[]);
        if seen == f64::from(OFFERED) { Ok((metrics, refused)) } else { Err(format!("{seen} have arrived")) }
    });
    if mode == "enforce" {
        return [refused, sum(&metrics, "queue_depth", &[])];
    }
    node.await_in_flight(OFFERED as usize);
    node.resume();
    client.expect_results(0..OFFERED);
    drop(client);
    proxy.await_idle();
    ["refused", "delayed"].map(|outcome| sum(&metrics, "observed_total", &[("outcome", outcome)]))
}

#[test]
fn its_counts_are_those_of_enforcing_the_same_load() {
    let waits = "[defaults]\nmax_wait = '24h'\non_limit = 'queue'\n";
    for (limits, expected) in [
        ("[defaults]\nrate = '1/h'\nburst = 30\non_limit = 'reject'".to_owned(), [70.0, 0.0]),
        ("[defaults]\nrate = '30/h'\nstrategy = 'sliding-window'\non_limit = 'reject'".into(), [70.0, 0.0]),
        ("[defaults]\nmax_in_flight = 8\non_limit = 'reject'".into(), [92.0, 0.0]),
        ("defaults.on_limit = 'reject'\n[global]\nrate = '1/h'\nburst = 5".into(), [95.0, 0.0]),
        (format!("{waits}rate = '60/h'\nburst = 10"), [0.0, 90.0]),
        (format!("{waits}rate = '60/h'\nburst = 10\nmax_queue = 25"), [65.0, 25.0]),
        (format!("{waits}max_in_flight = 10\nmax_queue = 25"), [65.0, 25.0]),
        (
            format!("{waits}split_by = 'keyspace'\neach = {{ rate = '60/h', burst = 4, max_queue = 6 }}"),
            [70.0, 18.0],
        ),
        (
            format!(
                "{waits}[[rules]]\nname = 'r'\nper = 'keyspace'\nrate = '1/h'\nburst = 7\non_limit = 'reject'"
            ),
            [79.0, 0.0],
        ),
        (
            format!("{waits}max_in_flight = 6\n[[rules]]\nname = 'r'\nmatch.keyspace = 'ks0'\ndeny = true"),
            [34.0, 60.0],
        ),
    ] {
        assert_eq!(["enforce", "observe"].map(|mode| counts(mode, &limits)), [expected; 2], "{limits}");
    }
}

#[test]
fn a_tenant_and_a_rule_can_each_have_a_mode_of_their_own() {
    let deny =
        |name, mode| format!("[[rules]]\nname = '{name}'\nmatch.table = '{name}'\ndeny = true\n{mode}\n");
    let rules =
        [deny("follows", ""), deny("strict", "mode = 'enforce'"), deny("lax", "mode = 'observe'")].concat();
    let node = Node::start();
    let proxy = Proxy::start(
        &node,
        &format!("mode = 'observe'\n[[tenants]]\nname = 'held'\nmode = 'enforce'\n{rules}"),
    );
    for (user, expected) in [("free", [true, false, true]), ("held", [false, false, true])] {
        let mut client = proxy.client(user);
        let passed = ["follows", "strict", "lax"]
            .map(|table| client.ask(&Request::query(&format!("SELECT v FROM app.{table}"))).is_result());
        assert_eq!(passed, expected, "{user}");
    }
    proxy.await_metric("observed_total", &[("tenant", "free"), ("limit", "rules.follows.deny")], 1);
    proxy.await_log(&[
        ("message", "observed"),
        ("tenant", "held"),
        ("outcome", "refused"),
        ("limit", "rules.lax.deny"),
    ]);
}

#[test]
fn a_client_is_warned_now_and_then_in_every_dialect_that_has_warnings() {
    let node = Node::start();
    node.configure(|settings| settings.warning = Some("the node's own".into()));
    let proxy = Proxy::start(&node, &format!("mode = 'observe'\nobserve.warn_every = '1h'\n{ONE_AN_HOUR}"));
    proxy.client("app").read();
    let ours =
        "cql-throttle: tenant \"app\" would have been refused by rate (1/h), which is not enforced yet";
    for dialect in Dialect::ALL {
        let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
        let [first, second] = [(); 2].map(|()| client.ask(&Request { traced: true, ..Request::read() }));
        assert_eq!((first.rows(), &first.trace_id), (second.rows(), &second.trace_id));
        let expected: &[_] = if dialect.version < 4 { &[] } else { &[ours, "the node's own"] };
        assert_eq!(first.warnings, expected, "{dialect:?}");
        assert!(!second.warnings.contains(&ours.into()));
    }
}

#[test]
fn the_size_of_a_request_is_limited_all_the_same() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "mode = 'observe'\nglobal.max_request_size = '1KiB'");
    proxy.client("app").ask(&Request::write_of(2000, Dialect::V4)).error(code::INVALID);
}

#[test]
fn a_logged_decision_names_the_rule_the_limit_and_what_remains_and_no_value() {
    let node = Node::start();
    let config =
        "log.decisions = '100/s'\n[[rules]]\nname = 'r'\nrate = '1/h'\nburst = 2\non_limit = 'reject'";
    let proxy = Proxy::start(&node, config);
    let mut client = proxy.client("app");
    (0..3).for_each(|_| drop(client.ask(&Request::query("SELECT v FROM app.data WHERE k = 'alice'"))));
    let named = [("message", "decision"), ("tenant", "app"), ("rule", "r"), ("limit", "rules.r.rate")];
    await_eq("the number of decisions", 3, || proxy.count_log(&named));
    assert_eq!(proxy.await_log(&[("outcome", "refused")])["remaining"], 0);
    assert!(["\"remaining\":2", "\"remaining\":1"].iter().all(|left| proxy.log().contains(left)));
    assert!(!proxy.log().contains("alice"));
}
