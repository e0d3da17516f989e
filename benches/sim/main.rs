//! Drives the proxy's admission on virtual time, as sidecars or shared proxies before one simulated node, with
//! published limiters beside it. It fails if a figure misses its threshold. See docs/simulator.md.

mod controls;
mod onsets;
mod ours;
mod quota;
mod record;
mod scenarios;
mod store;
mod world;

use std::{
    process::ExitCode,
    sync::{Mutex, OnceLock},
    thread,
};

use clap::Parser;
use testkit::virtual_node::MS;

use self::{
    controls::Rule,
    scenarios::{Figure, Scenario, Setup},
};

const CONTROLS: [Rule; 3] = [Rule::Vegas, Rule::Gradient2, Rule::Aimd];

/// The size of node on which the controls and the long scenario run, with one seed each.
const USUAL_SERVERS: usize = 16;

#[derive(Parser)]
struct Options {
    /// Run the scenarios whose names contain one of these
    words: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "2,16,64")]
    servers: Vec<usize>,
    #[arg(long, value_delimiter = ',', default_value = "1,10,100,1000")]
    proxies: Vec<usize>,
    /// For the rows that have thresholds; the others get one
    #[arg(long, default_value_t = 5)]
    seeds: u64,
    #[arg(long, default_value_t = 1)]
    first_seed: u64,
    /// Leave out the controls and the ten-minute scenario
    #[arg(long)]
    quick: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// One scenario at one size: our runs, and then the controls'.
struct Row {
    scenario: Scenario,
    gated: bool,
    runs: Vec<(Setup, OnceLock<Vec<Figure>>)>,
}

impl Options {
    fn row(&self, scenario: Scenario, servers: usize, proxies: usize) -> Option<Row> {
        let of_fleet = scenarios::OF_FLEETS.iter().any(|((name, _), _)| *name == scenario.0);
        let (gated, is_long) = (of_fleet || (servers >= 16 && proxies <= 100), scenario.0 == scenarios::LONG);
        let chosen = self.words.is_empty() || self.words.iter().any(|word| scenario.0.contains(word));
        let repeats = proxies > 1 && scenarios::OF_ONE_SIZE.contains(&scenario.0);
        if !chosen || repeats || (is_long && (self.quick || servers != USUAL_SERVERS)) {
            return None;
        }
        // At the sizes that are only reported nearly all is refused, and quick retries would be billions of events.
        let back_off = if gated { MS } else { 200 * MS };
        let setup = Setup { servers, proxies, rule: None, seed: self.first_seed, back_off };
        let seeds = if gated && !is_long { self.seeds } else { 1 };
        let ours = (0..seeds).map(|at| Setup { seed: self.first_seed + at, ..setup });
        let controls =
            CONTROLS.into_iter().filter(|_| gated && servers == USUAL_SERVERS && !self.quick && !of_fleet);
        let setups = ours.chain(controls.map(|rule| Setup { rule: Some(rule), ..setup }));
        Some(Row { scenario, gated, runs: setups.map(|setup| (setup, OnceLock::new())).collect() })
    }
}

impl Figure {
    /// How far it is inside its threshold.
    fn margin(&self) -> f64 {
        let margin = (self.value - self.allowed.0).min(self.allowed.1 - self.value);
        if margin.is_nan() { f64::NEG_INFINITY } else { margin }
    }
}

impl Row {
    /// Waits for its runs, and prints each figure of our worst seed. Gives how many missed.
    fn print(&self) -> usize {
        let (ours, controls): (Vec<_>, Vec<_>) =
            self.runs.iter().partition(|(setup, _)| setup.rule.is_none());
        let (Setup { servers, proxies, .. }, first) = ours[0];
        let missed = (0..first.wait().len()).filter(|at| {
            let figures = ours.iter().map(|(_, figures)| &figures.wait()[*at]);
            let worst = figures.min_by(|a, b| a.margin().total_cmp(&b.margin())).unwrap();
            let threshold = match worst.allowed {
                (f64::NEG_INFINITY, 100.0) => "none".into(),
                (f64::NEG_INFINITY, high) => format!("<= {high:.2}"),
                (low, f64::INFINITY) => format!(">= {low:.2}"),
                (low, high) => format!("{low} to {high}"),
            };
            let verdict = match (worst.margin() >= 0.0, self.gated) {
                (true, _) => "",
                (false, true) => "MISSED",
                (false, false) => "short",
            };
            let controls: String = controls.iter().map(|(_, figures)| format!("{:>10.2}", figures.wait()[*at].value)).collect();
            let (name, Figure { what, value, .. }) = (self.scenario.0, worst);
            let line = format!("{name:<23}{servers:>3}{proxies:>5}  {what:<38}{threshold:<13}{value:>8.2} {verdict:<6}{controls}");
            println!("{}", line.trim_end());
            verdict == "MISSED"
        });
        missed.count()
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut rows = Vec::new();
    for servers in &options.servers {
        for scenario in scenarios::ALL {
            rows.extend(
                options.proxies.iter().filter_map(|proxies| options.row(scenario, *servers, *proxies)),
            );
        }
    }
    for (scenario, sizes) in scenarios::OF_FLEETS.into_iter().filter(|_| options.proxies != [1]) {
        rows.extend(sizes.iter().filter_map(|proxies| options.row(scenario, USUAL_SERVERS, *proxies)));
    }
    if rows.is_empty() {
        eprintln!(
            "no scenario has such a name; there are: {}",
            [&scenarios::ALL.map(|(name, _)| name)[..], &scenarios::OF_FLEETS.map(|((name, _), _)| name)]
                .concat()
                .join(", ")
        );
        return ExitCode::from(2);
    }
    println!(
        "{:<23}  c    N  {:<38}{:<13}    ours            Vegas Gradient2      AIMD",
        "scenario", "figure", "threshold"
    );
    let runs = Mutex::new(rows.iter().flat_map(|row| row.runs.iter().map(|run| (row.scenario.1, run))));
    let next = || runs.lock().unwrap().next();
    let missed: usize = thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some((run, (setup, figures))) = next() {
                    figures.get_or_init(|| run(*setup));
                }
            });
        }
        rows.iter().map(Row::print).sum()
    });
    if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
