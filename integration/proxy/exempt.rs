//! What keeps a driver connected has a small share that spends no budget and passes the queue. Nothing else does.

use std::time::{Duration, Instant};

use crate::{ONE_AN_HOUR, spent, support::*};

/// What a driver does to connect and to stay connected: 9 requests after the login.
fn act_like_a_new_driver(proxy: &Proxy, dialect: Dialect) {
    let mut client = Login::user("app").dialect(dialect).connect(proxy.listen);
    client.register();
    client.heartbeat();
    for text in [
        "SELECT * FROM system.local WHERE key='local'",
        "SELECT * FROM system.peers_v2",
        "select * from SYSTEM_SCHEMA.tables",
        "USE app",
    ] {
        client.ask(&Request::query(text)).expect_result();
    }
    client.prepare(READ);
    let peers = client.prepare("SELECT rpc_address FROM system.peers");
    client.ask(&Request::execute(&peers)).expect_result();
}

#[test]
fn a_new_driver_connects_when_the_rate_is_spent() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("{ONE_AN_HOUR}bandwidth = '1KiB/h'\n[global]\nrate = '1/h'"));
    proxy.client("app").read();
    Dialect::ALL.into_iter().for_each(|dialect| act_like_a_new_driver(&proxy, dialect));
    proxy.await_decisions("app", "exempt", "none", 8 * 9);
}

#[test]
fn a_new_driver_spends_nothing() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    act_like_a_new_driver(&proxy, Dialect::V4);
    assert_eq!(proxy.client("app").read(), 0);
}

#[test]
fn a_new_driver_and_heartbeats_pass_a_full_queue() {
    for on_limit in ["queue", "backpressure"] {
        let node = Node::start();
        let config =
            format!("[defaults]\nmax_in_flight = 1\nmax_queue = 3\nmax_wait = '1m'\non_limit = '{on_limit}'");
        let proxy = Proxy::start(&node, &config);
        let mut client = proxy.client("app");
        node.hold();
        client.send(0..4, &Request::read());
        proxy.await_metric("queue_depth", &[], 3);
        client.heartbeat();
        act_like_a_new_driver(&proxy, Dialect::V5);
        node.resume();
        client.expect_results(0..4);
    }
}

#[test]
fn statements_that_only_look_exempt_are_limited() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    let mut client = proxy.client("app");
    client.read();
    client.ask(&Request::query("USE app")).expect_result();
    for text in [
        "SELECT * FROM app.data WHERE k = 'FROM system.local'",
        "SELECT * /* FROM system.local */ FROM app.data",
        "-- SELECT * FROM system.local\nSELECT * FROM app.data",
        "// USE app\nSELECT * FROM app.data",
        "/* USE app */ DELETE FROM app.data WHERE k = 1",
        "SELECT $$ FROM system.local $$ FROM app.data",
        "SELECT \"x FROM system.local\" FROM app.data",
        "SELECT * FROM \"system.local\"",
        "SELECT * FROM \"SYSTEM\".local",
        "SELECT * FROM system_schema_copy.tables",
        "SELECT * FROM app.system_schema",
        "SELECT * FROM app.local",
        "SELECT * FROM peers",
        "SELECT * FROM system.local_copy",
        "SELECT * FROM system.paxos",
        "INSERT INTO system.local (key) VALUES ('x')",
        "DELETE FROM system.peers WHERE peer = '127.0.0.1'",
        "USER app",
    ] {
        assert_eq!(client.ask(&Request::query(text)).overloaded(), spent("app"), "{text}");
    }
    let custom_payload = vec![("SELECT * FROM system.local".into(), b"USE app".into())];
    assert_eq!(client.ask(&Request { custom_payload, ..Request::read() }).overloaded(), spent("app"));
    let batch = Message::Batch(vec![Entry::Text("SELECT * FROM system.local".into())]);
    assert_eq!(client.ask(&batch.into()).overloaded(), spent("app"));
    assert_eq!(node.executed().len(), 1);
}

#[test]
fn a_prepared_statement_keeps_the_keyspace_that_it_was_prepared_in() {
    let node = Node::start();
    let proxy = Proxy::start(&node, ONE_AN_HOUR);
    let mut client = proxy.client("app");
    client.read();
    let [ours, systems] = ["USE app", "USE system"].map(|text| {
        client.ask(&Request::query(text)).expect_result();
        Request::execute(&client.prepare("SELECT * FROM local"))
    });
    assert_eq!(client.ask(&ours).overloaded(), spent("app"));
    client.ask(&Request::query("USE app")).expect_result();
    assert_eq!(client.ask(&systems).rows().ips("rpc_address"), [proxy.listen.ip()]);
}

#[test]
fn use_neither_overtakes_nor_is_overtaken() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_in_flight = 1\nmax_wait = '1m'");
    let mut client = proxy.client("app");
    client.ask(&Request::query("USE before")).expect_result();
    node.hold();
    client.send(0..3, &Request::read());
    client.send([3], &Request::query("USE after"));
    client.send(4..6, &Request::read());
    proxy.await_positive("queue_depth", &[]);
    // Had USE been let through, its answer would come before this one.
    client.heartbeat();
    node.resume();
    client.expect_results(0..6);
    let keyspaces: Vec<_> = node.executed().into_iter().map(|work| work.keyspace.unwrap()).collect();
    assert_eq!(keyspaces, ["before", "before", "before", "after", "after"]);
}

#[test]
fn use_goes_ahead_once_the_request_before_it_is_refused() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_in_flight = 1\nmax_wait = '100ms'");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..2, &Request::read());
    client.send([2], &Request::query("USE app"));
    assert_eq!(client.receive().expect(wire::opcode::ERROR).stream, 1);
    client.expect_results([2]);
}

const SCHEMA_READ: &str = "SELECT * FROM system_schema.columns";

/// Sends so many at once, and gives the replies that are no results.
fn errors_of(client: &mut Client, count: i16, request: &Request) -> Vec<Reply> {
    client.send(0..count, request);
    client
        .receive_many(count as usize)
        .into_iter()
        .filter(|reply| reply.opcode == wire::opcode::ERROR)
        .collect()
}

#[test]
fn a_loop_of_any_kind_gets_a_small_exempt_share_and_then_meets_its_tenants_limits() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("{ONE_AN_HOUR}max_wait = '1m'"));
    let loops = [
        (Request::query(SCHEMA_READ), 64),
        (Request::query("SELECT * FROM system.peers_v2"), 64),
        (Request::prepare(READ), 256),
        (Request::query("USE app"), 256),
        (Request::options(), 256),
    ];
    for (request, burst) in loops {
        let (mut client, start) = (proxy.client("app"), Instant::now());
        let refused = errors_of(&mut client, 1000, &request);
        assert!(refused.iter().all(|reply| reply.overloaded() == spent("app")));
        let most = burst as f64 * (1.0 + start.elapsed().as_secs_f64() / 16.0) + 1.0;
        assert!((burst..=most as usize).contains(&(1000 - refused.len())), "{} refused", refused.len());
    }
    act_like_a_new_driver(&proxy, Dialect::V4);
}

#[test]
fn a_rule_on_a_kind_of_statement_is_not_for_control_traffic() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[[rules]]\nname = 'r'\nmatch.kind = ['scan', 'read']\ndeny = true");
    let mut client = proxy.client("app");
    for request in [Request::prepare(READ), Request::query(SCHEMA_READ), Request::options()] {
        assert_eq!(errors_of(&mut client, 600, &request), []);
    }
}

#[test]
fn with_no_limit_control_traffic_is_never_held_back() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "adaptive.enabled = false\n[cassandra]\ntopology = 'gateway'");
    let mut client = proxy.client("app");
    for request in [Request::prepare(READ), Request::query(SCHEMA_READ)] {
        assert_eq!(errors_of(&mut client, 6000, &request), []);
    }
    let metrics = proxy.metrics();
    assert_eq!(
        metrics.label_values("decisions_total", "outcome"),
        ["admitted", "exempt"].map(String::from).into()
    );
    assert_eq!(metrics.get("paused_seconds_total", &[]), None);
}

#[test]
fn a_loop_of_schema_reads_shows_as_its_tenants_load_and_can_be_denied() {
    let node = Node::start();
    node.configure(|settings| settings.slow_schema = true);
    node.set_capacity(4, Duration::from_millis(5));
    let proxy = Proxy::start(&node, "");
    let flood = Load::closed(proxy.client("looper"), Request::query(SCHEMA_READ), 16);
    proxy.await_positive("decisions_total", &[("tenant", "looper"), ("outcome", "admitted")]);
    await_eq("whether top shows the loop", true, || {
        proxy.command(&["top", "--json"]).contains("system_schema.columns")
    });

    proxy.command(&["limit", "--tenant", "looper", "--deny", "--for", "1h"]);
    proxy.await_positive("decisions_total", &[("tenant", "looper"), ("limit", "temporary.deny")]);
    Login::user("looper").connect(proxy.listen).select(SCHEMA_READ);
    assert!(flood.stop().errors.count > 0);
}
