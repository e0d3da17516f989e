//! The commands for a fleet.

mod policy;
mod quota_server;
mod usage;

use std::{io, path::PathBuf};

use clap::{Args, Subcommand};

pub(super) use self::usage::print_usage;
use super::Failure;
use crate::config::Config;

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Serve quotas over gRPC, to proxies and to Envoy
    QuotaServer(quota_server::QuotaServer),
    /// List the counts of use that this machine has not delivered
    Spool(usage::Spool),
    /// Publish tenants and rules in etcd, show their history, or roll back
    #[command(subcommand)]
    Policy(policy::Policy),
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        match self {
            Self::QuotaServer(command) => command.run(),
            Self::Spool(command) => command.run(),
            Self::Policy(command) => command.run(),
        }
    }
}

#[derive(Debug, Args)]
pub(super) struct ProxyFile {
    /// A proxy's configuration file
    #[arg(short, long, value_name = "FILE", env = "CQL_THROTTLE_CONFIG")]
    config: PathBuf,
}

impl ProxyFile {
    /// The settings, and the section of them that `pick` finds.
    fn load<T>(
        &self,
        section: &str,
        pick: impl FnOnce(&Config) -> Option<T>,
    ) -> Result<(Config, T), Failure> {
        let config = Config::load(&self.config)?;
        let picked = pick(&config)
            .ok_or_else(|| Failure::usage(format!("{} has no [{section}]", self.config.display())))?;
        Ok((config, picked))
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(outcome)
}
