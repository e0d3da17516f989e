//! gRPC connections, to a quota server or to etcd.

use std::time::Duration;

use tonic::{
    Status,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::explain;
use crate::{config::fleet::Remote, tls};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A server that has frozen or been cut off is noticed within twice this. etcd takes no more frequent pings.
const PING_EVERY: Duration = Duration::from_secs(10);

pub(super) fn describe(status: Status) -> String {
    format!("{:?}: {}", status.code(), status.message())
}

fn tls_config(settings: &tls::Client) -> Result<ClientTlsConfig, String> {
    let config = match &settings.authorities {
        Some(trusted) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(trusted.read_as_pem()?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    let Some(keys) = &settings.keys else { return Ok(config) };
    let own = keys.read()?;
    Ok(config.identity(Identity::from_pem(own.chain_as_pem(), own.key_as_pem())))
}

/// Connects to the address whose `turn` it is, or to the first after it that accepts.
pub(super) async fn open(remote: &Remote, turn: usize) -> Result<Channel, String> {
    let mut problems = Vec::new();
    for url in remote.urls.iter().cycle().skip(turn % remote.urls.len().max(1)).take(remote.urls.len()) {
        let tls = remote.tls.as_ref().map(tls_config).transpose()?;
        let connect = async {
            let endpoint =
                Endpoint::from_shared(url.replacen("grpc", "http", usize::from(remote.is_grpc())))?;
            let endpoint = endpoint.http2_keep_alive_interval(PING_EVERY).keep_alive_timeout(PING_EVERY);
            tls.map_or(Ok(endpoint.clone()), |tls| endpoint.tls_config(tls))?.connect().await
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
            Ok(Ok(channel)) => return Ok(channel),
            Ok(Err(error)) => problems.push(format!("{url}: {}", explain(&error))),
            Err(_) => problems.push(format!("{url}: timed out")),
        }
    }
    Err(problems.join("; "))
}
