//! Certificates made on the spot, and tunnels that add or take off TLS, so that plain clients and nodes will do.

use std::{fs, io, net::SocketAddr, path::Path, sync::Arc};

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

#[allow(deprecated, reason = "the proxy has the same")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// The first name is the common name, and the rest are alternative ones.
    fn issue(&self, names: &[&str]) -> (rcgen::Certificate, KeyPair) {
        let mut params =
            CertificateParams::new(names[1..].iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, names[0]);
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes `STEM.pem` and `STEM.key`, and gives the certificate.
    pub fn write(&self, folder: &Path, stem: &str, names: &[&str]) -> Vec<u8> {
        let (certificate, key) = self.issue(names);
        fs::write(folder.join(format!("{stem}.pem")), certificate.pem()).unwrap();
        fs::write(folder.join(format!("{stem}.key")), key.serialize_pem()).unwrap();
        certificate.der().to_vec()
    }

    /// For a client that trusts it, and shows `own` if there is that.
    pub fn connector(&self, own: Option<(&Self, &[&str])>) -> TlsConnector {
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_root_certificates(self.roots());
        let config = match own.map(|(authority, names)| authority.keys(names)) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        };
        Arc::new(config).into()
    }

    fn keys(&self, names: &[&str]) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let (certificate, key) = self.issue(names);
        (vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        roots.into()
    }
}

/// Listens at `address` until it is dropped.
pub struct Tunnel {
    pub address: SocketAddr,
    /// The certificate that the far end of a client's tunnel showed last.
    pub seen: Arc<Mutex<Vec<u8>>>,
    _runtime: Runtime,
}

impl Tunnel {
    /// Takes plain text to a TLS server that is named `proxy` by `trusted`. It shows `own`, if there is that.
    pub fn for_client(to: SocketAddr, trusted: &Authority, own: Option<(&Authority, &[&str])>) -> Self {
        let (connector, seen) = (trusted.connector(own), Arc::<Mutex<Vec<u8>>>::default());
        Self::start(Arc::clone(&seen), move |mut plain| {
            let (connector, seen) = (connector.clone(), Arc::clone(&seen));
            async move {
                let mut secured = connector.connect("proxy".try_into().unwrap(), dial(to).await?).await?;
                *seen.lock() = secured.get_ref().1.peer_certificates().unwrap()[0].to_vec();
                copy_bidirectional(&mut plain, &mut secured).await
            }
        })
    }

    /// Requires TLS and a certificate from `authority`, in front of a plain node.
    pub fn for_node(to: SocketAddr, authority: &Authority, names: &[&str]) -> Self {
        let clients =
            WebPkiClientVerifier::builder_with_provider(authority.roots(), provider()).build().unwrap();
        Self::for_node_with(to, authority, names, clients)
    }

    /// Requires TLS alone.
    pub fn for_open_node(to: SocketAddr, authority: &Authority, names: &[&str]) -> Self {
        Self::for_node_with(to, authority, names, WebPkiClientVerifier::no_client_auth())
    }

    fn for_node_with(
        to: SocketAddr,
        authority: &Authority,
        names: &[&str],
        clients: Arc<dyn ClientCertVerifier>,
    ) -> Self {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let (chain, key) = authority.keys(names);
        let acceptor = TlsAcceptor::from(Arc::new(
            builder.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap(),
        ));
        Self::start(Arc::default(), move |socket| {
            let handshake = acceptor.accept(socket);
            async move { copy_bidirectional(&mut handshake.await?, &mut dial(to).await?).await }
        })
    }

    fn start<F: Future<Output = io::Result<(u64, u64)>> + Send + 'static>(
        seen: Arc<Mutex<Vec<u8>>>,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind((super::fresh_ip(), 0))).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                tokio::spawn(serve(socket));
            }
        });
        Self { address, seen, _runtime: runtime }
    }
}

async fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true).map(|()| socket)
}
