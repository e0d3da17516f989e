//! Measures, in real time, how closely eight proxy processes hold a quota, with the store whole and with faults.
//!
//! `cargo bench --bench fleet [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

mod demand;
mod faults;
mod others;
mod quota;
mod rig;

use std::process::ExitCode;

use testkit::figures::{self, Scenario};

use self::{faults::Fault, rig::Route};

testkit::proxy_at!(env!("CARGO_BIN_EXE_cql-throttle"));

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
