//! The configuration: reading it from a file or from flags, checking it, and printing what is in force.
//!
//! A [`Config`] has every default filled in and holds no setting that contradicts another. The keys are declared in
//! [`file`].

mod addresses;
mod document;
mod file;
pub mod fleet;
mod forms;
mod key;
mod print;
pub mod quota_server;
mod reload;
mod schema;
mod secrets;
pub mod temporary;
#[cfg(test)]
mod tests;
mod units;
mod variables;
mod words;

use std::{
    fmt, fs, io,
    net::SocketAddr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use self::{
    addresses::{CQL_PORT, listener, server},
    reload::Reload,
    secrets::Secrets,
    variables::escape,
};
use self::{
    document::{Document, FLAGS, Origin},
    file::File,
    fleet::{Etcd, Fleet},
};
use crate::{
    policy::{Policy, Rate},
    session::timeouts::Timeouts,
    tls,
    topology::settings::Settings,
};

pub const ADMIN_PORT: u16 = 9180;

/// The settings in force. `Display` writes them as a file that reads back to an equal value.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub threads: NonZeroUsize,
    pub admin_listen: SocketAddr,
    pub token_file: Option<PathBuf>,
    pub admin_tls: Option<tls::Server>,
    pub log: Log,
    pub traces: Option<Traces>,
    pub shutdown: Shutdown,
    pub tls: Option<tls::Server>,
    pub node_tls: Option<tls::Client>,
    /// `None` is the user's own folder for state.
    pub state_dir: Option<PathBuf>,
    pub fleet: Option<Fleet>,
    pub etcd: Option<Etcd>,
    pub topology: Settings,
    pub timeouts: Timeouts,
    pub policy: Policy,
    printed: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log {
    pub level: tracing::Level,
    pub format: LogFormat,
    /// How many decisions are logged at most.
    pub decisions: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Traces {
    pub endpoint: String,
    /// The percentage that is traced of the requests that come in no trace.
    pub sample: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shutdown {
    pub grace: Duration,
    pub drain: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// Text on a terminal, and JSON elsewhere.
    Auto,
    Json,
    Text,
}

// The flags of `run` that stand in for a file. A doc comment would become the command's help.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Flags {
    /// A Cassandra node, in place of a file; repeat it for more
    #[arg(long = "node", value_name = "HOST:PORT")]
    pub nodes: Vec<String>,
    /// Where drivers connect [default: 127.0.0.1:9043]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// sidecar, colocated or gateway
    #[arg(long, value_name = "MODE")]
    pub topology: Option<String>,
    /// A limit on all requests together, such as 100/s
    #[arg(long)]
    pub rate: Option<String>,
    /// Where metrics and health checks are served [default: 127.0.0.1:9180]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<String>,
}

/// The text of a policy that takes the place of a file's tenants and rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// What errors call it.
    pub name: String,
    pub text: String,
}

/// Shown as `proxy.toml:12: global.rate: PROBLEM; FIX`, or `--rate: PROBLEM; FIX`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

type Result<T, E = ConfigError> = std::result::Result<T, E>;

impl ConfigError {
    fn new(location: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self(format!("{location}: {problem}"))
    }
}

impl serde::de::Error for ConfigError {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self(text.to_string())
    }
}

/// Whether `[[tenants]]` takes this as a name.
pub fn is_tenant_name(text: &str) -> bool {
    <file::tenants::Name as forms::Form>::parse(text).is_ok()
}

pub fn read_file(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            ConfigError::new(path.display(), "the file is not UTF-8 text; save it as UTF-8")
        }
        _ => ConfigError::new(path.display(), format!("cannot read the file: {error}")),
    })
}

fn parse(origin: Origin<'_>, text: &str, published: Option<&Published>) -> Result<File> {
    File::read(&Document::parse(origin, text)?, published)
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_with(path, None)
    }

    pub fn load_with(path: &Path, published: Option<&Published>) -> Result<Self> {
        parse(Origin::File(&path.to_string_lossy()), &read_file(path)?, published)?.resolve()
    }

    /// Reads the text of a file. `file_name` is for errors, and says where relative paths start.
    pub fn parse(text: &str, file_name: &str) -> Result<Self> {
        parse(Origin::File(file_name), text, None)?.resolve()
    }

    /// Reads the flags as the file that they stand for, so that both get the same checks.
    pub fn from_flags(Flags { nodes, listen, topology, rate, admin }: &Flags) -> Result<Self> {
        let mut text = String::new();
        let values =
            [nodes.as_slice(), listen.as_slice(), topology.as_slice(), rate.as_slice(), admin.as_slice()];
        for ((key, _), values) in FLAGS.into_iter().zip(values) {
            let value: toml::Value = match values {
                [] => continue,
                [one] => one.as_str().into(),
                many => many.to_vec().into(),
            };
            text += &format!("{key} = {value}\n");
        }
        parse(Origin::Flags, &text, None)?.resolve()
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.printed)
    }
}
