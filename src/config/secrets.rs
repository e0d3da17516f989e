//! The settings that name files of keys and tokens, and what is built from those files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustls::pki_types::ServerName;

use super::{
    Config, ConfigError,
    document::{Entry, Table},
    fleet::Remote,
    keys, words,
};
use crate::tls::{self, Acceptor, Connector, KeyFiles};

/// Long enough not to be guessed over a network.
const MIN_TOKEN: usize = 16;

#[derive(Debug, Default)]
pub struct Secrets {
    pub acceptor: Option<Acceptor>,
    pub connector: Option<Connector>,
    pub token: Option<Secret>,
}

/// A token or a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(secret)")
    }
}

impl Secret {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text =
            fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self(text.trim_start_matches('\u{feff}').trim().into()))
    }

    pub fn read_token(path: &Path) -> Result<Self, String> {
        let token = Self::read(path)?;
        if token.0.len() < MIN_TOKEN || !token.0.bytes().all(|byte| byte.is_ascii_graphic()) {
            let path = path.display();
            return Err(format!(
                "{path} must hold {MIN_TOKEN} or more ASCII characters with no space; `openssl rand -hex 16` makes such a token"
            ));
        }
        Ok(token)
    }
}

impl Remote {
    pub fn check_files(&self) -> Result<(), String> {
        self.password_file.as_deref().map(Secret::read).transpose()?;
        self.tls.as_ref().map(Connector::load).transpose().map(drop)
    }
}

impl Config {
    pub fn load_secrets(&self) -> Result<Secrets, ConfigError> {
        let at = |place| move |problem| ConfigError::new(place, problem);
        // These are read again for each connection.
        let store = self.fleet.as_ref().and_then(|fleet| fleet.store.as_ref());
        store.map_or(Ok(()), Remote::check_files).map_err(at("[fleet]"))?;
        self.etcd.as_ref().map_or(Ok(()), |etcd| etcd.remote.check_files()).map_err(at("[etcd]"))?;
        Ok(Secrets {
            acceptor: self.tls.as_ref().map(Acceptor::load).transpose().map_err(at("[tls]"))?,
            connector: self
                .node_tls
                .as_ref()
                .map(Connector::load)
                .transpose()
                .map_err(at("[cassandra.tls]"))?,
            token: self
                .token_file
                .as_deref()
                .map(Secret::read_token)
                .transpose()
                .map_err(at("admin.token_file"))?,
        })
    }

    /// The files that [`Self::load_secrets`] reads.
    pub fn secret_files(&self) -> Vec<&PathBuf> {
        let (server, client) = (self.tls.as_ref(), self.node_tls.as_ref());
        let pairs = server.map(|tls| &tls.keys).into_iter().chain(client.and_then(|tls| tls.keys.as_ref()));
        let roots =
            [server.map(|tls| &tls.client_ca_file), client.map(|tls| &tls.ca_file), Some(&self.token_file)];
        pairs
            .flat_map(|keys| [&keys.cert_file, &keys.key_file])
            .chain(roots.into_iter().flatten().flatten())
            .collect()
    }
}

fn read_keys(table: &Table<'_>) -> Result<Option<KeyFiles>, ConfigError> {
    match (table.read("cert_file", Entry::path)?, table.read("key_file", Entry::path)?) {
        (Some(cert_file), Some(key_file)) => Ok(Some(KeyFiles { cert_file, key_file })),
        (Some(_), None) => Err(table.error("key_file", "the certificate needs its key; add key_file")),
        (None, Some(_)) => Err(table.error("cert_file", "the key needs its certificate; add cert_file")),
        (None, None) => Ok(None),
    }
}

pub(super) fn read_server(top: &Table<'_>) -> Result<Option<tls::Server>, ConfigError> {
    let table = top.section(&keys::TLS)?;
    if !table.is_written() {
        return Ok(None);
    }
    let missing =
        || table.error("cert_file", "TLS needs a certificate; add cert_file and key_file, or remove [tls]");
    Ok(Some(tls::Server {
        keys: read_keys(&table)?.ok_or_else(missing)?,
        client_ca_file: table.read("client_ca_file", Entry::path)?,
        optional: table.read("optional", Entry::boolean)?.unwrap_or(false),
    }))
}

pub(super) fn read_client(table: &Table<'_>) -> Result<Option<tls::Client>, ConfigError> {
    let name = |text: &str| {
        ServerName::try_from(text.trim().to_owned())
            .map_err(|_| format!("{text:?} is not a host name or IP address"))
    };
    let client = tls::Client {
        ca_file: table.read("ca_file", Entry::path)?,
        keys: read_keys(table)?,
        server_name: table.text("server_name", name)?,
        verify: table.text("verify", words::parse)?.unwrap_or_default(),
    };
    if client.verify == tls::Verify::Ca && client.ca_file.is_none() {
        return Err(
            table.error("verify", "any certificate from any public authority would pass; add ca_file")
        );
    }
    Ok(table.is_written().then_some(client))
}
