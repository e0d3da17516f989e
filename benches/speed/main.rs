//! Measures what a request and a connection cost, beside HAProxy in TCP mode, in front of a node that answers at once.
//!
//! `cargo bench --bench speed [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

mod core;
mod cpu;
mod decision;
mod load;
mod lock;
mod memory;
mod plot;
mod routes;
mod stalls;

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
    let row = |title, workload, target, over_shotover| cpu::Row { title, workload, target, over_shotover };
    let mixed = Workload { connections: 10, tenants: 10, statements: 10, ..usual };
    let large = Workload { in_flight: 4, ..usual };
    // Shotover does not speak version 5.
    let rows = [
        ("64x1", row("64 connections, 1 in flight on each", single, 1.0, Some(1.0))),
        ("4x32-v4", row("4 connections, 32 in flight on each, v4", usual, 1.1, Some(1.5))),
        ("4x32-v5", row("The same, v5", Workload { dialect: Dialect::V5, ..usual }, 1.1, None)),
        ("mixed", row("Ten statements from each of ten tenants", mixed, 1.15, Some(1.0))),
        ("lz4-v4", row("LZ4, v4", Workload { dialect: Dialect::V4.lz4(), ..usual }, 1.4, None)),
        ("lz4-v5", row("LZ4, v5", Workload { dialect: Dialect::V5.lz4(), ..usual }, 1.4, None)),
        ("64KiB", row("64 KiB writes", Workload { size: 64 << 10, ..large }, 0.8, Some(1.0))),
        ("1MiB", row("1 MiB pages", Workload { has_pages: true, ..large }, 0.8, None)),
    ];
    let builds = rows.map(|(name, row)| -> Scenario {
        (format!("builds/{name}"), Box::new(move || cpu::beside_other_builds(row.workload)))
    });
    let rows = rows.map(|(name, row)| -> Scenario {
        (format!("cpu/{name}"), Box::new(move || cpu::beside_others(row)))
    });
    let others = [
        ("cpu/tls", cpu::tls as fn() -> Vec<Figure>),
        ("cpu/held-back", cpu::held_back),
        ("cpu/counted-by-a-rule", cpu::counted_by_a_rule),
        ("cpu/own-niceness", cpu::at_its_own_niceness),
        ("latency", cpu::latency),
        ("refusals", cpu::refusals),
        ("flood-on-the-thread", cpu::beside_a_flood),
        ("at-scale", cpu::at_scale),
        ("ten-times-the-size", cpu::ten_times_the_size),
        ("two-threads", cpu::two_threads),
        ("core", core::run),
        ("decision", decision::run),
        ("lock-in-a-scrape", lock::run),
        ("memory", memory::run),
    ];
    let outcome = figures::run(
        rows.into_iter()
            .chain(builds)
            .chain(stalls::scenarios())
            .chain(others.map(|(name, run)| -> Scenario { (name.into(), Box::new(run)) }))
            .collect(),
    );
    env::var_os("SPEED_PLOT").into_iter().for_each(|path| fs::write(path, plot::draw()).unwrap());
    outcome
}
