//! A client's first bytes, if a load balancer or TLS comes before its messages.

use cassandra_protocol::frame::message_error::ErrorType;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{
    Proxy,
    balancer::{Addresses, read_header},
    socket::{Socket, TLS_MEMORY},
};
use crate::{
    protocol::{Version, decoder::LARGE, envelope::HEADER_LEN, response},
    session::{Ending, LINGER, TLS_HANDSHAKE},
    telemetry::Closed,
    tls::Acceptor,
};

impl Proxy {
    /// What a load balancer says of the client. Only those that are named are believed, and they must say it.
    pub(super) async fn hear_balancer(
        &self,
        client: &mut TcpStream,
        closed: &mut Closed,
    ) -> Result<Option<Addresses>, Ending> {
        let peer = closed.client.ip().to_canonical();
        if !self.topology.proxy_protocol_from.iter().any(|balancers| balancers.contains(&peer)) {
            return Ok(None);
        }
        let header = timeout(self.context.timeouts().handshake, read_header(client)).await;
        header.map_err(|_| Ending::HandshakeTimeout)?.map_err(|error| match error.kind() {
            // A health check only connects.
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Ending::ClientLeft,
            _ => {
                closed.detail = Some(error.to_string());
                Ending::ProxyProtocol
            }
        })
    }

    /// Also gives the names in the client's certificate.
    pub(super) async fn greet(
        &self,
        client: TcpStream,
        detail: &mut Option<String>,
    ) -> Result<(Socket, Vec<String>), Ending> {
        let secrets = self.secrets();
        let Some(acceptor) = &secrets.acceptor else { return Ok((Socket::Plain(client), Vec::new())) };
        let greeting = timeout(self.context.timeouts().handshake, self.secure(client, acceptor, detail));
        greeting.await.map_err(|_| Ending::HandshakeTimeout)?
    }

    async fn secure(
        &self,
        client: TcpStream,
        acceptor: &Acceptor,
        detail: &mut Option<String>,
    ) -> Result<(Socket, Vec<String>), Ending> {
        let mut first = [0];
        match client.peek(&mut first).await {
            Ok(0) | Err(_) => Err(Ending::ClientLeft),
            Ok(_) if first == [TLS_HANDSHAKE] => {
                let memory =
                    self.context.memory.reserve(TLS_MEMORY).ok_or_else(|| self.refuse_for_memory())?;
                let (stream, names) =
                    self.background.run(acceptor.accept(client)).await.map_err(|error| {
                        *detail = Some(error.to_string());
                        Ending::TlsHandshake
                    })?;
                Ok((Socket::secured(stream, memory), names))
            }
            Ok(_) if acceptor.optional => Ok((Socket::Plain(client), Vec::new())),
            Ok(_) => {
                _ = timeout(LINGER, explain_tls(client)).await;
                Err(Ending::ExpectedTls)
            }
        }
    }
}

/// Answers a driver's first message with an error that its user will see.
async fn explain_tls(mut client: TcpStream) -> io::Result<()> {
    let mut header = [0; HEADER_LEN];
    client.read_exact(&mut header).await?;
    let [version, _, high, low, ..] = header;
    let answer = match version {
        3..=5 => {
            let version = Version::try_from(version).map_err(io::Error::other)?;
            let text = format!("cql-throttle: {}", Ending::ExpectedTls);
            response::error(version, i16::from_be_bytes([high, low]), ErrorType::Server, text)
        }
        // The driver then comes back with a version in which it can be told.
        _ => response::unsupported_version(version & 0x7F),
    };
    client.write_all(&answer).await?;
    client.shutdown().await?;
    io::copy(&mut client.take(LARGE as u64), &mut io::sink()).await.map(drop)
}
