//! The tables about the process itself: `[admin]`, `[log]`, `[traces]`, `[shutdown]`, `[timeouts]`, `[quota_server]`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
};

use tracing::Level;

use super::prelude::*;
use super::tls::Identity;
use crate::{
    config::{self, LogFormat, addresses},
    policy::Rate,
    session::timeouts,
    tls,
    topology::settings::Mode,
};

form!(Collector => String, |text| addresses::url(text, &["http", "https"], 4317));

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct Admin {
    /// Where metrics, health checks and the routes of `status`, `top` and `limit` are served.
    #[schemars(transform = needs_restart)]
    pub listen: Key<String>,
    /// Holds the token for `limit` and for keys: 16 or more characters.
    pub token_file: Key<PathBuf>,
    /// Serves the routes over HTTPS alone.
    tls: Table<Identity>,
}

impl Admin {
    /// It asks for no client certificate: the token says who may do what, and probes have neither.
    pub(crate) fn resolve_tls(&self) -> Result<Option<tls::Server>> {
        self.tls.server(&self.tls)
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct QuotaServer {
    /// Where gRPC is served.
    pub listen: Key<String>,
}

impl Key<String> {
    /// Reads an address whose usual port depends on the kind of process.
    pub(crate) fn listener(&mut self, usual_port: u16) -> Result<SocketAddr> {
        let address = match self.get() {
            Some(text) => addresses::listener(&text, usual_port).map_err(|problem| self.error(problem))?,
            None => (Ipv4Addr::LOCALHOST, usual_port).into(),
        };
        self.set(Some(address.to_string()));
        Ok(address)
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct Log {
    /// The least severe lines that are written.
    level: Key<Level>,
    /// "auto" is text on a terminal, and JSON elsewhere.
    #[schemars(transform = needs_restart)]
    format: Key<LogFormat>,
    /// At most this rate of single decisions is logged, such as "10/s".
    decisions: Key<OrNone<Rate>>,
}

impl Log {
    pub(crate) fn resolve(&mut self) -> config::Log {
        config::Log {
            level: self.level.or(Level::INFO),
            format: self.format.or(LogFormat::Auto),
            decisions: self.decisions.or(None),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct Traces {
    /// A collector that takes OTLP over gRPC, such as "http://127.0.0.1:4317". Required.
    endpoint: Key<Collector>,
    /// How many of the requests that come in no trace are traced.
    sample: Key<FinePercent>,
}

impl Traces {
    pub(crate) fn resolve(&mut self) -> Result<config::Traces> {
        let problem = "traces need a collector; add one such as endpoint = \"http://127.0.0.1:4317\"";
        Ok(config::Traces { endpoint: self.endpoint.require(problem)?, sample: self.sample.or(0.1) })
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Shutdown {
    /// How long the proxy goes on serving after SIGTERM.
    grace: Key<DurationOrZero>,
    /// How long it then has to close its connections.
    drain: Key<DurationOrZero>,
}

impl Shutdown {
    /// Together the defaults stay under the 30 s that Kubernetes allows.
    pub(super) fn resolve(&mut self) -> config::Shutdown {
        config::Shutdown {
            grace: self.grace.or(Duration::from_secs(5)),
            drain: self.drain.or(Duration::from_secs(20)),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Timeouts {
    /// To open a connection to one node.
    connect: Key<Duration>,
    /// From accepting a client to the end of its login.
    handshake: Key<Duration>,
    /// For a message that has begun to arrive whole, and for a client to read any of its waiting answers.
    message: Key<Duration>,
    /// For a node to answer. Keep it above Cassandra's longest timeout.
    answer: Key<Duration>,
}

impl Timeouts {
    pub(super) fn resolve(&mut self) -> timeouts::Timeouts {
        let default = timeouts::Timeouts::default();
        timeouts::Timeouts {
            connect: self.connect.or(default.connect),
            handshake: self.handshake.or(default.handshake),
            message: self.message.or(default.message),
            answer: self.answer.or(default.answer),
        }
    }
}

/// `cores` follows a container's CPU limit. One thread keeps up with several of a node's cores, and with any one
/// application. More than eight would wait for the admission lock.
pub(super) fn default_threads(mode: Mode, cores: NonZeroUsize) -> NonZeroUsize {
    let threads = match mode {
        Mode::Sidecar => 1,
        Mode::Colocated => cores.get() / 8,
        Mode::Gateway => cores.get(),
    };
    NonZeroUsize::new(threads.min(8)).unwrap_or(NonZeroUsize::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_follow_the_topology_and_the_cores() {
        let of = |mode| [1, 4, 16, 128].map(|cores| default_threads(mode, cores.try_into().unwrap()).get());
        assert_eq!(
            [Mode::Sidecar, Mode::Colocated, Mode::Gateway].map(of),
            [[1; 4], [1, 1, 2, 8], [1, 4, 8, 8]]
        );
    }
}
