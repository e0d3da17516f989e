//! `make demo`: a quiet tenant beside a flood on a real Cassandra node, directly and through the proxy.

mod cassandra;
mod dataset;
#[path = "../load/mod.rs"]
mod load;
mod proxy;
mod report;
mod runs;

use std::{io, process::ExitCode, thread, time::Duration};

use clap::Parser;
use humantime::parse_duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    cassandra::Cassandra,
    dataset::Dataset,
    proxy::Proxy,
    report::Results,
    runs::{Route, Runner},
};

/// Runs a quiet tenant beside a flood on Cassandra, directly and through the proxy.
///
/// Starts a node of its own, unless CASSANDRA_NODES gives one as HOST:PORT (of several, the first is used).
/// There it logs in as CASSANDRA_USER with CASSANDRA_PASSWORD, creates a keyspace and the roles quiet_ID and
/// noisy_ID, and drops them at the end.
///
/// Exits with 1 if a target is missed, and with 2 if the demo cannot run.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench demo --")]
struct Options {
    /// How long to warm the JVM; 0s for a node that is warm.
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    warm_up: Duration,
    /// Unmeasured load at the start of each run.
    #[arg(long, default_value = "3s", value_parser = parse_duration)]
    lead_in: Duration,
    /// The measured time of each run.
    #[arg(long, default_value = "10s", value_parser = at_least_a_second)]
    measure: Duration,
    /// How many runs each route gets, taking turns.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Settings for the proxy, such as 'adaptive.allowed_delay = "8ms"'. Repeat it for more lines.
    #[arg(long, value_name = "TOML")]
    proxy_config: Vec<String>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if duration < Duration::from_secs(1) { Err("give at least 1s".to_owned()) } else { Ok(duration) }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        eprintln!("The demo needs an optimised build: run `make demo`.");
        return ExitCode::SUCCESS;
    }
    let cancel = CancellationToken::new();
    match cancel_on_signal(cancel.clone()).and_then(|()| demo(&options, &cancel)) {
        Ok(results) => {
            print!("\n{}", results.table(&options));
            ExitCode::from(u8::from(!results.targets_met()))
        }
        Err(_) if cancel.is_cancelled() => {
            eprintln!("Interrupted.");
            ExitCode::from(130)
        }
        Err(error) => {
            eprintln!("The demo failed: {error}");
            ExitCode::from(2)
        }
    }
}

/// Whatever this starts or creates is undone by `Drop`, so every way out cleans up.
fn demo(options: &Options, cancel: &CancellationToken) -> io::Result<Results> {
    let settings = proxy::parse_settings(&options.proxy_config)?;
    let cassandra = Cassandra::find_or_start(cancel)?;
    let proxy = Proxy::start(&cassandra.admin.address, settings, cancel)?;
    let dataset = Dataset::create(&cassandra, cancel)?;

    let runner = Runner { options, dataset: &dataset, cancel };
    let (direct, proxied) = (Route::Direct(&cassandra.admin.address), Route::Through(&proxy));
    runner.warm_up(direct)?;
    let mut results = Results { alone: runner.quiet_alone(direct)?, ..Results::default() };
    // The routes take turns, so that a machine whose speed drifts favours neither.
    for round in 1..=options.rounds {
        results.direct.merge(runner.both(direct, round)?);
        results.proxied.merge(runner.both(proxied, round).map_err(|error| proxy.with_log(error))?);
    }
    Ok(results)
}

/// Turns the signals that would end the process into a cancellation, so that it can clean up.
fn cancel_on_signal(cancel: CancellationToken) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let _context = runtime.enter();
        let (mut signal, cancel) = (signal(kind)?, cancel.clone());
        runtime.spawn(async move {
            signal.recv().await;
            cancel.cancel();
        });
    }
    thread::spawn(move || runtime.block_on(cancel.cancelled()));
    Ok(())
}

/// Calls `attempt` until it gives a value, fails, or the demo is interrupted.
fn poll<T>(cancel: &CancellationToken, mut attempt: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    while !cancel.is_cancelled() {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Err(io::ErrorKind::Interrupted.into())
}
