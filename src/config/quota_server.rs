//! The settings of `quota-server`.

use std::{net::SocketAddr, path::Path};

use super::{
    Log, Result, Traces,
    document::{Document, Origin},
    file::File,
    fleet::{Fleet, QUOTA_SERVER_PORT, Remote},
    read_file,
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
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::read(&Document::parse(Origin::Flags, "")?) };
        Self::read(&Document::parse(Origin::File(&path.to_string_lossy()), &read_file(path)?)?)
    }

    pub fn store(&self) -> Option<&Remote> {
        self.fleet.as_ref()?.store.as_ref()
    }

    fn read(document: &Document<'_>) -> Result<Self> {
        document.allow_only(KEYS, "this has no effect in a quota server's file")?;
        let mut file = File::read(document, None)?;
        let terms = file.fleet.terms();
        let config = Self {
            listen: file.quota_server.listen.listener(QUOTA_SERVER_PORT)?,
            admin_listen: file.admin.listen.listener(ADMIN_PORT)?,
            admin_tls: file.admin.resolve_tls()?,
            fleet: file.fleet.resolve()?,
            policy: file.resolve_policy(terms)?,
            tls: file.tls.resolve()?,
            log: file.log.resolve(),
            traces: file.traces.if_written(|traces| traces.resolve())?,
        };
        if config.store().is_some_and(Remote::is_grpc) {
            file.fleet
                .store
                .refuse("a quota server's own store is Redis or Valkey; or remove this, for memory")?;
        }
        if config.tls.as_ref().is_some_and(|tls| tls.optional) {
            file.tls.optional.refuse("a quota server cannot take plain text too; remove this")?;
        }
        Ok(config)
    }
}
