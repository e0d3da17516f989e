//! Opens connections to nodes.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::{
    Proxy,
    socket::{Socket, TLS_MEMORY},
    transparent,
};
use crate::{config::Secrets, tls, topology::Target};

/// Drivers send a heartbeat every 30 s, so this only finds peers that vanished without having sent any.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(super) fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))
}

/// `ENFILE` or `EMFILE`, which have no kind of their own.
pub(super) fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(23 | 24))
}

impl Proxy {
    /// Checks a node, for no client.
    pub(super) async fn dial(&self, target: &Target) -> Option<Socket> {
        self.dial_with(target, None, &self.secrets()).await
    }

    /// Connects to the node, and tells the ring and its breaker how that went.
    pub(super) async fn dial_with(
        &self,
        target: &Target,
        client: Option<IpAddr>,
        secrets: &Secrets,
    ) -> Option<Socket> {
        let mut outcome = self.connect(target, client, secrets).await;
        while let Some(error) = outcome.as_ref().err().filter(|error| lacks_descriptors(error)) {
            if !self.make_room(None).await {
                self.complain(error);
                // That says nothing about the node, whose breaker would refuse the connections that are open.
                self.context.ring.lock().postpone_check(target.key, self.now());
                return None;
            }
            outcome = self.connect(target, client, secrets).await;
        }
        let address = outcome.as_ref().ok().and_then(|socket| socket.tcp().peer_addr().ok());
        let changed = self.context.ring.lock().on_dial(target.key, address, self.now());
        self.context.admission.lock().on_dial(&target.dial.to_string(), outcome.is_ok(), self.now());
        match &outcome {
            Ok(_) if changed => tracing::info!(node = %target.dial, "node is up"),
            Err(error) if changed => {
                tracing::warn!(node = %target.dial, error = %super::unreachable::explain(error), "node is down")
            }
            _ => {}
        }
        outcome.ok()
    }

    async fn connect(
        &self,
        target: &Target,
        client: Option<IpAddr>,
        secrets: &Secrets,
    ) -> io::Result<Socket> {
        let limit = self.context.timeouts().connect;
        let socket = self.reach(target, client, limit).await?;
        let Some(connector) = &secrets.connector else { return Ok(Socket::Plain(socket)) };
        let stream = timeout(limit, self.background.run(connector.connect(&target.dial.host, socket)))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let stream = stream.map_err(|error| io::Error::other(tls::explain(&error)))?;
        Ok(Socket::secured(stream, self.context.memory.charge(TLS_MEMORY)))
    }

    /// A name is resolved each time, since nodes move.
    async fn reach(&self, target: &Target, client: Option<IpAddr>, limit: Duration) -> io::Result<TcpStream> {
        let resolved = timeout(limit, lookup_host((target.dial.host.as_str(), target.dial.port))).await??;
        let mut last_error = io::ErrorKind::NotFound.into();
        for address in target.choose(resolved.collect()) {
            match timeout(limit, self.open(address, client)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(socket) => return tune(&socket).map(|()| socket),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    async fn open(&self, node: SocketAddr, client: Option<IpAddr>) -> io::Result<TcpStream> {
        if self.topology.redirect || self.topology.transparent {
            return transparent::connect(node, client.filter(|_| self.topology.transparent)).await;
        }
        TcpStream::connect(node).await
    }
}
