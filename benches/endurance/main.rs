//! Runs the proxy out of each thing that it needs, and runs it for half an hour under churn.
//!
//! `cargo bench --bench endurance [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

mod exhaustion;
mod rig;
mod soak;

use std::process::ExitCode;

use testkit::figures::{self, Scenario};

testkit::proxy_at!(env!("CARGO_BIN_EXE_cql-throttle"));

fn main() -> ExitCode {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let exhaustion = exhaustion::ALL.map(|(name, abuse)| -> Scenario {
        (format!("exhaustion/{name}"), Box::new(move || exhaustion::run(abuse)))
    });
    figures::run(exhaustion.into_iter().chain([("soak".into(), Box::new(soak::run) as _)]).collect())
}
