//! `make demo`: a quiet tenant beside a flood on a real Cassandra node, directly and through the proxy.

mod chart;
mod report;

use std::{io, process::ExitCode};

use clap::Parser;
use testkit::rig::{
    Options, bench::Bench, cassandra::Cassandra, dataset::Dataset, row::POINTS, variant::Variant,
    verdict::Verdict, warm_up::warm_up,
};
use tokio_util::sync::CancellationToken;

/// Runs a quiet tenant beside a flood that starts and stops, on Cassandra, directly and through the proxy.
///
/// Starts a node of its own, unless CASSANDRA_NODES gives one as HOST:PORT (of several, the first is used).
/// There it logs in as CASSANDRA_USER with CASSANDRA_PASSWORD, creates a keyspace and the roles quiet_ID and
/// noisy_ID, and drops them at the end.
///
/// Exits with 1 if a target is missed, and with 2 if the demo cannot run.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench demo --")]
struct Command {
    #[command(flatten)]
    options: Options,
    /// Use the proxy at this HOST:PORT, in front of CASSANDRA_NODES, and start none.
    #[arg(long, conflicts_with = "proxy_config")]
    through: Option<String>,
}

fn main() -> ExitCode {
    let Command { options, through } = Command::parse();
    options.run(|cancel| demo(&options, through.as_deref(), cancel))
}

fn demo(options: &Options, through: Option<&str>, cancel: &CancellationToken) -> io::Result<bool> {
    let variants = &[Variant::judged(env!("CARGO_BIN_EXE_cql-throttle"), &options.proxy_config)?];
    let cassandra = Cassandra::find_or_start(POINTS.layout.nodes, cancel)?;
    let dataset = Dataset::create(&cassandra, cancel)?;
    warm_up(&dataset, &[POINTS.noise], options, cancel)?;
    let bench = Bench { options, variants, dataset: &dataset, cancel };
    let results = match through {
        Some(address) => POINTS.run_through(&bench, address)?,
        None => POINTS.run(&bench)?,
    };
    println!(
        "\n{}\n{}\n{}",
        report::conditions(&results, options),
        chart::draw(&results),
        report::table(&results)
    );
    let verdicts = results.verdicts(variants);
    verdicts.iter().for_each(|verdict| println!("{verdict}"));
    Ok(verdicts.iter().all(Verdict::passes))
}
