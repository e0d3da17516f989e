//! `make bench-neighbours`: each kind of noisy neighbour on real Cassandra, and what the proxy costs without one.

mod curve;
mod floods;
mod haproxy;
mod others;
mod plot;
mod svg;
mod table;

use std::{fs, io, path::PathBuf, process::ExitCode};

use clap::Parser;
use testkit::rig::{
    Options,
    bench::Bench,
    cassandra::{Cassandra, given_nodes},
    dataset::Dataset,
    row::POINTS,
    variant::Variant,
    verdict::Verdict,
    warm_up::warm_up,
};
use tokio_util::sync::CancellationToken;

use crate::floods::RING_SIZE;

/// Runs a quiet tenant beside each kind of flood, directly and through the proxy. Also compares the proxy with
/// HAProxy, which must be on PATH.
///
/// Starts a node of its own, and later a ring of three, unless CASSANDRA_NODES gives nodes as HOST:PORT with commas
/// between them. Then it runs by default the rows for a ring if there are three, and the others if there are fewer.
///
/// CQL_THROTTLE_BIN can name another build of the proxy.
///
/// Exits with 1 if a target is missed, and with 2 if it cannot run.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench neighbours --")]
struct Command {
    /// Run only these: alone, cold, fan-out, half-load, hot-key, points, steady, scans, sidecars, batches,
    /// ring-points, ring-scans.
    names: Vec<String>,
    /// Draw the row `points` into this SVG file.
    #[arg(long)]
    plot: Option<PathBuf>,
    /// Add routes with fixed windows, which are not judged, and draw their curves into this SVG file.
    #[arg(long)]
    curve: Option<PathBuf>,
    /// Add a route, which is not judged, with these settings over those of --proxy-config. Repeat it for more.
    #[arg(long, value_name = "TOML")]
    also: Vec<String>,
    /// Add a route, which is not judged, through this build of the proxy. Repeat it for more.
    #[arg(long, value_name = "PATH")]
    also_binary: Vec<PathBuf>,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let command = Command::parse();
    command.options.run(|cancel| command.run(cancel))
}

/// Each row's name, with the number of nodes that it needs.
fn all_rows() -> impl Iterator<Item = (&'static str, usize)> {
    let floods = floods::ALL.iter().map(|row| (row.name, row.layout.nodes));
    others::ALL.into_iter().map(|(name, _)| (name, 1)).chain(floods)
}

impl Command {
    fn chosen_rows(&self) -> io::Result<Vec<(&'static str, usize)>> {
        let known: Vec<_> = all_rows().map(|(name, _)| name).collect();
        if let Some(name) = self.names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(io::Error::other(format!("there is no {name:?}; choose from {}", known.join(", "))));
        }
        let given = given_nodes().len();
        let is_chosen = |(name, nodes): &(&str, usize)| match self.names.as_slice() {
            [] => given == 0 || (given >= RING_SIZE) == (*nodes == RING_SIZE),
            names => names.iter().any(|chosen| chosen == name),
        };
        Ok(all_rows().filter(is_chosen).collect())
    }

    /// The first is judged.
    fn variants(&self) -> io::Result<Vec<Variant>> {
        let judged = Variant::judged(env!("CARGO_BIN_EXE_cql-throttle"), &self.options.proxy_config)?;
        let mut variants = vec![judged.clone()];
        for settings in &self.also {
            variants.push(judged.with_settings(settings)?);
        }
        variants.extend(self.also_binary.iter().map(|binary| judged.with_binary(binary)));
        Ok(variants)
    }

    fn run(&self, cancel: &CancellationToken) -> io::Result<bool> {
        let (chosen, variants) = (self.chosen_rows()?, self.variants()?);
        let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
        // Told at once as well, since the whole takes long and a later row may fail.
        let mut record = |new: Vec<Verdict>| {
            new.iter().for_each(|verdict| eprintln!("{verdict}"));
            verdicts.extend(new);
        };
        for size in [1, RING_SIZE].into_iter().filter(|size| chosen.iter().any(|(_, nodes)| nodes == size)) {
            let cassandra = Cassandra::find_or_start(size, cancel)?;
            let dataset = Dataset::create(&cassandra, cancel)?;
            warm_up(&dataset, floods::warm_up(size), &self.options, cancel)?;
            let bench = Bench { options: &self.options, variants: &variants, dataset: &dataset, cancel };
            // These come first, since a node is unsteady while it compacts what the batches wrote.
            for (_, scenario) in others::ALL.iter().filter(|(name, _)| chosen.contains(&(name, size))) {
                record(scenario(&bench)?);
            }
            for row in floods::ALL.iter().filter(|row| chosen.contains(&(row.name, size))) {
                let mut all = variants.clone();
                for size in row.fixed_windows.iter().filter(|_| self.curve.is_some()) {
                    all.push(variants[0].with_fixed_window(*size)?);
                }
                let results = row.run(&Bench { variants: &all, ..bench })?;
                record(results.verdicts(&variants));
                if let Some(path) = self.plot.as_ref().filter(|_| row.name == POINTS.name) {
                    fs::write(path, plot::draw(&results))?;
                }
                rows.push(results);
            }
        }
        if let Some(path) = &self.curve {
            fs::write(path, curve::draw(&rows))?;
        }
        if !rows.is_empty() {
            print!("\n{}", table::draw(&rows));
        }
        println!();
        verdicts.iter().for_each(|verdict| println!("{verdict}"));
        Ok(verdicts.iter().all(Verdict::passes))
    }
}
