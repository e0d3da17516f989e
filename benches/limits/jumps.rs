//! Latency that jumps on a node with servers to spare. There is no queue, so nobody should be held back.

use std::{io, ops::Range, thread, time::Duration};

use testkit::{
    Client, Request,
    figures::Scenario,
    load::{Flood, Paced, Report, Schedule, evenly},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Figure,
    route::{Route, in_each_topology, milliseconds},
};

const JUMP: Duration = Duration::from_millis(60);
const JUMP_AT: Duration = Duration::from_secs(2);
/// From a second after the jump to the end of the run.
const JUDGED_SECONDS: Range<usize> = 3..5;
/// A quarter of what the node can do.
const STEADY_RATE: u32 = 2000;
/// Fewer than the node's servers, so that there is no queue before the jump either.
const IN_FLIGHT: usize = 12;

/// Each had a node to itself.
struct Outcome {
    steady: Report,
    closed: Report,
}

pub fn scenarios() -> impl Iterator<Item = Scenario> {
    let jumps = [("jump-all", 100), ("jump-some", 30)].into_iter();
    jumps
        .flat_map(|(name, percent)| in_each_topology(name, move |topology| measure(topology, percent), judge))
}

fn measure(topology: Option<&'static str>, percent: usize) -> Outcome {
    let cancel = &CancellationToken::new();
    let steady = across_the_jump(Route::start(topology), percent, |client, schedule| {
        Paced::over(client, vec![(0, Request::read())]).run(evenly(STEADY_RATE), schedule, cancel)
    });
    let closed = across_the_jump(Route::start(topology), percent, |client, schedule| {
        Flood::over(vec![client], &[Request::read()], IN_FLIGHT)?.run(schedule, cancel)
    });
    Outcome { steady, closed }
}

fn across_the_jump(
    mut route: Route,
    percent: usize,
    load: impl FnOnce(Client, Schedule) -> io::Result<Report> + Send,
) -> Report {
    let client = route.connect("app", 1).remove(0);
    let schedule = Schedule::from_now(Duration::from_secs(JUDGED_SECONDS.end as u64));
    thread::scope(|scope| {
        let running = scope.spawn(move || load(client, schedule));
        thread::sleep(JUMP_AT);
        route.node.set_delay(JUMP, percent);
        running.join().unwrap().unwrap()
    })
}

fn judge(direct: &Outcome, proxied: &Outcome) -> Vec<Figure> {
    let from = Duration::from_secs(JUDGED_SECONDS.start as u64);
    let [theirs, ours] = [direct, proxied].map(|outcome| outcome.steady.latency_from(from, 0.99));
    let [most, served] = [direct, proxied].map(|outcome| outcome.closed.results_in(JUDGED_SECONDS) as f64);
    vec![
        milliseconds("a steady tenant's p99", ours),
        Figure::at_most("over direct", ours.div_duration_f64(theirs), 1.3),
        Figure::at_least("a closed loop's throughput, % of direct", 100.0 * served / most, 95.0),
        Figure::at_most("errors", (proxied.steady.errors.count + proxied.closed.errors.count) as f64, 0.0),
    ]
}
