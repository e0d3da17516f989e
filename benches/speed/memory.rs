//! Resident memory: idle, for each idle connection, and after a burst.

use std::{thread::sleep, time::Duration};

use testkit::{fast::Node, figures::Figure};

use crate::{
    load::{self, Workload},
    routes::Route,
};

const CONNECTIONS: usize = 8000;

/// Long enough for the proxy to free idle buffers and forget its samples.
const SETTLE: Duration = Duration::from_secs(12);

/// In MiB when idle, and in KiB for each connection that has sent one request.
fn idle(route: &Route) -> (f64, f64) {
    let before = route.resident_kib();
    let mut flood = route.connect(Workload { connections: CONNECTIONS, in_flight: 1, ..Workload::PIPELINED });
    load::run(&mut flood, Duration::ZERO);
    sleep(SETTLE);
    (before / 1024.0, (route.resident_kib() - before) / CONNECTIONS as f64)
}

pub fn run() -> Vec<Figure> {
    let node = Node::start();
    let (haproxy, ours) = (idle(&Route::haproxy(node.address, 1)), idle(&Route::ours(node.address, "", "")));

    let route = Route::ours(node.address, "", "");
    let mut flood =
        route.connect(Workload { connections: 200, in_flight: 8, size: 50_000, ..Workload::PIPELINED });
    let before = route.resident_kib();
    load::run(&mut flood, Duration::from_secs(2));
    let peak = route.resident_kib();
    sleep(SETTLE);
    vec![
        Figure::at_most("idle, MiB", ours.0, 12.0),
        Figure::note("HAProxy", haproxy.0),
        Figure::at_most("each of 8,000 idle connections, KiB", ours.1, 4.0),
        Figure::note("HAProxy", haproxy.1),
        Figure::note("added by a burst, MiB", (peak - before) / 1024.0),
        Figure::at_most(
            "of that, still held 12 s later, %",
            100.0 * (route.resident_kib() - before) / (peak - before),
            25.0,
        ),
    ]
}
