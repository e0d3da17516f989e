//! `make bench-node-time`: the history, suggestions, node time, runaways and merged reads, on a node that it starts.
//!
//! `cargo bench --bench node-time [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them.

mod accuracy;
mod merging;
mod night;
mod runaways;
mod shop;

use std::{process::ExitCode, rc::Rc};

use testkit::figures::{self, Figure, Scenario};

use self::shop::Shop;

testkit::proxy_at!(env!("CARGO_BIN_EXE_cql-throttle"));

fn main() -> ExitCode {
    let shop = Rc::new(Shop::start());
    let scenarios = [
        ("accuracy", accuracy::beside_cpu as fn(&Shop) -> Vec<Figure>),
        ("max-share", accuracy::max_share),
        ("hot-key", merging::hot_key),
        ("fresh-reads", merging::fresh_reads),
        ("permissions", merging::permissions),
        ("runaways", runaways::tombstones),
        ("night", night::run),
    ];
    let scenarios = scenarios.map(|(name, run)| -> Scenario {
        let shop = Rc::clone(&shop);
        (name.into(), Box::new(move || run(&shop)))
    });
    figures::run(scenarios.into())
}
