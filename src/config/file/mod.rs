//! The keys of the file, each declared once.
//!
//! A field's name is its key, its type says how the value is written, and its comment is what an editor shows. The
//! `resolve` methods build the settings in force, and fill each default into its key on the way, so that the same
//! fields print them.

mod fleet;
mod limits;
mod process;
mod protection;
pub(super) mod rules;
pub(super) mod tenants;
mod tls;
mod topology;

/// What declarations are made of.
mod prelude {
    pub(super) use std::{path::PathBuf, time::Duration};

    pub(super) use schemars::{JsonSchema, Schema, SchemaGenerator};
    pub(super) use serde::{Deserialize, Serialize};

    pub(super) use crate::config::{
        Result,
        forms::*,
        key::{Key, Table},
        schema::{keep_keys, needs_restart},
    };
}

use std::{num::NonZeroUsize, thread};

use ipnet::IpNet;
use serde::de::value::MapDeserializer;

use self::prelude::*;
use super::{
    ADMIN_PORT, Config, ConfigError, Published, addresses,
    document::{Document, Origin},
    print,
    schema::{self, TOP},
};
use crate::policy::{self, Enforcement, IdentifyBy, Policy, QuotaTerms};

/// What a published policy may hold. It takes the place of these keys in each proxy's file.
const PUBLISHED: &[&str] = &["mode", "identify_by", "observe", "canary", "defaults", "tenants", "rules"];

/// The settings of cql-throttle. Only `cassandra.nodes` is required.
#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(title = "proxy.toml", transform = schema::table)]
pub(super) struct File {
    /// Where drivers connect: an IP address or "localhost", and a port.
    #[schemars(transform = needs_restart)]
    listen: Key<topology::Listen>,
    /// Gateway only. The IP address that drivers are told, by default the one that each dialled.
    #[schemars(transform = needs_restart)]
    advertise_address: Key<topology::Advertised>,
    /// The port that drivers are told, by default that of `listen`.
    #[schemars(transform = needs_restart)]
    advertise_port: Key<topology::Port>,
    /// The addresses or networks of load balancers that send the PROXY protocol.
    #[schemars(transform = needs_restart)]
    proxy_protocol_from: Key<Vec<IpNet>>,
    /// Threads that serve connections, by default what the topology and the CPU limit make right.
    #[schemars(transform = needs_restart)]
    threads: Key<UpTo<NonZeroUsize, 1024>>,
    /// "observe" only reports what limits would do.
    mode: Key<Enforcement>,
    /// What names a tenant: the first of these that is known.
    identify_by: Key<Vec<IdentifyBy>>,
    /// Holds temporary limits, rollbacks, the history, and a fleet's spool and cached policy.
    #[schemars(transform = needs_restart)]
    state_dir: Key<PathBuf>,
    /// The nodes, and where the proxy runs.
    cassandra: Table<topology::Cassandra>,
    /// Turns on TLS towards clients.
    pub tls: Table<tls::ServerTls>,
    /// The HTTP interface.
    pub admin: Table<process::Admin>,
    /// What is written to standard error.
    pub log: Table<process::Log>,
    /// Turns on OpenTelemetry traces.
    #[schemars(transform = needs_restart)]
    pub traces: Table<process::Traces>,
    /// What follows SIGTERM.
    shutdown: Table<process::Shutdown>,
    /// How long a connection may wait for each thing.
    timeouts: Table<process::Timeouts>,
    /// The store through which proxies share quotas.
    #[schemars(transform = needs_restart)]
    pub fleet: Table<fleet::Fleet>,
    /// Where a published policy comes from.
    #[schemars(transform = needs_restart)]
    etcd: Table<fleet::Etcd>,
    /// Only in a quota server's file.
    pub quota_server: Table<process::QuotaServer>,
    /// What clients are told of limits that are only observed.
    observe: Table<Observe>,
    /// Gives a changed policy to some connections first.
    canary: Table<Canary>,
    /// Each node's window: the number of requests that it works on at once.
    adaptive: Table<protection::Adaptive>,
    /// Each node's circuit breaker.
    breaker: Table<protection::Breaker>,
    /// The load, as a percentage of the fullest global budget, above which requests are refused at once.
    shedding: Table<protection::Shedding>,
    /// Bounds for each priority.
    priorities: Table<protection::PerPriority<Table<protection::Class>>>,
    /// Limits on all tenants together.
    pub global: Table<limits::Global>,
    /// The settings of each tenant, unless its entry says otherwise.
    defaults: Table<tenants::Settings>,
    /// A connection belongs to the first entry that fits it.
    tenants: Vec<Table<tenants::Tenant>>,
    /// Every rule that matches a statement applies to it, beside its tenant's limits.
    rules: Vec<Table<rules::Rule>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Observe {
    /// How often a connection gets a CQL warning about a limit that is only observed.
    warn_every: Key<OrNone<Duration>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Canary {
    /// The percentage of connections that get a changed policy first.
    connections: Key<OrNone<Percent>>,
    /// When it goes to the rest.
    duration: Key<Duration>,
    /// How far its share of refused requests may exceed that of the other connections.
    max_refused: Key<FinePercent>,
}

impl Table<Canary> {
    fn resolve(&mut self) -> Result<policy::Canary> {
        if self.is_written() {
            self.connections.require("a canary needs its share; add one such as connections = \"10%\"")?;
        }
        let default = policy::Canary::default();
        Ok(policy::Canary {
            connections: self.connections.or(default.connections),
            duration: self.duration.or(default.duration),
            max_refused: self.max_refused.or(default.max_refused),
        })
    }
}

impl File {
    pub(super) fn read(own: &Document<'_>, published: Option<&Published>) -> Result<Self> {
        let Some(Published { name, text }) = published else { return Self::deserialize(own.top()) };
        let policy = Document::parse(Origin::Published(name), text)?;
        policy.allow_only(PUBLISHED, "a published policy cannot set this")?;
        if policy.keys().next().is_none() {
            return Err(ConfigError::new(
                name,
                "the policy is empty; to lift every limit, write [defaults] alone",
            ));
        }
        let source = |key| if PUBLISHED.contains(&key) { policy.top() } else { own.top() };
        Self::deserialize(MapDeserializer::new(TOP.children().map(|(key, _)| (key, source(key).child(key)))))
    }

    pub(super) fn resolve(mut self) -> Result<Config> {
        let terms = self.fleet.terms();
        self.resolve_in_fleet(terms)
    }

    /// `terms` are those of the fleet that the process is in, which after a reload may not be the file's.
    pub(super) fn resolve_in_fleet(mut self, terms: Option<QuotaTerms>) -> Result<Config> {
        self.quota_server
            .refuse("this is a quota server's file; give it to `cql-throttle quota-server [--check]`")?;
        if self.fleet.is_written() {
            self.fleet
                .store
                .require("a fleet needs a store; add one such as store = \"redis://127.0.0.1:6379\"")?;
        }
        if !cfg!(feature = "fleet") {
            let problem = "this binary was built without the `fleet` feature";
            self.fleet.refuse(problem)?;
            self.etcd.refuse(problem)?;
        }
        let topology = topology::resolve(&mut self)?;
        let listen = topology.listen;
        let admin_listen = self.admin.listen.listener(ADMIN_PORT)?;
        if addresses::accepts(listen, admin_listen) || addresses::accepts(admin_listen, listen) {
            let problem =
                format!("{admin_listen} is taken, since drivers connect to {listen}; choose another port");
            return Err(self.admin.listen.error(problem));
        }
        let cores = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let threads = self.threads.or(process::default_threads(topology.mode, cores));
        Ok(Config {
            topology,
            admin_listen,
            threads,
            token_file: self.admin.token_file.get(),
            admin_tls: self.admin.resolve_tls()?,
            log: self.log.resolve(),
            traces: self.traces.if_written(|traces| traces.resolve())?,
            shutdown: self.shutdown.resolve(),
            tls: self.tls.resolve()?,
            node_tls: self.cassandra.tls.if_written(|tls| tls.resolve())?,
            timeouts: self.timeouts.resolve(),
            state_dir: self.state_dir.get(),
            fleet: self.fleet.resolve()?,
            etcd: self.etcd.if_written(|etcd| etcd.resolve())?,
            policy: self.resolve_policy(terms)?,
            // Last, since the lines above fill in the defaults.
            printed: print::to_string(&self)?.into(),
        })
    }

    pub(super) fn resolve_policy(&mut self, fleet: Option<QuotaTerms>) -> Result<Policy> {
        let mode = self.mode.or(Enforcement::Enforce);
        let max_memory = self.global.max_memory.or(256 << 20);
        let (defaults, tenants) = tenants::resolve(&mut self.defaults, &mut self.tenants, mode, fleet)?;
        Ok(Policy {
            mode,
            warn_every: self.observe.warn_every.or(None),
            canary: self.canary.resolve()?,
            identify_by: self.identify_by.or(vec![IdentifyBy::User, IdentifyBy::Address]),
            in_fleet: fleet.is_some(),
            global: self.global.resolve_limits(fleet)?,
            max_memory,
            max_tenants: self.global.max_tenants.or(10_000),
            max_request_size: self.global.resolve_request_size(max_memory)?,
            // Enough to keep the four threads busy on which Cassandra checks passwords.
            max_logins_in_flight: self.global.max_logins_in_flight.or(Some(8)),
            adaptive: self.adaptive.resolve(),
            breaker: self.breaker.resolve(),
            shedding: self.shedding.resolve()?,
            max_queues: self.priorities.max_queues(),
            rules: rules::resolve(&mut self.rules, fleet)?,
            defaults,
            tenants,
        })
    }

    /// Takes out every `fleet_rate`, and gives whether there was any.
    pub(super) fn drop_quotas(&mut self) -> bool {
        let mut found = self.global.limits.drop_quota() | self.defaults.limits.drop_quota();
        self.tenants.iter_mut().for_each(|tenant| found |= tenant.settings.limits.drop_quota());
        self.rules.iter_mut().for_each(|rule| found |= rule.drop_quota());
        found
    }
}
