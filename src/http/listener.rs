//! A listener for HTTP, with or without TLS. It has a bound on its connections and on how long each may be silent.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    extract::connect_info::Connected,
    serve::{IncomingStream, Listener},
};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, Sleep, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

const MAX_CONNECTIONS: usize = 128;

/// A connection that has been sent nothing for this long is closed.
const MAX_SILENCE: Duration = Duration::from_secs(10);

type Socket = Either<TcpStream, TlsStream<TcpStream>>;

pub(crate) struct BoundedListener {
    listener: TcpListener,
    permits: Arc<Semaphore>,
    tls: Box<dyn Fn() -> Option<Arc<ServerConfig>> + Send>,
    /// Each holds a permit, and has a task so that a slow one keeps no other waiting.
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

impl BoundedListener {
    /// `tls` is asked for each connection, so that it follows reloads. `None` is plain text.
    pub(crate) fn new(
        listener: TcpListener,
        tls: impl Fn() -> Option<Arc<ServerConfig>> + Send + 'static,
    ) -> Self {
        Self {
            listener,
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            tls: Box::new(tls),
            handshakes: JoinSet::new(),
        }
    }
}

async fn secure(config: Arc<ServerConfig>, socket: TcpStream, peer: SocketAddr) -> Option<Socket> {
    let handshake = timeout(MAX_SILENCE, TlsAcceptor::from(config).accept(socket));
    let outcome = handshake.await.unwrap_or_else(|late| Err(late.into()));
    let report =
        |error: &io::Error| tracing::debug!(%peer, %error, "a TLS handshake at the admin address failed");
    outcome.inspect_err(report).ok().map(Either::Right)
}

impl Listener for BoundedListener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            let arrival = async {
                let permit = Arc::clone(&self.permits).acquire_owned().await.ok();
                (permit, Listener::accept(&mut self.listener).await)
            };
            let (permit, (socket, peer)) = tokio::select! {
                arrived = arrival => arrived,
                Some(ended) = self.handshakes.join_next() => match ended {
                    Ok(Some(secured)) => return secured,
                    _ => continue,
                },
            };
            let Some(config) = (self.tls)() else {
                return (Connection::new(Either::Left(socket), permit), peer);
            };
            self.handshakes.spawn(async move {
                Some((Connection::new(secure(config, socket, peer).await?, permit), peer))
            });
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer(pub SocketAddr);

impl Connected<IncomingStream<'_, BoundedListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, BoundedListener>) -> Self {
        Self(*stream.remote_addr())
    }
}

pub(crate) struct Connection {
    socket: Socket,
    deadline: Pin<Box<Sleep>>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Connection {
    fn new(socket: Socket, permit: Option<OwnedSemaphorePermit>) -> Self {
        Self { socket, deadline: Box::pin(sleep(MAX_SILENCE)), _permit: permit }
    }

    fn check_deadline(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.deadline.as_mut().poll(cx).is_ready() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_deadline(cx)?;
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes);
        if written.is_ready() {
            self.deadline.as_mut().reset(Instant::now() + MAX_SILENCE);
        }
        self.check_deadline(cx)?;
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // TLS may still have bytes to send.
        self.check_deadline(cx)?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_deadline(cx)?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
