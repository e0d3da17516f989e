//! The commands.

mod check;
mod clock;
mod colocate;
mod connect;
#[cfg(feature = "fleet")]
mod fleet;
mod limit;
mod manual;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
mod nss;
mod past;
mod proxies;
mod run;
mod status;
mod suggest;
mod table;
mod top;
mod usage;

use std::{fmt::Display, io, path::PathBuf, process::ExitCode};

use clap::{Args, CommandFactory, FromArgMatches, Parser};

use crate::config::{Config, ConfigError, Flags, Secrets};

/// A Cassandra proxy that keeps one busy application from slowing down the others.
#[derive(Debug, Parser)]
#[command(name = "cql-throttle", version)]
enum Command {
    /// Serve drivers
    Run(run::Run),
    /// Validate the settings, and print those in force
    Check(check::Check),
    /// Read a node's cassandra.yaml, and print the settings of a proxy that takes over its port
    Colocate(colocate::Colocate),
    /// Show the tenants and nodes of running proxies
    Status(status::Status),
    /// Rank tenants, statements, partitions, customers and client addresses, live
    Top(top::Top),
    /// Set, list or remove temporary limits
    Limit(Box<limit::Limit>),
    /// Print each tenant's use of the nodes, for charge-back
    Usage(usage::Usage),
    /// Print settings that fit the recorded traffic, or try some on it
    Suggest(suggest::Suggest),
    #[cfg(feature = "fleet")]
    #[command(flatten)]
    Fleet(fleet::Command),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[derive(Debug, Args)]
struct Settings {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", required_unless_present = "nodes")]
    #[arg(conflicts_with_all = ["nodes", "listen", "topology", "rate", "admin"])]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Settings {
    fn load(self) -> Result<(Config, Secrets), ConfigError> {
        let config = match self.config {
            Some(path) => Config::load(&path),
            None => Config::from_flags(&self.flags),
        }?;
        config.load_secrets().map(|secrets| (config, secrets))
    }
}

/// Why a command ends badly. Wrong settings exit with 2, as wrong arguments do, and all else with 1.
#[derive(Debug)]
struct Failure {
    code: u8,
    text: String,
}

impl Failure {
    fn usage(problem: impl Display) -> Self {
        Self { code: 2, text: problem.to_string() }
    }

    fn other(problem: impl Display) -> Self {
        Self { code: 1, text: problem.to_string() }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader has seen enough, as in `status | head`. A shell reports this code for SIGPIPE.
            io::ErrorKind::BrokenPipe => Self { code: 141, text: String::new() },
            _ => Self::other(error),
        }
    }
}

fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    io::Write::write_all(&mut io::stdout(), (serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

pub fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    nss::use_built_in_modules();
    let matches = Command::command().get_matches();
    let outcome = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Run(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Colocate(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Top(command) => command.run(),
        Command::Limit(command) => command.run(),
        Command::Usage(command) => command.run(matches.subcommand_matches("usage").unwrap_or(&matches)),
        Command::Suggest(command) => command.run(),
        #[cfg(feature = "fleet")]
        Command::Fleet(command) => command.run(),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::ManPages { folder } => manual::write_man_pages(&folder),
    };
    let Err(Failure { code, text }) = outcome else { return ExitCode::SUCCESS };
    if !text.is_empty() {
        eprintln!("error: {text}");
    }
    ExitCode::from(code)
}
