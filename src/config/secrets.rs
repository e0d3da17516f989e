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
use crate::tls::{self, Acceptor, Authorities, Connector, KeyFiles, Password, Store};

/// Long enough not to be guessed over a network.
const MIN_TOKEN: usize = 16;

#[derive(Debug, Default)]
pub struct Secrets {
    pub acceptor: Option<Acceptor>,
    pub connector: Option<Connector>,
    pub token: Option<Secret>,
    pub admin_acceptor: Option<Acceptor>,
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
            admin_acceptor: self
                .admin_tls
                .as_ref()
                .map(Acceptor::load)
                .transpose()
                .map_err(at("[admin.tls]"))?,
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
        let server = self.tls.iter().chain(&self.admin_tls).flat_map(tls::Server::files);
        let client = self.node_tls.iter().flat_map(tls::Client::files);
        server.chain(client).chain(&self.token_file).collect()
    }
}

/// The two keys that can say where a password is: in a file, or in a variable.
type PasswordKeys = [&'static str; 2];

const KEY_PASSWORD: PasswordKeys = ["key_password_file", "key_password_env"];
const KEYSTORE_PASSWORD: PasswordKeys = ["keystore_password_file", "keystore_password_env"];
const TRUSTSTORE_PASSWORD: PasswordKeys = ["truststore_password_file", "truststore_password_env"];

/// Refuses whichever of `keys` is written.
fn refuse_any(table: &Table<'_>, keys: &[&'static str], problem: &str) -> Result<(), ConfigError> {
    keys.iter().find(|key| table.get(key).is_some()).map_or(Ok(()), |key| Err(table.error(key, problem)))
}

fn read_password(table: &Table<'_>, [file, variable]: PasswordKeys) -> Result<Option<Password>, ConfigError> {
    if let Some(path) = table.read(file, Entry::path)? {
        refuse_any(table, &[variable], &format!("{file} gives the password too; remove one of them"))?;
        return Ok(Some(Password::File(path)));
    }
    table.text(variable, |name| {
        let name = name.trim();
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name
            .then(|| Password::Variable(name.into()))
            .ok_or("write the name of an environment variable, with no \"$\", and not the password".into())
    })
}

fn read_store(
    table: &Table<'_>,
    key: &'static str,
    password: PasswordKeys,
) -> Result<Option<Store>, ConfigError> {
    let Some(path) = table.read(key, Entry::path)? else {
        return refuse_any(table, &password, &format!("this needs its file; add {key}")).map(|()| None);
    };
    Ok(Some(Store { path, password: read_password(table, password)? }))
}

fn read_keys(table: &Table<'_>) -> Result<Option<KeyFiles>, ConfigError> {
    let key_password = read_password(table, KEY_PASSWORD)?;
    if let Some(store) = read_store(table, "keystore", KEYSTORE_PASSWORD)? {
        refuse_any(
            table,
            &["cert_file", "key_file"],
            "keystore takes the place of this; remove one of them",
        )?;
        let alias = table.text("keystore_alias", |alias| Ok(alias.trim().to_owned()))?;
        return Ok(Some(KeyFiles::Keystore { store, alias, key_password }));
    }
    refuse_any(table, &["keystore_alias"], "this needs its file; add keystore")?;
    match (table.read("cert_file", Entry::path)?, table.read("key_file", Entry::path)?) {
        (Some(cert_file), Some(key_file)) => Ok(Some(KeyFiles::Pem { cert_file, key_file, key_password })),
        (Some(_), None) => Err(table.error("key_file", "the certificate needs its key; add key_file")),
        (None, Some(_)) => Err(table.error("cert_file", "the key needs its certificate; add cert_file")),
        (None, None) => refuse_any(table, &KEY_PASSWORD, "this needs its key; add key_file").map(|()| None),
    }
}

fn read_authorities(
    table: &Table<'_>,
    pem: &'static str,
    truststore: &'static str,
) -> Result<Option<Authorities>, ConfigError> {
    let Some(store) = read_store(table, truststore, TRUSTSTORE_PASSWORD)? else {
        return Ok(table.read(pem, Entry::path)?.map(Authorities::Pem));
    };
    refuse_any(table, &[pem], &format!("{truststore} takes the place of this; remove one of them"))?;
    Ok(Some(Authorities::Truststore(store)))
}

pub(super) fn read_server(top: &Table<'_>) -> Result<Option<tls::Server>, ConfigError> {
    let table = top.section(&keys::TLS)?;
    if !table.is_written() {
        return Ok(None);
    }
    let missing = || {
        table.error(
            "cert_file",
            "TLS needs a certificate; add cert_file and key_file or keystore, or remove [tls]",
        )
    };
    Ok(Some(tls::Server {
        keys: read_keys(&table)?.ok_or_else(missing)?,
        client_authorities: read_authorities(&table, "client_ca_file", "client_truststore")?,
        optional: table.read("optional", Entry::boolean)?.unwrap_or(false),
    }))
}

/// It asks for no client certificate: the token says who may do what, and probes have neither.
pub(super) fn read_admin(top: &Table<'_>) -> Result<Option<tls::Server>, ConfigError> {
    let table = top.section(&keys::ADMIN)?.section(&keys::ADMIN_TLS)?;
    refuse_any(&table, &TRUSTSTORE_PASSWORD, "the admin address has no truststore; remove this")?;
    match read_keys(&table)? {
        None if table.is_written() => Err(table.error(
            "cert_file",
            "TLS needs a certificate; add cert_file and key_file or keystore, or remove [admin.tls]",
        )),
        keys => Ok(keys.map(|keys| tls::Server { keys, client_authorities: None, optional: false })),
    }
}

pub(super) fn read_client(table: &Table<'_>) -> Result<Option<tls::Client>, ConfigError> {
    let name = |text: &str| {
        ServerName::try_from(text.trim().to_owned())
            .map_err(|_| format!("{text:?} is not a host name or IP address"))
    };
    let client = tls::Client {
        authorities: read_authorities(table, "ca_file", "truststore")?,
        keys: read_keys(table)?,
        server_name: table.text("server_name", name)?,
        verify: table.text("verify", words::parse)?.unwrap_or_default(),
    };
    if client.verify == tls::Verify::Ca && client.authorities.is_none() {
        return Err(table.error(
            "verify",
            "any certificate from any public authority would pass; add ca_file or truststore",
        ));
    }
    Ok(table.is_written().then_some(client))
}
