//! The load generator against the faithful node: the benchmarks' figures are only as good as its counting.

use std::{
    thread,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{Flood, Load, Paced, Pulse, Schedule, evenly};
use crate::{Client, Dialect, Login, Node, Request, code, eventually, fast};

const LONG: Duration = Duration::from_secs(60);

fn client(node: &Node) -> Client {
    Login::user("app").connect(node.address())
}

/// 200 ms that end now, so that no test depends on the machine's speed.
fn overdue(timeout: Duration) -> Schedule {
    let length = Duration::from_millis(200);
    Schedule { start: Instant::now() - length, length, timeout }
}

#[test]
fn paced_load_does_not_wait_for_answers_and_times_from_when_each_was_due() {
    let node = Node::start();
    node.configure(|settings| settings.failing = Some(("heavy", code::OVERLOADED)));
    node.hold();
    let load = Paced::over(client(&node), vec![(0, Request::read()), (1, Request::heavy())]);
    let running = thread::spawn(|| load.run(evenly(1000), overdue(LONG), &CancellationToken::new()));
    node.await_in_flight(200);
    node.resume();

    let report = running.join().unwrap().unwrap();
    assert_eq!(node.stats().finished, 200);
    assert_eq!(report.outcomes, [((0, true), 100), ((1, false), 100)].into());
    assert_eq!((report.results, report.errors.count), (100, 100));
    assert!(report.errors.first.as_ref().unwrap().starts_with("error 0x1001: "));
    assert!(report.latency(1.0) >= Duration::from_millis(200));
}

#[test]
fn requests_that_are_never_answered_count_as_errors() {
    let node = Node::start();
    node.hold();
    let cancel = CancellationToken::new();

    let load = Paced::over(client(&node), vec![(0, Request::read())]);
    let report = load.run(evenly(1000), overdue(Duration::ZERO), &cancel).unwrap();
    assert_eq!((report.samples.len(), report.errors.count), (200, 200));
    assert!(report.latency(1.0) >= Duration::from_millis(200));

    let mut load = Flood::over(vec![client(&node)], &[Request::read()], 8).unwrap();
    let report = load.run(overdue(Duration::ZERO), &cancel).unwrap();
    assert_eq!((report.results, report.errors.count), (0, 8));
}

#[test]
fn a_flood_keeps_every_stream_busy_with_its_requests_in_turn_in_every_dialect() {
    for dialect in Dialect::ALL {
        let node = Node::start();
        node.hold();
        let client = Login::user("app").dialect(dialect).connect(node.address());
        let mut load = Flood::over(vec![client], &[Request::read(), Request::batch(5)], 100).unwrap();
        let running = thread::spawn(move || load.run(Schedule::from_now(LONG), &CancellationToken::new()));
        for _ in 0..3 {
            node.await_in_flight(100);
            node.release(100);
        }
        node.await_in_flight(100);

        assert_eq!(node.executed_streams(), (0..100).cycle().take(400).collect::<Vec<_>>());
        assert_eq!(node.executed().iter().filter(|each| each.request == Request::read()).count(), 200);
        node.stop();
        assert!(running.join().unwrap().is_err(), "a closed connection must fail the run");
    }
}

#[test]
fn a_flood_s_rate_counts_the_time_until_its_last_answer() {
    const SERVICE_TIME: Duration = Duration::from_millis(10);
    let node = Node::start();
    node.set_capacity(1, SERVICE_TIME);
    let mut load = Flood::over(vec![client(&node)], &[Request::read()], 8).unwrap();
    let report = load.run(overdue(LONG), &CancellationToken::new()).unwrap();
    assert_eq!((node.stats().finished, report.results, report.errors.count), (8, 8, 0));
    assert_eq!(report.by_second.iter().sum::<u64>(), 8);
    assert!(report.per_second() > 0.0 && report.per_second() <= 1.0 / SERVICE_TIME.as_secs_f64());
}

#[test]
fn a_flood_that_goes_on_and_off_starts_once_in_each_period() {
    const PERIOD: Duration = Duration::from_secs(4);
    let node = Node::start();
    let load = Flood::over(vec![client(&node)], &[Request::read()], 8).unwrap();
    let schedule = Schedule { start: Instant::now() - 2 * PERIOD, length: 3 * PERIOD, timeout: LONG };
    let pulse = Pulse::burst_every(PERIOD);
    let report = load.pulsed(Some(pulse)).run(schedule, &CancellationToken::new()).unwrap();
    assert_eq!((node.stats().finished, report.results, report.bursts.len()), (24, 24, 3));
    assert_eq!(report.results_in(0..8), 0);
}

#[test]
fn what_is_in_flight_when_a_load_is_stopped_is_no_error() {
    let node = Node::start();
    node.hold();
    let loads =
        [Load::closed(client(&node), Request::read(), 8), Load::open(client(&node), Request::read(), 100)];
    eventually(|| if node.stats().in_flight > 8 { Ok(()) } else { Err("too few are in flight".into()) });
    assert_eq!(loads.map(|load| load.stop().requests()), [0, 0]);
}

#[test]
fn the_strict_client_can_read_what_the_fast_node_answers() {
    let node = fast::Node::start();
    for dialect in Dialect::ALL {
        let mut client = Login::user("app").dialect(dialect).connect(node.address);
        let id = client.prepare("SELECT v FROM app.data WHERE k = ? AND v = ?");
        assert_eq!(client.ask(&Request::execute(&id)).rows().cells, [[[b'x'; 100]]]);
    }
}
