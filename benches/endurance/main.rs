//! Runs the proxy out of each thing that it needs, and runs it for half an hour under churn.
//!
//! `cargo bench --bench endurance [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

#![allow(clippy::disallowed_methods, reason = "the benchmark reads the clock and shares the tests' codec")]

#[path = "../../integration/support/mod.rs"]
mod support;

mod exhaustion;
#[path = "../figures.rs"]
mod figures;
#[path = "../speed/node.rs"]
mod node;
#[path = "../speed/peer.rs"]
mod peer;
mod rig;
mod soak;

use std::process::ExitCode;

use self::figures::Scenario;

fn main() -> ExitCode {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let exhaustion = exhaustion::ALL.map(|(name, abuse)| -> Scenario {
        (format!("exhaustion/{name}"), Box::new(move || exhaustion::run(abuse)))
    });
    figures::run(exhaustion.into_iter().chain([("soak".into(), Box::new(soak::run) as _)]).collect())
}
