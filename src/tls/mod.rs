//! TLS towards clients and towards servers.

mod certificate;
mod ec;
mod files;
mod keystore;
mod secret;
mod verify;

use std::{io, path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::ServerName,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

pub use self::{
    files::{Authorities, KeyFiles, Password, Store},
    secret::Secret,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub keys: KeyFiles,
    /// `None` if clients need no certificate.
    pub client_authorities: Option<Authorities>,
    /// Whether plain text is taken too.
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    /// `None` is the system's authorities.
    pub authorities: Option<Authorities>,
    pub keys: Option<KeyFiles>,
    /// `None` is the host that is dialled.
    pub server_name: Option<ServerName<'static>>,
    pub verify: Verify,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verify {
    #[default]
    Full,
    /// The chain, and not the name.
    Ca,
}

/// `ring`, since it needs only a C compiler to build.
#[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

impl Server {
    /// All that [`Acceptor::load`] reads.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.keys.files().into_iter().chain(self.client_authorities.iter().flat_map(Authorities::files))
    }
}

impl Client {
    /// All that [`Connector::load`] reads.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.keys.iter().flat_map(KeyFiles::files).chain(self.authorities.iter().flat_map(Authorities::files))
    }
}

/// The certificate to show, and when it expires, in seconds since 1970.
fn own_certificate(files: &KeyFiles) -> Result<(Arc<SingleCertAndKey>, Option<i64>), String> {
    let identity = files.read()?;
    let key_path = files.key_path().display();
    let key = provider().key_provider.load_private_key(identity.key).map_err(|_| {
        format!("the key in {key_path} must be RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")
    })?;
    // rustls would compare them too, but it cannot read a certificate of X.509 version 1.
    let own = identity.chain.first().and_then(|own| certificate::parse(own));
    if own.as_ref().map(|own| own.public_key().raw) != key.public_key().as_deref() {
        return Err(format!("{key_path} does not go with {}", files.cert_path().display()));
    }
    let expires = own.map(|own| own.validity().not_after.timestamp());
    Ok((Arc::new(CertifiedKey::new(identity.chain, key).into()), expires))
}

#[derive(Debug)]
pub struct Acceptor {
    pub config: Arc<ServerConfig>,
    pub optional: bool,
    /// In seconds since 1970.
    pub expires: Option<i64>,
}

impl Acceptor {
    pub fn load(settings: &Server) -> Result<Self, String> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = match &settings.client_authorities {
            Some(trusted) => builder.with_client_cert_verifier(Arc::new(verify::Clients::load(trusted)?)),
            None => builder.with_no_client_auth(),
        };
        let (own, expires) = own_certificate(&settings.keys)?;
        let config = builder.with_cert_resolver(own);
        Ok(Self { config: config.into(), optional: settings.optional, expires })
    }

    /// Also gives the names in the client's certificate.
    pub fn accept(
        &self,
        socket: TcpStream,
    ) -> impl Future<Output = io::Result<(TlsStream<TcpStream>, Vec<String>)>> + use<> {
        let acceptor = TlsAcceptor::from(Arc::clone(&self.config));
        async move {
            let stream = acceptor.accept(socket).await?;
            let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let names = own.map(|own| certificate::names(own)).unwrap_or_default();
            Ok((stream.into(), names))
        }
    }
}

#[derive(Debug)]
pub struct Connector {
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
    /// In seconds since 1970.
    pub expires: Option<i64>,
}

impl Connector {
    pub fn has_certificate(&self) -> bool {
        self.config.client_auth_cert_resolver.has_certs()
    }

    pub fn load(settings: &Client) -> Result<Self, String> {
        let verifier = Arc::new(verify::Servers::load(settings.authorities.as_ref(), settings.verify)?);
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let (config, expires) = match settings.keys.as_ref().map(own_certificate).transpose()? {
            Some((own, expires)) => (builder.with_client_cert_resolver(own), expires),
            None => (builder.with_no_client_auth(), None),
        };
        Ok(Self { config: config.into(), server_name: settings.server_name.clone(), expires })
    }

    /// The client's side of a connection, for a caller that blocks.
    pub fn begin(&self, host: &str) -> io::Result<rustls::ClientConnection> {
        rustls::ClientConnection::new(Arc::clone(&self.config), self.name_for(host)?)
            .map_err(io::Error::other)
    }

    fn name_for(&self, host: &str) -> io::Result<ServerName<'static>> {
        self.server_name.clone().map_or_else(|| host.to_owned().try_into(), Ok).map_err(io::Error::other)
    }

    pub fn connect(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> impl Future<Output = io::Result<TlsStream<TcpStream>>> + use<> {
        let (name, connector) = (self.name_for(host), TlsConnector::from(Arc::clone(&self.config)));
        async move { Ok(connector.connect(name?, socket).await?.into()) }
    }
}

/// A failed handshake with a node, with the likeliest fix.
pub fn explain(error: &io::Error) -> String {
    use rustls::{CertificateError::*, Error::*};
    let hint = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "set cassandra.tls.server_name to a name in the node's certificate, or verify = 'ca'"
        }
        Some(InvalidCertificate(_)) => {
            "check cassandra.tls.ca_file or truststore, and the node's certificate"
        }
        Some(AlertReceived(_)) => return explain_refusal(error),
        _ => "the node may speak plain text; if so, remove [cassandra.tls]",
    };
    format!("TLS failed: {error}; {hint}")
}

/// The same for a node that speaks TLS and then hangs up.
pub fn explain_refusal(error: &io::Error) -> String {
    let hint = "the node may require a certificate that it trusts, in cassandra.tls.cert_file or keystore";
    format!("TLS failed: {error}; {hint}")
}
