//! gRPC connections, to a quota server or to etcd.

use std::time::Duration;

use tokio::time::timeout;
use tonic::{
    Status,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::link::connect_to_any;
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

pub(super) async fn open(remote: &Remote, attempt: usize) -> Result<Channel, String> {
    let tls = remote.tls.as_ref().map(tls_config).transpose()?;
    let connect = async |url: &str| {
        let url = url.replacen("grpc", "http", usize::from(remote.is_grpc()));
        let mut endpoint = Endpoint::from_shared(url)?;
        if let Some(tls) = tls.clone() {
            endpoint = endpoint.tls_config(tls)?;
        }
        endpoint.http2_keep_alive_interval(PING_EVERY).keep_alive_timeout(PING_EVERY).connect().await
    };
    connect_to_any(remote, attempt, |url| async {
        let outcome = timeout(CONNECT_TIMEOUT, connect(url)).await.map_err(|_| "timed out")?;
        outcome.map_err(|error| explain(&error))
    })
    .await
}

/// An error with its causes, which tonic leaves out of its own text.
fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}
