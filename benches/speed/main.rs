//! Measures what a request and a connection cost, beside HAProxy in TCP mode, in front of a node that answers at once.
//!
//! `cargo bench --bench speed [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

mod cpu;
mod decision;
mod load;
mod lock;
mod memory;
mod plot;
mod routes;

use std::{env, fs, process::ExitCode};

use testkit::{
    Dialect,
    figures::{self, Figure, Scenario},
};

use self::load::Workload;

testkit::proxy_at!(env!("CARGO_BIN_EXE_cql-throttle"));

fn main() -> ExitCode {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let usual = Workload::PIPELINED;
    let single = Workload { connections: 64, in_flight: 1, ..usual };
    let rows = [
        ("64x1", "64 connections, 1 in flight on each", single, Some((1.1, 1.0))),
        ("4x32-v4", "4 connections, 32 in flight on each, v4", usual, Some((1.3, 1.5))),
        ("4x32-v5", "The same, v5", Workload { dialect: Dialect::V5, ..usual }, Some((1.4, 1.0))),
        ("4x32-mixed", "The same, v4, ten statements in turn", Workload { statements: 10, ..usual }, None),
        ("64KiB", "64 KiB writes", Workload { in_flight: 4, size: 64 << 10, ..usual }, Some((1.0, 1.0))),
    ];
    let builds = rows.map(|(name, _, workload, _)| -> Scenario {
        (format!("builds/{name}"), Box::new(move || cpu::beside_other_builds(workload)))
    });
    let rows = rows.map(|(name, title, workload, targets)| -> Scenario {
        (format!("cpu/{name}"), Box::new(move || cpu::beside_others(cpu::Row { title, workload, targets })))
    });
    let others = [
        ("latency", cpu::latency as fn() -> Vec<Figure>),
        ("lz4-and-tls", cpu::lz4_and_tls),
        ("refusals", cpu::refusals),
        ("flood-on-the-thread", cpu::beside_a_flood),
        ("ten-times", cpu::ten_times),
        ("two-threads", cpu::two_threads),
        ("decision", decision::run),
        ("lock-in-a-scrape", lock::run),
        ("memory", memory::run),
    ];
    let outcome = figures::run(
        rows.into_iter()
            .chain(builds)
            .chain(others.map(|(name, run)| -> Scenario { (name.into(), Box::new(run)) }))
            .collect(),
    );
    env::var_os("SPEED_PLOT").into_iter().for_each(|path| fs::write(path, plot::draw()).unwrap());
    outcome
}
