//! Each hard limit holds exactly, for a tenant or for all, across connections, nodes and threads.

use crate::{discovery::discover, exceeded, support::*};

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Tenant,
    Global,
}

const SCOPES: [Scope; 2] = [Scope::Tenant, Scope::Global];
const REQUESTS_PER_CLIENT: i16 = 5;
const OFFERED: u32 = 20;

/// Four connections to two nodes through a proxy with two threads. They all belong to one tenant when the
/// limits are a tenant's, and to two when they are global.
struct Rig {
    scope: Scope,
    clients: Vec<(&'static str, Client)>,
    proxy: Proxy,
    ring: Ring,
}

impl Rig {
    fn new(scope: Scope, on_limit: &str, limits: &str) -> Self {
        let (section, users) = match scope {
            Scope::Tenant => ("[[tenants]]\nname = 'etl'", ["etl"; 4]),
            Scope::Global => ("[global]", ["etl", "etl", "web", "web"]),
        };
        let ring = Ring::new(2);
        let config = format!(
            "threads = 2\nadaptive.enabled = false\n[defaults]\non_limit = '{on_limit}'\nmax_wait = '1m'\n{section}\n{limits}"
        );
        let proxy = Proxy::start(&ring[0], &config);
        let shown = discover(&mut proxy.client("etl"));
        proxy.await_idle();
        let addresses = shown.values().cycle();
        let clients =
            users.into_iter().zip(addresses).map(|(user, at)| (user, Login::user(user).connect(*at)));
        Self { scope, clients: clients.collect(), proxy, ring }
    }

    fn label(&self, limit: &str) -> String {
        if self.scope == Scope::Global { format!("global.{limit}") } else { limit.into() }
    }

    /// Offers 20 copies of `request` while the nodes hold their answers. Exactly `in_flight` must reach them at
    /// once and `queued` later. The others must be refused for `limit`, with `detail` after its name.
    #[track_caller]
    fn expect(&mut self, request: &Request, in_flight: u32, queued: u32, limit: &str, detail: &str) {
        let (label, refused) = (self.label(limit), OFFERED - in_flight - queued);
        let Self { clients, proxy, ring, scope } = self;
        let total = |count: fn(&Node) -> usize| ring.nodes().iter().map(count).sum::<usize>() as u32;
        ring.nodes().iter().for_each(Node::hold);
        std::thread::scope(|threads| {
            for (_, client) in clients.iter_mut() {
                threads.spawn(|| client.send(0..REQUESTS_PER_CLIENT, request));
            }
        });
        proxy.await_metric("decisions_total", &[("outcome", "refused"), ("limit", &label)], refused);
        proxy.await_metric("queue_depth", &[], queued);
        proxy.await_metric("node_in_flight_requests", &[], in_flight);
        await_eq("the nodes' requests in flight", in_flight, || total(|node| node.stats().in_flight));
        ring.nodes().iter().for_each(Node::resume);

        let mut results = 0;
        for (user, client) in clients {
            for (reply, stream) in client.receive_many(REQUESTS_PER_CLIENT as usize).iter().zip(0..) {
                assert_eq!(reply.stream, stream);
                if reply.is_result() {
                    results += 1;
                } else {
                    assert_eq!(reply.overloaded(), exceeded(user, &format!("{label} {detail}")));
                    proxy.await_log(&[("tenant", user), ("limit", &label)]);
                }
            }
        }
        assert_eq!([results, total(|node| node.executed().len())], [in_flight + queued; 2]);
        proxy.await_metric("decisions_total", &[("outcome", "admitted")], in_flight);
        proxy.await_metric("node_requests_total", &[], in_flight + queued);
        if *scope == Scope::Tenant {
            assert_eq!(proxy.client("other").read(), 0);
        }
    }
}

fn hundred_kib() -> Request {
    Request::write_of(100 << 10, Dialect::V4)
}

#[test]
fn a_token_bucket_admits_its_burst() {
    for scope in SCOPES {
        let mut rig = Rig::new(scope, "reject", "rate = '5/h'\nburst = 7");
        rig.expect(&Request::read(), 7, 0, "rate", "(5/h); retry after N ms");
    }
}

#[test]
fn a_leaky_bucket_admits_one() {
    for scope in SCOPES {
        let mut rig = Rig::new(scope, "reject", "rate = '5/h'\nstrategy = 'leaky-bucket'");
        rig.expect(&Request::read(), 1, 0, "rate", "(5/h); retry after N ms");
    }
}

#[test]
fn a_sliding_window_admits_one_periods_worth() {
    for scope in SCOPES {
        let mut rig = Rig::new(scope, "reject", "rate = '5/h'\nstrategy = 'sliding-window'");
        rig.expect(&Request::read(), 5, 0, "rate", "(5/h); retry after N ms");
    }
}

#[test]
fn bandwidth_admits_one_request_larger_than_its_burst() {
    for scope in SCOPES {
        let mut rig = Rig::new(scope, "reject", "bandwidth = '1MiB/h'");
        rig.expect(&hundred_kib(), 1, 0, "bandwidth", "(1MiB/h); retry after N ms");
    }
}

#[test]
fn max_in_flight() {
    for scope in SCOPES {
        Rig::new(scope, "reject", "max_in_flight = 3").expect(&Request::read(), 3, 0, "max_in_flight", "(3)");
    }
}

#[test]
fn max_bytes_in_flight() {
    for scope in SCOPES {
        let mut rig = Rig::new(scope, "reject", "max_bytes_in_flight = '350KiB'");
        rig.expect(&hundred_kib(), 3, 0, "max_bytes_in_flight", "(350KiB)");
    }
}

#[test]
fn max_queue() {
    for scope in SCOPES {
        let mut rig = Rig::new(scope, "queue", "max_in_flight = 2\nmax_queue = 3");
        rig.expect(&Request::read(), 2, 3, "max_queue", "(3)");
    }
}

#[test]
fn max_queue_bytes() {
    for scope in SCOPES {
        let mut rig = Rig::new(scope, "queue", "max_in_flight = 2\nmax_queue_bytes = '350KiB'");
        rig.expect(&hundred_kib(), 2, 3, "max_queue_bytes", "(350KiB)");
    }
}

#[test]
fn max_connections() {
    for (scope, tenant) in [(Scope::Tenant, "etl"), (Scope::Global, "(unknown)")] {
        let mut rig = Rig::new(scope, "reject", "max_connections = 4");
        let (label, listen) = (rig.label("max_connections"), rig.proxy.listen);
        for dialect in [Dialect::V4, Dialect::V5] {
            assert!(Login::user("etl").dialect(dialect).try_connect(listen).is_none());
        }
        let labels = [("tenant", tenant), ("limit", &label)];
        rig.proxy.await_metric("connections_refused_total", &labels, 2);
        rig.proxy.await_log(&labels);
        assert_eq!(Login::user("other").try_connect(listen).is_some(), scope == Scope::Tenant);

        rig.clients.pop();
        rig.proxy.await_metric("node_connections", &[], 3);
        assert_eq!(rig.proxy.client("etl").read(), 0);
        rig.clients.iter_mut().for_each(|(_, client)| client.heartbeat());
    }
}

/// The wait that a refusal advises must be `expected` less the time that the test has taken.
#[track_caller]
fn expect_advice(client: &mut Client, request: &Request, expected_seconds: u64) {
    let seconds = client.ask(request).millis_after("retry after").div_ceil(1000);
    assert!((expected_seconds - DEADLINE.as_secs()..=expected_seconds).contains(&seconds), "{seconds} s");
}

#[test]
fn answers_count_against_bandwidth() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nbandwidth = '1KiB/s'\non_limit = 'reject'");
    let mut client = proxy.client("app");
    client.ask(&Request::read_of(1 << 20)).expect_result();
    expect_advice(&mut client, &Request::read(), 1025);
}

#[test]
fn a_statements_usual_answer_counts_against_bytes_in_flight() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_bytes_in_flight = '350KiB'");
    let (mut client, read) = (proxy.client("app"), Request::read_of(100 << 10));
    for _ in 0..30 {
        client.ask(&read).expect_result();
    }
    node.hold();
    client.send(0..10, &read);
    proxy.await_metric("queue_depth", &[], 7);
    node.await_in_flight(3);
    node.resume();
    client.expect_results(0..10);
    assert_eq!(node.stats().peak_in_flight, 3);
}

#[test]
fn a_batch_spends_a_token_for_each_statement() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nrate = '1/h'\nburst = 5\non_limit = 'reject'");
    let id = proxy.client("prepared").prepare("INSERT INTO app.data (k) VALUES (1)");
    let text = "BEGIN BATCH INSERT INTO t (k) VALUES ('DELETE'); UPDATE t SET v = 1 WHERE k = 1 \
                /* INSERT */ DELETE FROM t WHERE k = 2 APPLY BATCH";
    let whole_id = proxy.client("prepared-text").prepare(text);
    for (user, three) in [
        ("plain", Request::batch(3)),
        ("prepared", Message::Batch(vec![Entry::Prepared(id); 3]).into()),
        ("text", Request::query(text)),
        ("prepared-text", Request::execute(&whole_id)),
    ] {
        let mut client = proxy.client(user);
        client.ask(&three).expect_result();
        assert_eq!(client.ask(&three).overloaded(), crate::spent(user));
        client.ask(&Request::batch(2)).expect_result();
        assert_eq!(client.ask(&Request::read()).overloaded(), crate::spent(user));
    }
}

#[test]
fn a_batch_larger_than_the_burst_leaves_the_bucket_in_debt() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nrate = '1/min'\nburst = 5\non_limit = 'reject'");
    let mut client = proxy.client("app");
    client.ask(&Request::batch(20)).expect_result();
    expect_advice(&mut client, &Request::read(), 16 * 60);
}

#[test]
fn a_refusal_by_one_limit_spends_nothing_of_another() {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("{}[global]\nrate = '1/h'\nburst = 2", crate::ONE_AN_HOUR));
    let mut greedy = proxy.client("greedy");
    greedy.send(0..10, &Request::read());
    assert_eq!(greedy.receive_many(10).iter().filter(|reply| reply.is_result()).count(), 1);
    assert_eq!(proxy.client("modest").read(), 0);
    let refusal = proxy.client("late").ask(&Request::read()).overloaded();
    assert_eq!(refusal, exceeded("late", "global.rate (1/h); retry after N ms"));
}
