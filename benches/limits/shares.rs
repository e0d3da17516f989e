//! Shares of a node's time between unlike statements, and between many sidecars, with default settings.

use std::{thread::sleep, time::Duration};

use testkit::{Client, HEAVY, Load, Node, Request};

use crate::{
    Figure, Proxy,
    window::{SERVERS, SERVICE_TIME, SETTLING, SPAN, Usage},
};

/// Sends each client's request a few times, one at a time, and then floods with it. Gives the node's usage
/// and each flood's results in the measured time.
fn flood(node: &Node, mut clients: Vec<(Client, Request)>, in_flight: usize) -> (Usage, Vec<f64>, Figure) {
    for (client, request) in &mut clients {
        (0..5).for_each(|_| _ = client.ask(request).expect_result());
    }
    let loads: Vec<_> =
        clients.into_iter().map(|(client, request)| Load::closed(client, request, in_flight)).collect();
    sleep(SETTLING);
    let before = node.stats();
    let results_before: Vec<_> = loads.iter().map(Load::results).collect();
    sleep(MEASURED);
    let usage = Usage::between(before, node.stats(), SERVERS as f64);
    let results =
        loads.iter().zip(results_before).map(|(load, before)| (load.results() - before) as f64).collect();
    let errors = loads.into_iter().map(|load| load.stop().errors.count as f64).sum();
    (usage, results, Figure::at_most("errors", errors, 0.0))
}

const MEASURED: Duration = SPAN.saturating_mul(2);

fn node() -> Node {
    let node = Node::start();
    node.set_capacity(SERVERS, SERVICE_TIME);
    node
}

pub fn unlike_costs() -> Vec<Figure> {
    let node = node();
    let proxy = Proxy::start(&node, "");
    let clients = vec![(proxy.client("points"), Request::read()), (proxy.client("heavy"), Request::heavy())];
    let (usage, results, errors) = flood(&node, clients, 256);
    let share = |results: f64| 100.0 * results * SERVICE_TIME.div_duration_f64(MEASURED) / SERVERS as f64;
    let (points, heavy) = (share(results[0]), share(results[1] * f64::from(HEAVY)));
    vec![
        Figure::at_least("point reads' share of the node's time, %", points, 40.0),
        Figure::at_least("heavy statements' share, %", heavy, 40.0),
        Figure::at_least("both together, %", points + heavy, 85.0),
        Figure::note("requests a server", usage.per_server),
        errors,
    ]
}

/// From the flood's first request, through a proxy that has never seen the node.
pub fn max_share() -> Vec<Figure> {
    let share = |(name, request): (&str, Request)| {
        let node = node();
        let proxy = Proxy::start(&node, "[defaults]\nmax_share = '25%'\nmax_wait = '1min'");
        let client = proxy.client("etl");
        let before = node.stats();
        let load = Load::closed(client, request, 256);
        sleep(Duration::from_secs(15));
        let usage = Usage::between(before, node.stats(), SERVERS as f64);
        [
            Figure::within(
                &format!("{name} statements' share of the node, %"),
                usage.busy_percent,
                22.5,
                27.5,
            ),
            Figure::at_most("errors", load.stop().errors.count as f64, 0.0),
        ]
    };
    [("quick", Request::read()), ("slow", Request::heavy())].into_iter().flat_map(share).collect()
}

pub fn hundred_sidecars() -> Vec<Figure> {
    let node = node();
    let proxies: Vec<_> = (0..100).map(|_| Proxy::start(&node, "")).collect();
    let (usage, results, errors) =
        flood(&node, proxies.iter().map(|proxy| (proxy.client("app"), Request::read())).collect(), 32);
    let squares: f64 = results.iter().map(|count| count * count).sum();
    vec![
        Figure::at_least("node busy, %", usage.busy_percent, 90.0),
        Figure::at_most("requests a server", usage.per_server, 3.5),
        Figure::at_least("Jain index", results.iter().sum::<f64>().powi(2) / (100.0 * squares), 0.8),
        errors,
    ]
}
