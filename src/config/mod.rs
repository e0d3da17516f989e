//! The configuration: reading it from a file or from flags, checking it, and printing what is in force.
//!
//! A [`Config`] has every default filled in and holds no setting that contradicts another.

mod addresses;
mod document;
mod error;
pub mod fleet;
mod keys;
pub mod orders;
mod policy;
mod presets;
mod print;
mod protection;
pub mod quota_server;
mod reload;
mod rules;
mod secrets;
mod tenants;
#[cfg(test)]
mod tests;
mod topology;
mod units;
mod variables;
mod words;

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

pub use self::{
    addresses::{listener, server},
    error::ConfigError,
    reload::Reload,
    secrets::{Secret, Secrets},
};
use self::{
    document::{Entry, Source, Table},
    fleet::{Etcd, Fleet},
};
use crate::{
    policy::{Policy, Rate},
    session::timeouts::Timeouts,
    tls,
    topology::settings::Settings,
};

pub const DEFAULT_ADMIN_LISTEN: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 9180);

/// More than any machine can use, so a larger number is a slip.
const MAX_THREADS: u64 = 1024;

/// The settings that are read only at the start.
const NEED_RESTART: &[&str] = &[
    "listen",
    "advertise_address",
    "advertise_port",
    "proxy_protocol_from",
    "threads",
    "cassandra.nodes",
    "cassandra.topology",
    "cassandra.discover",
    "cassandra.local_datacenter",
    "cassandra.local_range",
    "cassandra.redirect",
    "cassandra.transparent",
    "admin.listen",
    "log.format",
    "global.max_memory",
    "traces",
    "state_dir",
    "fleet",
    "etcd",
];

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

/// The flags of `run` that stand in for a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub nodes: Vec<String>,
    pub listen: Option<String>,
    pub topology: Option<String>,
    /// The global rate.
    pub rate: Option<String>,
    pub admin: Option<String>,
}

/// The text of a policy that takes the place of a file's tenants and rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// What errors call it.
    pub name: String,
    pub text: String,
}

pub fn read_file(path: &Path) -> Result<String, ConfigError> {
    fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            ConfigError::new(path.display().to_string(), "the file is not UTF-8 text; save it as UTF-8")
        }
        _ => ConfigError::new(path.display().to_string(), format!("cannot read the file: {error}")),
    })
}

/// Hands `read` the file's top table, and the one that has the keys which can be published.
fn read_tables<T>(
    path: &Path,
    published: Option<&Published>,
    read: impl FnOnce(&Table<'_>, &Table<'_>) -> Result<T, ConfigError>,
) -> Result<T, ConfigError> {
    let source = Source::File { name: &path.display().to_string(), text: &read_file(path)? };
    let Some(Published { name, text }) = published else {
        return source.read(|top| read(top, top));
    };
    source.read(|top| {
        Source::Published { name, text }.read(|clients| {
            clients.allow_only(keys::PUBLISHED, "a published policy cannot set this")?;
            if keys::PUBLISHED.iter().all(|key| clients.get(key).is_none()) {
                return Err(ConfigError::new(
                    name,
                    "the policy is empty; to lift every limit, write [defaults] alone",
                ));
            }
            read(top, clients)
        })
    })
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::load_with(path, None)
    }

    pub fn load_with(path: &Path, published: Option<&Published>) -> Result<Self, ConfigError> {
        read_tables(path, published, Self::read)
    }

    /// Reads the text of a file. `file_name` is for errors, and says where relative paths start.
    pub fn parse(text: &str, file_name: &str) -> Result<Self, ConfigError> {
        Source::File { name: file_name, text }.read(|top| Self::read(top, top))
    }

    /// Reads the flags as the file that they stand for, so that both get the same checks.
    pub fn from_flags(flags: &Flags) -> Result<Self, ConfigError> {
        Table::top(Source::Flags, &document::of_flags(flags)).and_then(|top| Self::read(&top, &top))
    }

    /// The settings that differ in `other` and that a reload does not change.
    pub fn needs_restart_for(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] =
            [self, other].map(|config| config.to_string().parse().map(toml::Value::Table).ok());
        let find = |top: &Option<toml::Value>, path: &str| {
            path.split('.').try_fold(top.as_ref()?, |at, key| at.get(key)).cloned()
        };
        NEED_RESTART
            .iter()
            .filter(|path| find(&ours, path) != find(&theirs, path))
            .map(|path| (*path).into())
            .collect()
    }

    fn read(top: &Table<'_>, clients: &Table<'_>) -> Result<Self, ConfigError> {
        if top.get("quota_server").is_some() {
            return Err(top.error(
                "quota_server",
                "this is a quota server's file; give it to `cql-throttle quota-server [--check]`",
            ));
        }
        let fleet = fleet::read_fleet(top)?;
        if fleet.as_ref().is_some_and(|fleet| fleet.store.is_none()) {
            let problem = "a fleet needs a store; add one such as store = \"redis://127.0.0.1:6379\"";
            return Err(top.section(&keys::FLEET)?.error("store", problem));
        }
        if let Some(key) =
            ["fleet", "etcd"].into_iter().find(|key| !cfg!(feature = "fleet") && top.get(key).is_some())
        {
            return Err(top.error(key, "this binary was built without the `fleet` feature"));
        }
        let topology = topology::read(top)?;
        Ok(Self {
            threads: top.read("threads", |entry| entry.up_to(MAX_THREADS))?.unwrap_or(NonZeroUsize::MIN),
            admin_listen: read_admin_listen(top, topology.listen)?,
            token_file: top.section(&keys::ADMIN)?.read("token_file", Entry::path)?,
            admin_tls: secrets::read_admin(top)?,
            log: read_log(&top.section(&keys::LOG)?)?,
            traces: read_traces(&top.section(&keys::TRACES)?)?,
            shutdown: read_shutdown(&top.section(&keys::SHUTDOWN)?)?,
            tls: secrets::read_server(top)?,
            node_tls: secrets::read_client(&top.section(&keys::CASSANDRA)?.section(&keys::CASSANDRA_TLS)?)?,
            timeouts: read_timeouts(&top.section(&keys::TIMEOUTS)?)?,
            policy: policy::read(top, clients, fleet.as_ref().map(|fleet| fleet.terms))?,
            state_dir: top.read("state_dir", Entry::path)?,
            etcd: fleet::read_etcd(top)?,
            fleet,
            topology,
        })
    }
}

fn read_admin_listen(top: &Table<'_>, listen: SocketAddr) -> Result<SocketAddr, ConfigError> {
    let admin = top.section(&keys::ADMIN)?;
    let address = admin.text("listen", |text| addresses::listener(text, DEFAULT_ADMIN_LISTEN.1))?;
    let address = address.unwrap_or(DEFAULT_ADMIN_LISTEN.into());
    if addresses::accepts(listen, address) || addresses::accepts(address, listen) {
        let problem = format!("{address} is taken, since drivers connect to {listen}; choose another port");
        return Err(admin.error("listen", problem));
    }
    Ok(address)
}

fn read_log(log: &Table<'_>) -> Result<Log, ConfigError> {
    Ok(Log {
        level: log.text("level", words::parse)?.unwrap_or(tracing::Level::INFO),
        format: log.text("format", words::parse)?.unwrap_or(LogFormat::Auto),
        decisions: log.text("decisions", units::or_none(units::rate))?.flatten(),
    })
}

fn read_traces(traces: &Table<'_>) -> Result<Option<Traces>, ConfigError> {
    let sample = traces.text("sample", units::fine_percent)?.unwrap_or(0.1);
    match traces.text("endpoint", |text| addresses::url(text, &["http", "https"], 4317))? {
        None if traces.is_written() => Err(traces.error(
            "endpoint",
            "traces need a collector; add one such as endpoint = \"http://127.0.0.1:4317\"",
        )),
        endpoint => Ok(endpoint.map(|endpoint| Traces { endpoint, sample })),
    }
}

/// Together they stay under the 30 s that Kubernetes allows by default.
fn read_shutdown(shutdown: &Table<'_>) -> Result<Shutdown, ConfigError> {
    Ok(Shutdown {
        grace: shutdown.text("grace", units::duration_or_zero)?.unwrap_or(Duration::from_secs(5)),
        drain: shutdown.text("drain", units::duration_or_zero)?.unwrap_or(Duration::from_secs(20)),
    })
}

fn read_timeouts(timeouts: &Table<'_>) -> Result<Timeouts, ConfigError> {
    let default = Timeouts::default();
    Ok(Timeouts {
        connect: timeouts.text("connect", units::duration)?.unwrap_or(default.connect),
        handshake: timeouts.text("handshake", units::duration)?.unwrap_or(default.handshake),
        message: timeouts.text("message", units::duration)?.unwrap_or(default.message),
        answer: timeouts.text("answer", units::duration)?.unwrap_or(default.answer),
    })
}
