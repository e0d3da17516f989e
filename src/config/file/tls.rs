//! The tables about TLS.

use rustls::pki_types::ServerName;

use super::prelude::*;
use crate::tls::{self, Authorities, KeyFiles, Password, Store, Verify};

form!(Alias => String, |text| Ok(text.trim().into()));
form!(Variable => String, variable);
form!(Host => ServerName<'static>, server_name, |name| text(name.to_str()));

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Identity {
    /// The proxy's certificate and its chain, as PEM.
    cert_file: Key<PathBuf>,
    /// Its private key.
    key_file: Key<PathBuf>,
    /// A PKCS#12 or JKS file, in place of `cert_file` and `key_file`.
    keystore: Key<PathBuf>,
    /// Holds the keystore's password.
    keystore_password_file: Key<PathBuf>,
    /// The name of an environment variable that holds the keystore's password.
    keystore_password_env: Key<Variable>,
    /// Which of the keystore's keys to use.
    keystore_alias: Key<Alias>,
    /// Holds the password of an encrypted `key_file`, or of a JKS key that has its own.
    key_password_file: Key<PathBuf>,
    /// The name of an environment variable that holds the key's password.
    key_password_env: Key<Variable>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct TruststorePassword {
    /// Holds the truststore's password.
    truststore_password_file: Key<PathBuf>,
    /// The name of an environment variable that holds the truststore's password.
    truststore_password_env: Key<Variable>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct ServerTls {
    #[serde(flatten)]
    identity: Identity,
    /// Requires a client certificate from one of the authorities in this PEM file.
    client_ca_file: Key<PathBuf>,
    /// Requires a client certificate from one of the authorities in this PKCS#12 or JKS file.
    client_truststore: Key<PathBuf>,
    #[serde(flatten)]
    password: TruststorePassword,
    /// Takes plain text too.
    pub optional: Key<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct ClientTls {
    /// Who may have issued the servers' certificates, as PEM. By default, the system's authorities.
    ca_file: Key<PathBuf>,
    /// A PKCS#12 or JKS file, in place of `ca_file`.
    truststore: Key<PathBuf>,
    #[serde(flatten)]
    password: TruststorePassword,
    #[serde(flatten)]
    identity: Identity,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct NodeTls {
    #[serde(flatten)]
    client: ClientTls,
    /// The name that the nodes' certificates must have. By default, the host that is dialled.
    server_name: Key<Host>,
    /// "ca" checks the chain and no name.
    verify: Key<Verify>,
}

impl Identity {
    fn resolve(&self) -> Result<Option<KeyFiles>> {
        let key_password = password(&self.key_password_file, &self.key_password_env)?;
        if let Some(store) = store(&self.keystore, &self.keystore_password_file, &self.keystore_password_env)?
        {
            let problem = "keystore takes the place of this; remove one of them";
            self.cert_file.refuse(problem)?;
            self.key_file.refuse(problem)?;
            return Ok(Some(KeyFiles::Keystore { store, alias: self.keystore_alias.get(), key_password }));
        }
        self.keystore_alias.refuse("this needs its file; add keystore")?;
        if !self.cert_file.is_written() && !self.key_file.is_written() {
            let problem = "this needs its key; add key_file";
            self.key_password_file.refuse(problem)?;
            return self.key_password_env.refuse(problem).map(|()| None);
        }
        Ok(Some(KeyFiles::Pem {
            cert_file: self.cert_file.require("the key needs its certificate; add cert_file")?,
            key_file: self.key_file.require("the certificate needs its key; add key_file")?,
            key_password,
        }))
    }

    /// For a listener that asks for no client certificate. `table` is where these keys are.
    pub(super) fn server<T>(&self, table: &Table<T>) -> Result<Option<tls::Server>> {
        match self.resolve()? {
            None if table.is_written() => Err(self.cert_file.error(format!(
                "TLS needs a certificate; add cert_file and key_file or keystore, or remove [{}]",
                table.location().path
            ))),
            keys => Ok(keys.map(|keys| tls::Server { keys, client_authorities: None, optional: false })),
        }
    }
}

impl TruststorePassword {
    fn authorities(&self, pem: &Key<PathBuf>, truststore: &Key<PathBuf>) -> Result<Option<Authorities>> {
        let Some(store) = store(truststore, &self.truststore_password_file, &self.truststore_password_env)?
        else {
            return Ok(pem.get().map(Authorities::Pem));
        };
        pem.refuse(format!("{} takes the place of this; remove one of them", truststore.name()))?;
        Ok(Some(Authorities::Truststore(store)))
    }
}

impl Table<ServerTls> {
    pub(crate) fn resolve(&mut self) -> Result<Option<tls::Server>> {
        let Some(server) = self.identity.server(self)? else { return Ok(None) };
        let client_authorities = self.password.authorities(&self.client_ca_file, &self.client_truststore)?;
        Ok(Some(tls::Server { client_authorities, optional: self.optional.or(false), ..server }))
    }
}

impl ClientTls {
    pub(super) fn resolve(&self) -> Result<tls::Client> {
        let authorities = self.password.authorities(&self.ca_file, &self.truststore)?;
        Ok(tls::Client { authorities, keys: self.identity.resolve()?, ..tls::Client::default() })
    }
}

impl NodeTls {
    pub(super) fn resolve(&mut self) -> Result<tls::Client> {
        let verify = self.verify.or(Verify::default());
        let client = tls::Client { server_name: self.server_name.get(), verify, ..self.client.resolve()? };
        if verify == Verify::Ca && client.authorities.is_none() {
            let problem = "any certificate from any public authority would pass; add ca_file or truststore";
            return Err(self.verify.error(problem));
        }
        Ok(client)
    }
}

fn password(file: &Key<PathBuf>, variable: &Key<Variable>) -> Result<Option<Password>> {
    let Some(path) = file.get() else { return Ok(variable.get().map(Password::Variable)) };
    variable.refuse(format!("{} gives the password too; remove one of them", file.name()))?;
    Ok(Some(Password::File(path)))
}

fn store(key: &Key<PathBuf>, file: &Key<PathBuf>, variable: &Key<Variable>) -> Result<Option<Store>> {
    let Some(path) = key.get() else {
        let problem = format!("this needs its file; add {}", key.name());
        file.refuse(&problem)?;
        return variable.refuse(&problem).map(|()| None);
    };
    Ok(Some(Store { path, password: password(file, variable)? }))
}

fn variable(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("write the name of an environment variable, with no \"$\", and not the password".into());
    }
    Ok(name.into())
}

fn server_name(text: &str) -> Result<ServerName<'static>, String> {
    ServerName::try_from(text.trim().to_owned())
        .map_err(|_| format!("{text:?} is not a host name or IP address"))
}
