//! A quiet tenant beside a flood, from the flood's first request through proxies that have never seen the node.

use std::{thread, time::Duration};

use testkit::{
    Request,
    figures::Scenario,
    load::{Flood, Paced, Pulse, Report, Schedule, evenly},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Figure,
    route::{Route, in_each_topology, milliseconds},
};

const QUIET_RATE: u32 = 200;
const CONNECTIONS: usize = 4;
const LENGTH: Duration = Duration::from_secs(8);

struct Outcome {
    quiet: Report,
    flood: Report,
}

pub fn scenarios() -> impl Iterator<Item = Scenario> {
    let every = |seconds| Some(Pulse::burst_every(Duration::from_secs(seconds)));
    let floods = [
        ("flood-steady", Request::read(), 4096, None),
        ("flood-bursts", Request::read(), 4096, every(2)),
        ("flood-scans", Request::heavy(), 256, every(4)),
    ];
    floods.into_iter().flat_map(|(name, request, in_flight, pulse)| {
        in_each_topology(
            name,
            move |topology| measure(Route::start(topology), request.clone(), in_flight, pulse),
            judge,
        )
    })
}

fn measure(mut route: Route, request: Request, in_flight: usize, pulse: Option<Pulse>) -> Outcome {
    let quiet = Paced::over(route.connect("quiet", 1).remove(0), vec![(0, Request::read())]);
    let clients = route.connect("noisy", CONNECTIONS);
    let mut flood = Flood::over(clients, &[request], in_flight / CONNECTIONS).unwrap().pulsed(pulse);
    let (schedule, cancel) = (Schedule::from_now(LENGTH), &CancellationToken::new());
    thread::scope(|scope| {
        let quiet = scope.spawn(move || quiet.run(evenly(QUIET_RATE), schedule, cancel));
        Outcome { flood: flood.run(schedule, cancel).unwrap(), quiet: quiet.join().unwrap().unwrap() }
    })
}

fn judge(direct: &Outcome, proxied: &Outcome) -> Vec<Figure> {
    let [theirs, ours] = [direct, proxied].map(|outcome| outcome.quiet.latency(0.99));
    let kept = 100.0 * proxied.flood.per_second() / direct.flood.per_second();
    vec![
        milliseconds("quiet p99", ours),
        Figure::at_least("times lower than direct", theirs.div_duration_f64(ours), 15.0),
        Figure::at_least("the flood's throughput, % of direct", kept, 90.0),
        Figure::at_most("quiet errors", proxied.quiet.errors.count as f64, 0.0),
        Figure::note("flood errors", proxied.flood.errors.count as f64),
    ]
}
