//! The settings of `quota-server`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use super::{
    ConfigError, Log, Traces, addresses,
    document::{Source, Table},
    fleet::{self, Fleet, QUOTA_SERVER_PORT, Remote},
    keys, policy, read_file, read_log, read_traces, secrets,
};
use crate::{policy::Policy, tls};

pub const ADMIN_PORT: u16 = 9182;

const KEYS: &[&str] =
    &["quota_server", "fleet", "admin", "tls", "log", "traces", "defaults", "tenants", "rules"];

#[derive(Clone, Debug, PartialEq)]
pub struct ServerConfig {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub admin_tls: Option<tls::Server>,
    /// Its store, and the name of the fleet whose quotas `policy` gives.
    pub fleet: Option<Fleet>,
    pub policy: Policy,
    pub tls: Option<tls::Server>,
    pub log: Log,
    pub traces: Option<Traces>,
}

impl ServerConfig {
    /// With no file, the defaults.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let Some(path) = path else { return Source::Flags.read(Self::read) };
        Source::File { name: &path.display().to_string(), text: &read_file(path)? }.read(Self::read)
    }

    pub fn store(&self) -> Option<&Remote> {
        self.fleet.as_ref()?.store.as_ref()
    }

    fn read(top: &Table<'_>) -> Result<Self, ConfigError> {
        top.allow_only(KEYS, "this has no effect in a quota server's file")?;
        let listen = |section, port| {
            let address = top.section(section)?.text("listen", |text| addresses::listener(text, port))?;
            Ok(address.unwrap_or((Ipv4Addr::LOCALHOST, port).into()))
        };
        let (fleet, tls) = (fleet::read_fleet(top)?, secrets::read_server(top)?);
        if fleet.as_ref().and_then(|fleet| fleet.store.as_ref()).is_some_and(|store| store.is_grpc()) {
            return Err(top.section(&keys::FLEET)?.error(
                "store",
                "a quota server's own store is Redis or Valkey; or remove this, for memory",
            ));
        }
        if tls.as_ref().is_some_and(|tls| tls.optional) {
            return Err(top
                .section(&keys::TLS)?
                .error("optional", "a quota server cannot take plain text too; remove this"));
        }
        Ok(Self {
            listen: listen(&keys::QUOTA_SERVER, QUOTA_SERVER_PORT)?,
            admin_listen: listen(&keys::ADMIN, ADMIN_PORT)?,
            admin_tls: secrets::read_admin(top)?,
            policy: policy::read(top, top, fleet.as_ref().map(|fleet| fleet.terms))?,
            fleet,
            tls,
            log: read_log(&top.section(&keys::LOG)?)?,
            traces: read_traces(&top.section(&keys::TRACES)?)?,
        })
    }
}
