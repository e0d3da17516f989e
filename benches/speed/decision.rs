//! The time that admission takes, with no socket.

use std::{
    hint::black_box,
    net::Ipv4Addr,
    task::Waker,
    time::{Duration, Instant},
};

use cql_throttle::{
    admission::{Answer, ConnectionHandle, Event, Exchange, SharedAdmission, Signal},
    config::Config,
    control::Profile,
    moment::Moment,
    policy::{Identity, Priority, Request},
    statement::Digest,
};
use testkit::figures::Figure;

/// As many as one read brings in the pipelined workload.
pub const IN_A_TURN: usize = 32;
const TURNS: usize = 30_000;

/// Each tenant has one connection, and limits that it never reaches.
pub fn with_tenants(tenants: usize) -> (SharedAdmission, Vec<ConnectionHandle>) {
    let limits = "{ rate = '1000000000/s', max_in_flight = 1000000 }";
    let config =
        Config::parse(&format!("cassandra.nodes = 'db'\nglobal = {limits}\ndefaults = {limits}\nadaptive.min_in_flight = {IN_A_TURN}"), "bench")
            .unwrap();
    let admission = SharedAdmission::new(config.policy, Profile::SHARED, 1);
    let handles = (0..tenants).map(|tenant| {
        let identity = Identity {
            user: Some(tenant.to_string()),
            application: None,
            address: Ipv4Addr::LOCALHOST.into(),
            certificate: vec![],
        };
        admission.join(identity, "node", Default::default(), Waker::noop().clone()).unwrap()
    });
    let handles = handles.collect();
    (admission, handles)
}

/// The nanoseconds to admit a request and to take its answer, with the tenants taking turns. `together` is the
/// way of prepared statements that are near no limit.
pub fn time(tenants: usize, together: bool) -> [f64; 2] {
    let (admission, handles) = with_tenants(tenants);
    let (mut exchange, mut spent) = (Exchange::default(), [Duration::ZERO; 2]);
    let mut answered = Vec::new();
    for (step, handle) in handles.iter().cycle().take(TURNS * 2).enumerate() {
        let (now, began) = (Moment(step as u64 * 200_000), Instant::now());
        // A priority of its own makes a request be decided alone, as a rule's would.
        let request = || Request {
            priority: (!together).then_some(Priority::Normal),
            ..Request::new(0, 1, 180, Digest(7))
        };
        if together {
            let all = Request { count: IN_A_TURN as u32, bytes: 180 * IN_A_TURN as u64, ..request() };
            exchange.requests.push_back(black_box(all));
        } else {
            exchange.requests.extend((0..IN_A_TURN).map(|_| black_box(request())));
        }
        admission.lock().exchange(handle, now, &mut exchange);
        for (_, event) in exchange.events.drain(..) {
            let Event::Forward { permit: Some(permit), .. } = event else { panic!("a limit has tripped") };
            answered.push(permit);
        }
        for permit in answered.drain(..) {
            let bytes = 130 * u64::from(permit.count());
            exchange.release(permit, Answer { bytes, signal: Signal::Result });
        }
        let admitted = Instant::now();
        admission.lock().exchange(handle, now + Duration::from_micros(100), &mut exchange);
        // The first half makes what each tenant keeps.
        if step >= TURNS {
            spent = [spent[0] + (admitted - began), spent[1] + admitted.elapsed()];
        }
    }
    spent.map(|time| time.as_nanos() as f64 / (TURNS * IN_A_TURN) as f64)
}

pub fn run() -> Vec<Figure> {
    let rounds: Vec<_> = (0..3).map(|_| [time(1, false), time(10_000, false), time(1, true)]).collect();
    let best =
        |case: usize, part: usize| rounds.iter().map(|round| round[case][part]).fold(f64::MAX, f64::min);
    vec![
        Figure::at_most("to admit a request, ns", best(0, 0).round(), 100.0),
        Figure::note("as one of 32 that pass together, ns", best(2, 0).round()),
        Figure::note("to take its answer, ns", best(0, 1).round()),
        Figure::at_most("to admit with 10,000 active tenants, times as long", best(1, 0) / best(0, 0), 2.0),
    ]
}
