//! CPU and latency for each request.

use std::{env, thread, time::Duration};

use testkit::{Dialect, fast::Node, figures::Figure};

use crate::{
    load::{self, Workload},
    plot,
    routes::{Route, compare},
};

const USUAL: Workload = Workload::PIPELINED;
const ALONE: Workload = Workload { connections: 1, in_flight: 1, ..USUAL };

fn all_routes(node: &Node) -> [Route; 3] {
    [Route::direct(node), Route::haproxy(node, 1), Route::ours(node, "", "")]
}

#[derive(Clone, Copy)]
pub struct Row {
    pub title: &'static str,
    pub workload: Workload,
    /// The most CPU over HAProxy's, and the least throughput over Shotover's.
    pub targets: Option<(f64, f64)>,
}

pub fn beside_others(Row { title, workload, targets }: Row) -> Vec<Figure> {
    let node = Node::start();
    let [direct, haproxy, ours] = &all_routes(&node);
    // Shotover does not speak version 5.
    let ([direct, haproxy, ours], shotover) =
        match Route::shotover(&node).filter(|_| workload.dialect.version < 5) {
            Some(shotover) => {
                let [others @ .., shotover] =
                    compare([direct, haproxy, ours, &shotover].map(|route| (route, workload)));
                (others, Some(shotover))
            }
            None => (compare([direct, haproxy, ours].map(|route| (route, workload))), None),
        };
    let proxies = [("HAProxy", &haproxy), ("cql-throttle", &ours)].into_iter();
    let proxies: Vec<_> = proxies.chain(shotover.as_ref().map(|rounds| ("Shotover", rounds))).collect();
    assert!(proxies.iter().all(|(_, rounds)| rounds.percent_refused() == 0.0));
    let bars = proxies.iter().map(|(name, rounds)| (*name, rounds.cpu_over(&haproxy), rounds.cpu()));
    plot::GROUPS.lock().push((title, bars.collect()));

    let (cpu, throughput) = ("our CPU for a request, over HAProxy's", "our throughput, over Shotover's");
    let ratio = ours.cpu_over(&haproxy);
    let mut figures =
        vec![targets.map_or(Figure::note(cpu, ratio), |(most, _)| Figure::at_most(cpu, ratio, most))];
    figures.extend(shotover.iter().map(|shotover| ours.throughput_over(shotover)).map(|ratio| {
        targets
            .map_or(Figure::note(throughput, ratio), |(_, least)| Figure::at_least(throughput, ratio, least))
    }));
    figures.push(Figure::note("direct, requests a second", direct.per_second()));
    for (name, rounds) in proxies {
        figures.push(Figure::note(&format!("{name}, requests a second"), rounds.per_second()));
        figures.push(Figure::note(&format!("{name}, us for a request"), rounds.cpu()));
    }
    figures
}

/// Our CPU over that of each binary in `OTHER_BUILDS`. Two processes of one build differ by a few percent, so each
/// comparison is made with several.
pub fn beside_other_builds(workload: Workload) -> Vec<Figure> {
    let node = Node::start();
    let figure = |binary: std::path::PathBuf| {
        let mut ratios = [(); 3].map(|()| {
            let routes = [Route::other_build(&node, &binary), Route::ours(&node, "", "")];
            let [other, ours] = compare(routes.each_ref().map(|route| (route, workload)));
            100.0 * ours.cpu_over(&other)
        });
        ratios.sort_by(f64::total_cmp);
        Figure::note(&format!("our CPU over that of {}, %", binary.display()), ratios[1])
    };
    env::var_os("OTHER_BUILDS").iter().flat_map(env::split_paths).map(figure).collect()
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
    let speaking = |dialect| (&plain, Workload { dialect, ..USUAL });
    let [v4, v4_lz4, v5, v5_lz4, secured] = compare([
        speaking(Dialect::V4),
        speaking(Dialect::V4.lz4()),
        speaking(Dialect::V5),
        speaking(Dialect::V5.lz4()),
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
                scope.spawn(|| load::run(&mut flood, time));
                load::run(&mut quiet, time).report.latency(0.99).as_secs_f64() * 1e3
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
        let haproxy = Route::haproxy(&node, 1);
        let [small, large, their_small, their_large] =
            compare([(&routes[0], small), (&routes[1], large), (&haproxy, small), (&haproxy, large)]);
        [
            Figure::note(
                &format!("{what}: HAProxy's CPU, after over before"),
                their_large.cpu_over(&their_small) / work,
            ),
            Figure::at_most(&format!("{what}: ours"), large.cpu_over(&small) / work, 1.25),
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
