//! Measures, in real time and through the release binary, whether limits hold and the node window adapts.
//!
//! `cargo bench --bench limits [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them, and
//! fails if a figure misses its target.

mod floods;
mod jumps;
mod rates;
mod route;
mod shares;
mod window;

use std::{process::ExitCode, time::Duration};

use testkit::figures::{self, Figure, Scenario};

testkit::proxy_at!(env!("CARGO_BIN_EXE_cql-throttle"));

fn scenarios() -> Vec<Scenario> {
    let mut all: Vec<Scenario> = Vec::new();
    for on_limit in ["reject", "backpressure"] {
        for strategy in ["token-bucket", "leaky-bucket", "sliding-window"] {
            all.push((format!("{strategy}/{on_limit}"), Box::new(move || rates::rate(strategy, on_limit))));
        }
        all.push((format!("bandwidth/{on_limit}"), Box::new(move || rates::bandwidth(on_limit))));
    }
    all.push(("thousand-in-flight".into(), Box::new(rates::thousand_in_flight)));
    all.push(("endless-writer".into(), Box::new(rates::endless_writer)));
    all.push(("fair-shares".into(), Box::new(window::fair_shares)));
    all.push(("slower-servers".into(), Box::new(|| window::capacity_drop(16, Duration::from_millis(40)))));
    all.push(("fewer-servers".into(), Box::new(|| window::capacity_drop(2, Duration::from_millis(4)))));
    all.push(("unlike-costs".into(), Box::new(shares::unlike_costs)));
    all.push(("max-share".into(), Box::new(shares::max_share)));
    all.push(("hundred-sidecars".into(), Box::new(shares::hundred_sidecars)));
    all.extend(floods::scenarios());
    all.extend(jumps::scenarios());
    all
}

fn main() -> ExitCode {
    figures::run(scenarios())
}
