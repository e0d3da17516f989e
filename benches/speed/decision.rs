//! The time that admission takes, with no socket.

use std::{
    hint::black_box,
    net::Ipv4Addr,
    task::Waker,
    time::{Duration, Instant},
};

use cql_throttle::{
    admission::{Admission, Answer, Ask, Signal, Verdict},
    config::Config,
    control::Profile,
    moment::Moment,
    policy::{Identity, Request},
    statement::Digest,
};
use testkit::figures::Figure;

/// As many as one read brings in the pipelined workload.
const IN_A_TURN: usize = 32;
const TURNS: usize = 30_000;

/// The nanoseconds to admit a request and to take its answer, with the tenants taking turns. `together` is the
/// way of prepared statements that are near no limit.
fn time(tenants: usize, together: bool) -> [f64; 2] {
    let limits = "{ rate = '1000000000/s', max_in_flight = 1000000 }";
    let config =
        Config::parse(&format!("cassandra.nodes = 'db'\nglobal = {limits}\ndefaults = {limits}"), "bench")
            .unwrap();
    let mut admission = Admission::new(config.policy, Profile::SHARED, 1);
    let members = (0..tenants).map(|tenant| {
        let identity = Identity {
            user: Some(tenant.to_string()),
            application: None,
            address: Ipv4Addr::LOCALHOST.into(),
            certificate: vec![],
        };
        admission.join(identity, "node", Default::default(), Waker::noop().clone()).unwrap()
    });
    let (members, mut permits, mut mail, mut spent) =
        (members.collect::<Vec<_>>(), Vec::new(), Vec::new(), [Duration::ZERO; 2]);
    for (step, member) in members.iter().cycle().take(TURNS * 2).enumerate() {
        let (now, began) = (Moment(step as u64 * 200_000), Instant::now());
        let mut turn = admission.turn(member, now);
        if together {
            let asks = &mut black_box([Ask::new(0, 1, 180, Digest(7)); IN_A_TURN]);
            assert!(turn.pass_all(asks, |_, permit| permits.push(permit)), "a limit has tripped");
        }
        while permits.len() < IN_A_TURN {
            let Verdict::Forward(permit) = turn.submit(0, Request::new(1, 180, Digest(7))) else {
                panic!("a limit has tripped")
            };
            permits.push(permit);
        }
        turn.end(&mut mail);
        let admitted = Instant::now();
        let mut turn = admission.turn(member, now + Duration::from_micros(100));
        permits
            .drain(..)
            .for_each(|permit| turn.release(permit, Answer { bytes: 130, signal: Signal::Result }));
        turn.end(&mut mail);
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
