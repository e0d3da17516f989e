//! TLS towards clients and towards servers, built from PEM files.

mod names;
mod verify;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::WebPkiServerVerifier,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use self::verify::AnyName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFiles {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub keys: KeyFiles,
    pub client_ca_file: Option<PathBuf>,
    /// Whether plain text is taken too.
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    /// `None` is the system's authorities.
    pub ca_file: Option<PathBuf>,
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

/// It builds with a C compiler alone.
#[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{} holds no certificate in PEM form", path.display())),
        found => found.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

fn roots(path: Option<&Path>) -> Result<Arc<RootCertStore>, String> {
    let mut store = RootCertStore::empty();
    let Some(path) = path else {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(store.into());
    };
    for certificate in certificates(path)? {
        store.add(certificate).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(store.into())
}

impl KeyFiles {
    /// Builds something with the chain and the key. Also gives when the certificate expires.
    fn build<T>(
        &self,
        build: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
    ) -> Result<(T, Option<i64>), String> {
        let (chain, key_file) = (certificates(&self.cert_file)?, self.key_file.display());
        let key = PrivateKeyDer::from_pem_file(&self.key_file).map_err(|error| {
            format!("cannot read a private key in PEM form, not encrypted, from {key_file}: {error}")
        })?;
        let expires = chain.first().and_then(|own| names::expiry(own));
        let built = build(chain, key)
            .map_err(|error| format!("{key_file} does not go with {}: {error}", self.cert_file.display()))?;
        Ok((built, expires))
    }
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
        let verifier = match &settings.client_ca_file {
            Some(path) => WebPkiClientVerifier::builder_with_provider(roots(Some(path))?, provider())
                .build()
                .map_err(|error| error.to_string())?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?.with_client_cert_verifier(verifier);
        let (config, expires) = settings.keys.build(|chain, key| builder.with_single_cert(chain, key))?;
        Ok(Self { config: config.into(), optional: settings.optional, expires })
    }

    /// Also gives the names in the client's certificate.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream<TcpStream>, Vec<String>)> {
        let stream = TlsAcceptor::from(Arc::clone(&self.config)).accept(socket).await?;
        let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let names = own.map(|certificate| names::of(certificate)).unwrap_or_default();
        Ok((stream.into(), names))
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
    pub fn load(settings: &Client) -> Result<Self, String> {
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots(settings.ca_file.as_deref())?, provider())
                .build();
        let verifier = verifier.map_err(|error| format!("{error}; add ca_file"))?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = match settings.verify {
            Verify::Full => builder.with_webpki_verifier(verifier),
            Verify::Ca => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(verifier))),
        };
        let (config, expires) = match &settings.keys {
            Some(keys) => keys.build(|chain, key| builder.with_client_auth_cert(chain, key))?,
            None => (builder.with_no_client_auth(), None),
        };
        Ok(Self { config: config.into(), server_name: settings.server_name.clone(), expires })
    }

    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = self
            .server_name
            .clone()
            .map_or_else(|| host.to_owned().try_into(), Ok)
            .map_err(io::Error::other)?;
        Ok(TlsConnector::from(Arc::clone(&self.config)).connect(name, socket).await?.into())
    }
}

/// A failed handshake with a node, with the likeliest fix.
pub fn explain(error: &io::Error) -> String {
    use rustls::{CertificateError::*, Error::*};
    let hint = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "set cassandra.tls.server_name to a name in the node's certificate"
        }
        Some(InvalidCertificate(_)) => "check cassandra.tls.ca_file, and the node's certificate",
        Some(AlertReceived(_)) => {
            "the node may require a certificate that it trusts, in cassandra.tls.cert_file"
        }
        _ => "the node may speak plain text; if so, remove [cassandra.tls]",
    };
    format!("TLS failed: {error}; {hint}")
}
