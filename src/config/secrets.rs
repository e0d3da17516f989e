//! What is built from the files of keys and tokens that the settings name.

use std::path::PathBuf;

use super::{Config, ConfigError, Result, fleet::Remote};
use crate::tls::{self, Acceptor, Connector, Secret};

#[derive(Debug, Default)]
pub struct Secrets {
    pub acceptor: Option<Acceptor>,
    pub connector: Option<Connector>,
    pub token: Option<Secret>,
    pub admin_acceptor: Option<Acceptor>,
}

impl Secrets {
    /// When each of the proxy's own certificates expires, in seconds since 1970, after the name of its table.
    pub fn expiries(&self) -> impl Iterator<Item = (&'static str, i64)> + use<> {
        let all = [
            ("tls", self.acceptor.as_ref().and_then(|tls| tls.expires)),
            ("admin.tls", self.admin_acceptor.as_ref().and_then(|tls| tls.expires)),
            ("cassandra.tls", self.connector.as_ref().and_then(|tls| tls.expires)),
        ];
        all.into_iter().filter_map(|(section, expires)| Some((section, expires?)))
    }
}

impl Remote {
    pub fn check_files(&self) -> Result<(), String> {
        self.password_file.as_deref().map(Secret::read).transpose()?;
        self.tls.as_ref().map(Connector::load).transpose().map(drop)
    }
}

impl Config {
    pub fn load_secrets(&self) -> Result<Secrets> {
        // These are read again for each connection.
        let store = self.fleet.as_ref().and_then(|fleet| fleet.store.as_ref());
        load("[fleet]", store, Remote::check_files)?;
        load("[etcd]", self.etcd.as_ref(), |etcd| etcd.remote.check_files())?;
        Ok(Secrets {
            acceptor: load("[tls]", self.tls.as_ref(), Acceptor::load)?,
            connector: load("[cassandra.tls]", self.node_tls.as_ref(), Connector::load)?,
            admin_acceptor: load("[admin.tls]", self.admin_tls.as_ref(), Acceptor::load)?,
            token: load("admin.token_file", self.token_file.as_deref(), Secret::read_token)?,
        })
    }

    /// The files that [`Self::load_secrets`] reads.
    pub fn secret_files(&self) -> Vec<&PathBuf> {
        let server = self.tls.iter().chain(&self.admin_tls).flat_map(tls::Server::files);
        let client = self.node_tls.iter().flat_map(tls::Client::files);
        server.chain(client).chain(&self.token_file).collect()
    }
}

fn load<S, T>(
    location: &str,
    setting: Option<S>,
    load: impl FnOnce(S) -> Result<T, String>,
) -> Result<Option<T>> {
    setting.map(load).transpose().map_err(|problem| ConfigError::new(location, problem))
}
