//! Measures what a request and a connection cost, beside HAProxy in TCP mode, in front of a node that answers at once.
//!
//! `cargo bench --bench speed [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

#![allow(clippy::disallowed_methods, reason = "the benchmark reads the clock and shares the tests' codec")]

#[path = "../../integration/support/mod.rs"]
mod support;

mod cpu;
mod decision;
#[path = "../figures.rs"]
mod figures;
#[path = "../rig/haproxy.rs"]
mod haproxy;
mod load;
mod memory;
mod node;
mod peer;
mod routes;

use std::process::ExitCode;

use self::{
    figures::{Figure, Scenario},
    load::Workload,
    peer::Dialect,
};

fn main() -> ExitCode {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let usual = Workload::PIPELINED;
    let rows = [
        ("64x1", Workload { connections: 64, in_flight: 1, ..usual }, 1.1),
        ("4x32-v4", usual, 1.3),
        ("4x32-v5", Workload { dialect: Dialect { v5: true, lz4: false }, ..usual }, 1.4),
        ("4x32-v4-mixed", Workload { statements: 10, ..usual }, f64::INFINITY),
        ("64KiB", Workload { in_flight: 4, size: 64 << 10, ..usual }, 1.0),
    ];
    let rows = rows.map(|(name, workload, target)| -> Scenario {
        (format!("cpu/{name}"), Box::new(move || cpu::beside_haproxy(workload, target)))
    });
    let others = [
        ("latency", cpu::latency as fn() -> Vec<Figure>),
        ("lz4-and-tls", cpu::lz4_and_tls),
        ("refusals", cpu::refusals),
        ("flood-on-the-thread", cpu::beside_a_flood),
        ("ten-times", cpu::ten_times),
        ("two-threads", cpu::two_threads),
        ("decision", decision::run),
        ("memory", memory::run),
    ];
    figures::run(
        rows.into_iter()
            .chain(others.map(|(name, run)| -> Scenario { (name.into(), Box::new(run)) }))
            .collect(),
    )
}
