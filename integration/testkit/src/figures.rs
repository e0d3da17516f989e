//! Measured figures with their targets, and the table that a benchmark prints of them.

use std::{env, process::ExitCode};

pub struct Figure {
    what: String,
    measured: String,
    target: String,
    met: bool,
}

impl Figure {
    pub fn within(what: &str, value: f64, low: f64, high: f64) -> Self {
        Self::new(what, value, format!("{low} to {high}"), (low..=high).contains(&value))
    }

    pub fn at_most(what: &str, value: f64, high: f64) -> Self {
        Self::new(what, value, format!("at most {high}"), value <= high)
    }

    pub fn at_least(what: &str, value: f64, low: f64) -> Self {
        Self::new(what, value, format!("at least {low}"), value >= low)
    }

    /// Has no target, and helps to read the others.
    pub fn note(what: &str, value: f64) -> Self {
        Self::new(what, value, String::new(), true)
    }

    fn new(what: &str, value: f64, target: String, met: bool) -> Self {
        let decimals = if value.fract() == 0.0 { 0 } else { 2 };
        Self { what: what.into(), measured: format!("{value:.decimals$}"), target, met }
    }
}

pub type Scenario = (String, Box<dyn Fn() -> Vec<Figure>>);

/// Runs the scenarios whose names contain one of the arguments, or all of them. Fails if a figure misses its target.
pub fn run(scenarios: Vec<Scenario>) -> ExitCode {
    let words: Vec<_> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let (chosen, others): (Vec<_>, Vec<_>) = scenarios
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
    println!("{}", format!("{scenario:<29}{figure:<52}{measured:>9}  {target:<15}{verdict}").trim_end());
}
