//! `make demo`: a quiet tenant beside a flood on a real Cassandra node, directly and through the proxy.

mod report;

use std::{io, process::ExitCode};

use clap::Parser;
use testkit::rig::{
    Options,
    cassandra::Cassandra,
    dataset::Dataset,
    experiment::{Experiment, POINT_FLOOD},
    proxy::{self, Proxy},
    warm_up::warm_up,
};
use tokio_util::sync::CancellationToken;

use crate::report::Results;

/// Runs a quiet tenant beside a flood on Cassandra, directly and through the proxy.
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
    options.run(|cancel| {
        let results = demo(&options, through.as_deref(), cancel)?;
        print!("\n{}", results.table(&options));
        Ok(results.targets_met())
    })
}

fn demo(options: &Options, through: Option<&str>, cancel: &CancellationToken) -> io::Result<Results> {
    // One proxy beside the node serves both tenants.
    let topology = ["cassandra.topology = 'colocated'".to_owned()];
    let settings = proxy::parse_settings(&[&topology, options.proxy_config.as_slice()].concat())?;
    let cassandra = Cassandra::find_or_start(cancel)?;
    let node = cassandra.admin.address.as_str();
    let own = through
        .is_none()
        .then(|| Proxy::start(env!("CARGO_BIN_EXE_cql-throttle"), node, &settings, cancel))
        .transpose()?;
    let own = own.inspect(|own| {
        eprintln!("Started the proxy at {}, with metrics at http://{}/metrics", own.listen, own.admin)
    });
    let listen = own.as_ref().map(|own| own.listen.as_str()).or(through).unwrap_or_default();
    let dataset = Dataset::create(&cassandra, cancel)?;

    warm_up(&dataset, &[POINT_FLOOD], options, cancel)?;
    let alone = Experiment::new(&dataset).quiet(node).run("Quiet tenant alone", options, cancel)?;
    let mut results = Results { alone, ..Results::default() };
    // The routes take turns, so that a machine whose speed drifts favours neither.
    for round in 1..=options.rounds {
        let both = |address| Experiment::new(&dataset).quiet(address).flood(&[address], POINT_FLOOD);
        let label = |way| format!("Both, {way} ({round}/{})", options.rounds);
        results.direct.merge(both(node).run(&label("direct"), options, cancel)?);
        results.proxied.merge(both(listen).watch(own.as_ref()).run(
            &label("through the proxy"),
            options,
            cancel,
        )?);
    }
    Ok(results)
}
