//! Measures, in real time and through the release binary, whether limits hold and the node window adapts.
//!
//! `cargo bench --bench limits [-- WORD...]` runs the scenarios whose names contain a WORD, or all of them, and
//! fails if a figure misses its target.

#![allow(clippy::disallowed_methods, reason = "the benchmark reads the clock and shares the tests' codec")]

#[path = "../../integration/support/mod.rs"]
mod support;

mod rates;
mod shares;
mod window;

use std::{env, process::ExitCode, time::Duration};

struct Figure {
    what: String,
    measured: String,
    target: String,
    met: bool,
}

impl Figure {
    fn within(what: &str, value: f64, low: f64, high: f64) -> Self {
        Self::new(what, value, format!("{low} to {high}"), (low..=high).contains(&value))
    }

    fn at_most(what: &str, value: f64, high: f64) -> Self {
        Self::new(what, value, format!("at most {high}"), value <= high)
    }

    fn at_least(what: &str, value: f64, low: f64) -> Self {
        Self::new(what, value, format!("at least {low}"), value >= low)
    }

    /// Has no target, and helps to read the others.
    fn note(what: &str, value: f64) -> Self {
        Self::new(what, value, String::new(), true)
    }

    fn new(what: &str, value: f64, target: String, met: bool) -> Self {
        let decimals = if value.fract() == 0.0 { 0 } else { 2 };
        Self { what: what.into(), measured: format!("{value:.decimals$}"), target, met }
    }
}

type Scenario = (String, Box<dyn Fn() -> Vec<Figure>>);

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
    all.push(("hundred-sidecars".into(), Box::new(shares::hundred_sidecars)));
    all
}

fn main() -> ExitCode {
    let words: Vec<_> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let (chosen, others): (Vec<_>, Vec<_>) = scenarios()
        .into_iter()
        .partition(|(name, _)| words.is_empty() || words.iter().any(|word| name.contains(word)));
    if chosen.is_empty() {
        let names: Vec<_> = others.into_iter().map(|(name, _)| name).collect();
        eprintln!("no scenario has such a name; there are: {}", names.join(", "));
        return ExitCode::from(2);
    }
    print_row("scenario", "figure", "measured", "target", "");
    let mut misses = 0;
    for (name, run) in chosen {
        for Figure { what, measured, target, met } in run() {
            print_row(&name, &what, &measured, &target, if met { "" } else { "MISSED" });
            misses += usize::from(!met);
        }
    }
    if misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn print_row(scenario: &str, figure: &str, measured: &str, target: &str, verdict: &str) {
    println!("{}", format!("{scenario:<29}{figure:<44}{measured:>9}  {target:<15}{verdict}").trim_end());
}
