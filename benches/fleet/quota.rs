//! A quota with the store whole.

use std::time::Instant;

use testkit::figures::Figure;

use crate::{
    demand::{Demand, percent_admitted, skewed},
    rig::{PROXIES, Rig, Route},
};

const QUOTA: f64 = 1000.0;

/// When all demand moves from the first proxy to the last.
const MOVES: f64 = 42.0;

pub fn run(route: Route) -> Vec<Figure> {
    let rig = Rig::start(route, &format!("defaults = {{ fleet_rate = '{QUOTA}/s', on_limit = 'reject' }}"));
    let only = |proxy| std::array::from_fn(|at| if at == proxy { 5.0 * QUOTA } else { 0.0 });
    let plan = vec![
        (17.0, skewed(0.8 * QUOTA)),
        (37.0, skewed(5.0 * QUOTA)),
        (MOVES, only(0)),
        (45.0, only(PROXIES - 1)),
    ];
    let record = Demand::start(&rig, "etl", &plan, Instant::now()).finish();

    let (least, most) = record.extremes(10.0, 17.0..37.0, QUOTA);
    let delays = (0..250).map(|step| f64::from(step) / 100.0);
    let followed =
        delays.into_iter().find(|delay| record.rate(MOVES + delay..MOVES + delay + 0.25) >= 0.9 * QUOTA);
    vec![
        Figure::at_most(
            "refused at 80% of the quota, %",
            100.0 - percent_admitted(record.during(2.0..17.0)),
            0.1,
        ),
        Figure::within("at 5 times: least in any 10 s, % of the quota", least, 95.0, 105.0),
        Figure::within("at 5 times: most in any 10 s, %", most, 95.0, 105.0),
        Figure::note("most in any 1 s, %", record.extremes(1.0, 2.0..45.0, QUOTA).1),
        Figure::at_most(
            "demand that moves has 90% of the quota after, s",
            followed.unwrap_or(f64::INFINITY),
            1.0,
        ),
    ]
}
