//! CPU and latency for each request.

use std::{thread, time::Duration};

use crate::{
    figures::Figure,
    load::Workload,
    node::Node,
    peer::Dialect,
    routes::{Route, compare},
};

const USUAL: Workload = Workload::PIPELINED;
const ALONE: Workload = Workload { connections: 1, in_flight: 1, ..USUAL };

fn all_routes(node: &Node) -> [Route; 3] {
    [Route::direct(node), Route::haproxy(node, 1), Route::ours(node, "", "")]
}

pub fn beside_haproxy(workload: Workload, target: f64) -> Vec<Figure> {
    let node = Node::start();
    let [direct, haproxy, ours] = compare(all_routes(&node).each_ref().map(|route| (route, workload)));
    assert_eq!(ours.percent_refused(), 0.0);
    vec![
        Figure::at_most("our CPU for a request, over HAProxy's", ours.cpu_over(&haproxy), target),
        Figure::note("HAProxy, us", haproxy.cpu()),
        Figure::note("ours, us", ours.cpu()),
        Figure::note("requests a second, direct", direct.per_second()),
        Figure::note("through HAProxy", haproxy.per_second()),
        Figure::note("through ours", ours.per_second()),
    ]
}

pub fn latency() -> Vec<Figure> {
    let node = Node::start();
    let rounds = compare(all_routes(&node).each_ref().map(|route| (route, ALONE)));
    let figures = ["direct", "HAProxy", "ours"].into_iter().zip(rounds).map(|(name, rounds)| {
        [("p50", 0.5), ("p99", 0.99)].map(|(what, quantile)| {
            Figure::note(&format!("{what} at one in flight, {name}, us"), rounds.latency(quantile).round())
        })
    });
    figures.flatten().collect()
}

pub fn lz4_and_tls() -> Vec<Figure> {
    let node = Node::start();
    let (plain, tls) = (
        Route::ours(&node, "", ""),
        Route::ours(&node, "", "[tls]\ncert_file = 'proxy.pem'\nkey_file = 'proxy.key'"),
    );
    let speaking = |v5, lz4| (&plain, Workload { dialect: Dialect { v5, lz4 }, ..USUAL });
    let [v4, v4_lz4, v5, v5_lz4, secured] = compare([
        speaking(false, false),
        speaking(false, true),
        speaking(true, false),
        speaking(true, true),
        (&tls, USUAL),
    ]);
    vec![
        Figure::note("CPU with LZ4 over without, v4", v4_lz4.cpu_over(&v4)),
        Figure::note("the same, v5", v5_lz4.cpu_over(&v5)),
        Figure::note("CPU with TLS to clients over without", secured.cpu_over(&v4)),
    ]
}

pub fn refusals() -> Vec<Figure> {
    let node = Node::start();
    let spent = "[[tenants]]\nname = 'all'\nmatch.application = '*'\nrate = '1/h'\non_limit = 'reject'";
    let [forwarded, refused] =
        compare([(&Route::ours(&node, "", ""), USUAL), (&Route::ours(&node, "", spent), USUAL)]);
    assert_eq!(refused.percent_refused(), 100.0);
    vec![Figure::at_most("CPU to refuse, over CPU to forward", refused.cpu_over(&forwarded), 1.0)]
}

/// A connection with 16,384 in flight beside one with one.
pub fn beside_a_flood() -> Vec<Figure> {
    let (nodes, time) = ([(); 2].map(|()| Node::start()), Duration::from_secs(2));
    let [haproxy, ours] =
        [Route::haproxy(&nodes[0], 1), Route::ours(&nodes[1], "adaptive.enabled = false", "")].map(|route| {
            let (mut quiet, mut flood) =
                (route.connect(ALONE), route.connect(Workload { in_flight: 16_384, ..ALONE }));
            thread::scope(|scope| {
                scope.spawn(|| flood.run(time));
                quiet.run(time).latency.value_at_quantile(0.99) as f64 / 1e6
            })
        });
    vec![
        Figure::note("another connection's p99, HAProxy, ms", haproxy),
        Figure::note("ours, ms", ours),
        Figure::at_most("ours over HAProxy's", ours / haproxy, 1.5),
    ]
}

/// CPU for each request, or each byte, should stay as it is. A quarter more is allowed for the processor's caches.
pub fn ten_times() -> Vec<Figure> {
    let (node, many) = (Node::start(), Workload { connections: 500, in_flight: 1, ..USUAL });
    let cases = [
        ("connections", Workload { connections: 50, ..many }, many, 1.0),
        ("tenants", Workload { tenants: 50, ..many }, Workload { tenants: 500, ..many }, 1.0),
        ("statements", Workload { statements: 100, ..USUAL }, Workload { statements: 1000, ..USUAL }, 1.0),
        (
            "size",
            Workload { in_flight: 2, size: 100_000, ..USUAL },
            Workload { in_flight: 2, size: 1_000_000, ..USUAL },
            10.0,
        ),
    ];
    let figures = cases.map(|(what, small, large, work)| {
        let routes = [(); 2].map(|()| Route::ours(&node, "", ""));
        let [small, large] = compare([(&routes[0], small), (&routes[1], large)]);
        [
            Figure::at_most(
                &format!("{what}: CPU for the same work, after over before"),
                large.cpu_over(&small) / work,
                1.25,
            ),
            Figure::at_most(
                &format!("{what}: resident memory"),
                routes[1].resident_kib() / routes[0].resident_kib(),
                10.0,
            ),
        ]
    });
    figures.into_iter().flatten().collect()
}

pub fn two_threads() -> Vec<Figure> {
    let node = Node::start();
    let routes = [
        Route::haproxy(&node, 1),
        Route::haproxy(&node, 2),
        Route::ours(&node, "", ""),
        Route::ours(&node, "threads = 2", ""),
    ];
    let [haproxy, haproxy_two, ours, ours_two] = compare(routes.each_ref().map(|route| (route, USUAL)));
    let theirs = (haproxy_two.cpu_over(&haproxy) * 100.0).round() / 100.0;
    vec![
        Figure::note("CPU with two threads over one, HAProxy", theirs),
        Figure::at_most("ours", ours_two.cpu_over(&ours), theirs),
    ]
}
