//! CPU and latency for each request.

use std::{env, net::SocketAddr, thread, time::Duration};

use testkit::{fast::Node, figures::Figure};

use crate::{
    load::{self, Workload},
    plot,
    routes::{BY_PARTITION, Rounds, Route, compare},
};

const USUAL: Workload = Workload::PIPELINED;
const ALONE: Workload = Workload { connections: 1, in_flight: 1, ..USUAL };

fn all_routes(node: &Node) -> [Route; 3] {
    [Route::direct(node), Route::haproxy(node.address, 1), Route::ours(node.address, "", "")]
}

#[derive(Clone, Copy)]
pub struct Row {
    pub title: &'static str,
    pub workload: Workload,
    /// The most CPU over HAProxy's.
    pub target: f64,
    /// The least throughput over Shotover's, if that is compared.
    pub over_shotover: Option<f64>,
}

pub fn beside_others(Row { title, workload, target, over_shotover }: Row) -> Vec<Figure> {
    let node = Node::start();
    let [direct, haproxy, ours] = &all_routes(&node);
    let ([direct, haproxy, ours], shotover) = match Route::shotover(&node).filter(|_| over_shotover.is_some())
    {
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

    let mut figures = over_haproxy(&ours, &haproxy, target);
    figures.extend(shotover.iter().zip(over_shotover).map(|(shotover, least)| {
        Figure::at_least("our throughput, over Shotover's", ours.throughput_over(shotover), least)
    }));
    figures.push(Figure::note("direct, requests a second", direct.per_second()));
    figures
}

fn over_haproxy(ours: &Rounds, haproxy: &Rounds, target: f64) -> Vec<Figure> {
    let mut figures =
        vec![Figure::at_most("our CPU for a request, over HAProxy's", ours.cpu_over(haproxy), target)];
    for (name, rounds) in [("HAProxy", haproxy), ("cql-throttle", ours)] {
        figures.push(Figure::note(&format!("{name}, requests a second"), rounds.per_second()));
        figures.push(Figure::note(&format!("{name}, us for a request"), rounds.cpu()));
    }
    figures
}

pub fn tls() -> Vec<Figure> {
    let node = Node::start();
    let (routes, _tunnel) = Route::both_with_tls(node.address);
    let [haproxy, ours] = compare(routes.each_ref().map(|route| (route, USUAL)));
    over_haproxy(&ours, &haproxy, 1.0)
}

/// A rule that counts every request takes each through the limits by itself.
pub fn counted_by_a_rule() -> Vec<Figure> {
    noted(|node| Route::ours(node, "", BY_PARTITION))
}

pub fn at_its_own_niceness() -> Vec<Figure> {
    noted(Route::ours_as_started)
}

fn noted(start: fn(SocketAddr) -> Route) -> Vec<Figure> {
    let node = Node::start();
    let [haproxy, ours] = compare([(&Route::haproxy(node.address, 1), USUAL), (&start(node.address), USUAL)]);
    vec![Figure::note("our CPU for a request, over HAProxy's", ours.cpu_over(&haproxy))]
}

/// Two tenants flood a node that serves 64,000 requests a second, as Cassandra does on two cores.
pub fn held_back() -> Vec<Figure> {
    let node = Node::taking(Duration::from_secs(1) / 64_000);
    let routes = [Route::haproxy(node.address, 1), Route::ours(node.address, "", "")];
    let [haproxy, ours] =
        compare(routes.each_ref().map(|route| (route, Workload { in_flight: 1024, ..USUAL })));
    let metrics = routes[1].proxy().metrics();
    let count = |outcome| metrics.get("decisions_total", &[("outcome", outcome)]).unwrap_or(0.0);
    let mut figures = over_haproxy(&ours, &haproxy, 1.5);
    let waited = 100.0 * count("delayed") / (count("delayed") + count("admitted"));
    figures.push(Figure::at_least("requests that waited, %", waited, 90.0));
    figures
}

/// Our CPU over that of each binary in `OTHER_BUILDS`. Two processes of one build differ by a few percent, so each
/// comparison is made with several.
pub fn beside_other_builds(workload: Workload) -> Vec<Figure> {
    let node = Node::start();
    let figure = |binary: std::path::PathBuf| {
        let mut ratios = [(); 3].map(|()| {
            let ours = Route::ours(node.address, "", "");
            let routes = [ours.other_build(&binary), ours];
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

pub fn refusals() -> Vec<Figure> {
    let node = Node::start();
    let spent = "[[tenants]]\nname = 'all'\nmatch.application = '*'\nrate = '1/h'\non_limit = 'reject'";
    let [forwarded, refused] = compare([
        (&Route::ours(node.address, "", ""), USUAL),
        (&Route::ours(node.address, "", spent), USUAL),
    ]);
    assert_eq!(refused.percent_refused(), 100.0);
    vec![Figure::at_most("CPU to refuse, over CPU to forward", refused.cpu_over(&forwarded), 1.0)]
}

/// A connection with 16,384 in flight beside one with one.
pub fn beside_a_flood() -> Vec<Figure> {
    let (nodes, time) = ([(); 2].map(|()| Node::start()), Duration::from_secs(2));
    let [haproxy, ours] =
        [Route::haproxy(nodes[0].address, 1), Route::ours(nodes[1].address, "adaptive.enabled = false", "")]
            .map(|route| {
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

/// Each connection is a tenant of its own, with one request in flight.
pub fn at_scale() -> Vec<Figure> {
    let (nodes, most) = ([(); 2].map(|()| Node::start()), Workload::most_connections());
    let of = |count, statements| Workload { connections: count, tenants: count, statements, ..ALONE };
    let both = |start: fn(&Node) -> Route| {
        let [small, large] = nodes.each_ref().map(start);
        compare([(&small, of(10, 1)), (&large, of(most, 10))])
    };
    let [small, large] = both(|node| Route::ours(node.address, "", ""));
    let [their_small, their_large] = both(|node| Route::haproxy(node.address, 1));
    vec![
        Figure::note("tenants and connections, with ten statements each", most as f64),
        Figure::at_most("CPU for a request, over that with ten of each", large.cpu_over(&small), 1.5),
        Figure::note("the same for HAProxy", their_large.cpu_over(&their_small)),
        Figure::note("us for a request with ten", small.cpu()),
        Figure::note("us for a request with all", large.cpu()),
        Figure::at_most("refused, %", large.percent_refused(), 0.0),
    ]
}

pub fn ten_times_the_size() -> Vec<Figure> {
    let node = Node::start();
    let route = Route::ours(node.address, "", "");
    let [small, large] =
        compare([100_000, 1_000_000].map(|size| (&route, Workload { in_flight: 2, size, ..USUAL })));
    vec![Figure::at_most(
        "CPU for a byte of 1 MB writes, over 100 kB ones",
        large.cpu_over(&small) / 10.0,
        1.25,
    )]
}

pub fn two_threads() -> Vec<Figure> {
    let node = Node::start();
    let routes = [
        Route::haproxy(node.address, 1),
        Route::haproxy(node.address, 2),
        Route::ours(node.address, "", ""),
        Route::ours(node.address, "threads = 2", ""),
    ];
    let [haproxy, haproxy_two, ours, ours_two] = compare(routes.each_ref().map(|route| (route, USUAL)));
    let theirs = (haproxy_two.cpu_over(&haproxy) * 100.0).round() / 100.0;
    vec![
        Figure::note("CPU with two threads over one, HAProxy", theirs),
        Figure::at_most("ours", ours_two.cpu_over(&ours), theirs),
    ]
}
