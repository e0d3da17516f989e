//! The commands.

mod check;
mod run;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{Args, Parser};

use crate::config::{Config, ConfigError, Flags};

/// A Cassandra proxy that keeps one busy application from slowing down the others.
#[derive(Debug, Parser)]
#[command(name = "cql-throttle", version)]
enum Command {
    /// Serve drivers
    Run(Settings),
    /// Validate the settings, and print those in force
    Check(Settings),
}

#[derive(Debug, Args)]
struct Settings {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", required_unless_present = "nodes")]
    #[arg(conflicts_with_all = ["nodes", "listen", "topology", "rate", "admin"])]
    config: Option<PathBuf>,
    /// A Cassandra node, in place of a file; repeat it for more
    #[arg(long = "node", value_name = "HOST:PORT")]
    nodes: Vec<String>,
    /// Where drivers connect [default: 127.0.0.1:9043]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// sidecar, colocated or gateway
    #[arg(long, value_name = "MODE")]
    topology: Option<String>,
    /// A limit on all requests together, such as 100/s
    #[arg(long)]
    rate: Option<String>,
    /// Where metrics and health checks are served [default: 127.0.0.1:9180]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
}

impl Settings {
    fn load(self) -> Result<Config, ConfigError> {
        let Self { config, nodes, listen, topology, rate, admin } = self;
        match config {
            Some(path) => Config::load(&path),
            None => Config::from_flags(&Flags { nodes, listen, topology, rate, admin }),
        }
    }
}

/// Exits with 2 for wrong settings, as for wrong arguments, and with 1 for any other failure.
pub fn main() -> ExitCode {
    let (command, settings): (fn(&Config) -> io::Result<()>, _) = match Command::parse() {
        Command::Run(settings) => (run::run, settings),
        Command::Check(settings) => (check::check, settings),
    };
    let (code, error) = match settings.load().map(|config| command(&config)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (1, error.to_string()),
        Err(error) => (2, error.to_string()),
    };
    eprintln!("error: {error}");
    ExitCode::from(code)
}
