//! Measures, in real time, how closely eight proxy processes hold a quota, with the store whole and with faults.
//!
//! `cargo bench --bench fleet [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

#![allow(clippy::disallowed_methods, reason = "the benchmark reads the clock and shares the tests' codec")]

#[path = "../../integration/support/mod.rs"]
mod support;

mod demand;
mod faults;
#[path = "../figures.rs"]
mod figures;
mod others;
mod quota;
mod rig;

use std::process::ExitCode;

use self::{faults::Fault, figures::Scenario, rig::Route};

fn main() -> ExitCode {
    let mut all: Vec<Scenario> = Vec::new();
    for (name, route) in [("cluster", Route::Cluster), ("servers", Route::Servers)] {
        all.push((format!("{name}/quota"), Box::new(move || quota::run(route))));
        for (what, fault) in Fault::ALL {
            all.push((format!("{name}/{what}"), Box::new(move || fault.run(route))));
        }
    }
    all.push(("policy".into(), Box::new(others::policy)));
    all.push(("store-load".into(), Box::new(others::store_load)));
    figures::run(all)
}
