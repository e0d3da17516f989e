//! `policy`: publishes tenants and rules, shows their history, and rolls back.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::Subcommand;

use super::{ProxyFile, block_on};
use crate::{
    cli::{Failure, table::table},
    config::{self, Config, Published},
    fleet::etcd::{Client, Version},
};

#[derive(Debug, Subcommand)]
pub(in crate::cli) enum Policy {
    /// Validate a policy as the proxies will, and publish it
    Publish {
        #[command(flatten)]
        file: ProxyFile,
        /// A file with [defaults], [[tenants]] and [[rules]]
        policy: PathBuf,
        /// What the history is to say of it
        #[arg(short = 'm', long, default_value = "")]
        comment: String,
    },
    /// List the last 100 versions
    History(ProxyFile),
    /// Print a version, by default the latest
    Show {
        #[command(flatten)]
        file: ProxyFile,
        version: Option<u64>,
    },
    /// Publish an earlier version again, by default the one before the latest
    Rollback {
        #[command(flatten)]
        file: ProxyFile,
        version: Option<u64>,
    },
}

/// The version with this number, or else the one that is `back` from the latest.
fn pick(history: Vec<Version>, number: Option<u64>, back: usize) -> Result<Version, Failure> {
    let mut versions = history.into_iter().rev();
    let found = if number.is_some() {
        versions.find(|each| Some(each.version) == number)
    } else {
        versions.nth(back)
    };
    found.ok_or_else(|| Failure::other("the history has no such version"))
}

impl Policy {
    pub(crate) fn run(self) -> Result<(), Failure> {
        block_on(self.act())?
    }

    async fn act(self) -> Result<(), Failure> {
        let (Self::Publish { file, .. }
        | Self::History(file)
        | Self::Show { file, .. }
        | Self::Rollback { file, .. }) = &self;
        let (_, etcd) = file.load("etcd", |config| config.etcd.clone())?;
        let connect = async || Client::connect(&etcd).await.map_err(Failure::other);
        let history = async || connect().await?.history().await.map_err(Failure::other);
        let mut out = io::stdout();
        let (policy, comment) = match &self {
            Self::History(_) => {
                let row = |each: Version| [each.version.to_string(), each.published, each.comment];
                let rows = history().await?.into_iter().map(row);
                let text = table(["VERSION", "PUBLISHED", "COMMENT"], rows, |column| column == 0);
                return Ok(out.write_all(text.as_bytes())?);
            }
            Self::Show { version, .. } => {
                return Ok(out.write_all(pick(history().await?, *version, 0)?.text.as_bytes())?);
            }
            Self::Rollback { version, .. } => {
                let earlier = pick(history().await?, *version, 1)?;
                (earlier.to_published(), format!("back to {}", earlier.version))
            }
            Self::Publish { policy, comment, .. } => (
                Published { name: policy.display().to_string(), text: config::read_file(policy)? },
                comment.clone(),
            ),
        };
        Config::load_with(&file.config, Some(&policy))?;
        let version = connect().await?.publish(policy.text, comment).await.map_err(Failure::other)?;
        Ok(writeln!(out, "published version {version}")?)
    }
}
