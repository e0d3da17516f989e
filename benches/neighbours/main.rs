//! `make bench-neighbours`: each kind of noisy neighbour on real Cassandra, and what the proxy costs without one.

mod floods;
mod others;
mod plot;

use std::{fs, io, path::PathBuf, process::ExitCode};

use clap::Parser;
use testkit::rig::{
    Options,
    cassandra::Cassandra,
    dataset::Dataset,
    experiment::{Experiment, Outcome},
    proxy::{self, Proxy},
    warm_up::warm_up,
};
use tokio_util::sync::CancellationToken;

/// Runs a quiet tenant beside each kind of flood: directly, with Cassandra's own rate limiter, and through the
/// proxy. Then compares the proxy with HAProxy, which must be on PATH.
///
/// Starts two nodes of its own, one with the limiter. If CASSANDRA_NODES gives one, as for the demo, the limiter
/// is left out.
///
/// Exits with 1 if a target is missed, and with 2 if it cannot run.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench neighbours --")]
struct Command {
    /// Run only these: points, scans, batches, sidecars, alone, hot-key, half-load.
    names: Vec<String>,
    /// Draw the floods' results into this SVG file.
    #[arg(long)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

struct Bench<'a> {
    options: &'a Options,
    dataset: &'a Dataset<'a>,
    cancel: &'a CancellationToken,
}

/// What was seen of a target, and whether that meets it.
type Verdict = (String, bool);

impl Bench<'_> {
    fn start_proxy(&self, settings: &str) -> io::Result<Proxy> {
        let lines = [self.options.proxy_config.as_slice(), &[settings.to_owned()]].concat();
        Proxy::start(
            env!("CARGO_BIN_EXE_cql-throttle"),
            self.dataset.node(),
            &proxy::parse_settings(&lines)?,
            self.cancel,
        )
    }

    /// Runs the routes in turns, so that a machine whose speed drifts favours none, and pools each one's runs.
    fn compare(&self, name: &str, routes: &[(&str, Experiment<'_>)]) -> io::Result<Vec<Outcome>> {
        let mut outcomes: Vec<_> = routes.iter().map(|_| Outcome::default()).collect();
        for round in 1..=self.options.rounds {
            for ((way, experiment), outcome) in routes.iter().zip(&mut outcomes) {
                let label = format!("{name}, {way} ({round}/{})", self.options.rounds);
                outcome.merge(experiment.run(&label, self.options, self.cancel)?);
            }
        }
        Ok(outcomes)
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    command.options.run(|cancel| run(&command, cancel))
}

fn run(Command { names, plot, options }: &Command, cancel: &CancellationToken) -> io::Result<bool> {
    let known = || floods::ALL.iter().map(|flood| flood.name).chain(others::ALL.map(|(name, _)| name));
    if let Some(name) = names.iter().find(|name| known().all(|known| known != *name)) {
        return Err(io::Error::other(format!(
            "there is no {name:?}; choose from {}",
            known().collect::<Vec<_>>().join(", ")
        )));
    }
    let chosen = |name: &str| names.is_empty() || names.iter().any(|chosen| chosen == name);
    let cassandra = Cassandra::find_or_start(cancel)?;
    let dataset = Dataset::create(&cassandra, cancel)?;
    warm_up(&dataset, &floods::WARM_UP, options, cancel)?;
    let bench = Bench { options, dataset: &dataset, cancel };

    let floods: Vec<_> = floods::ALL.iter().filter(|flood| chosen(flood.name)).collect();
    let results = floods::run(&bench, &floods, cassandra.folder.is_some())?;
    let mut verdicts: Vec<_> = results.rows.iter().flat_map(floods::Row::verdicts).collect();
    for (_, scenario) in others::ALL.iter().filter(|(name, _)| chosen(name)) {
        verdicts.extend(scenario(&bench)?);
    }
    println!("\n{}", results.table());
    for (seen, met) in &verdicts {
        println!("{:<8}{seen}", if *met { "met" } else { "MISSED" });
    }
    plot.iter().try_for_each(|path| fs::write(path, plot::draw(&results.rows)))?;
    Ok(verdicts.iter().all(|(_, met)| *met))
}
