//! What the benchmarks on real Cassandra share: the node, its data, the proxies, and the loads on them.
//!
//! Whatever these start or create is undone by `Drop`, so every way out cleans up.

mod account;
pub mod bench;
pub mod cassandra;
pub mod dataset;
pub mod experiment;
mod mix;
pub mod other_proxy;
mod progress;
pub mod proxy;
pub mod rounds;
pub mod row;
mod steal;
pub mod timeline;
pub mod variant;
pub mod verdict;
pub mod warm_up;

use std::{io, process::ExitCode, thread, time::Duration};

use humantime::parse_duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Options {
    /// How long to warm the JVM before waiting for a steady rate; 0s for a node that is warm.
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    pub warm_up: Duration,
    /// The length of each run, all of which is measured. By default, each row has its own of at most 8s.
    #[arg(long, value_parser = at_least_two_seconds)]
    pub measure: Option<Duration>,
    /// How many runs each route gets, taking turns.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Settings for the proxy, such as 'adaptive.min_in_flight = 64'. Repeat it for more.
    #[arg(long, value_name = "TOML")]
    pub proxy_config: Vec<String>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn at_least_two_seconds(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if duration < Duration::from_secs(2) { Err("give at least 2s".to_owned()) } else { Ok(duration) }
}

impl Options {
    /// `benchmark` says whether all its targets were met.
    pub fn run(&self, benchmark: impl FnOnce(&CancellationToken) -> io::Result<bool>) -> ExitCode {
        if !self.bench {
            eprintln!("This needs an optimised build: run it with `cargo bench`.");
            return ExitCode::SUCCESS;
        }
        let cancel = CancellationToken::new();
        match cancel_on_signal(cancel.clone()).and_then(|()| steal::warn_of(|| benchmark(&cancel))) {
            Ok(met) => ExitCode::from(u8::from(!met)),
            Err(_) if cancel.is_cancelled() => {
                eprintln!("Interrupted.");
                ExitCode::from(130)
            }
            Err(error) => {
                eprintln!("Failed: {error}");
                ExitCode::from(2)
            }
        }
    }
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

/// Calls `attempt` until it gives a value, fails, or the run is interrupted.
pub fn poll<T>(
    cancel: &CancellationToken,
    mut attempt: impl FnMut() -> io::Result<Option<T>>,
) -> io::Result<T> {
    while !cancel.is_cancelled() {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Err(io::ErrorKind::Interrupted.into())
}

pub fn milliseconds(duration: Duration) -> String {
    format!("{:.2}", duration.as_secs_f64() * 1e3)
}

/// A whole number with commas. Only a window is ever infinite.
pub fn thousands(number: f64) -> String {
    if number.is_infinite() {
        return "open".to_owned();
    }
    let mut text = format!("{number:.0}");
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}
