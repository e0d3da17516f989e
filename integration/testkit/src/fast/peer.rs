//! One end of a connection.

use std::{future::poll_fn, io, pin::Pin, task::Poll};

use bytes::{Bytes, BytesMut};
use cql_throttle::protocol::{
    Framing,
    decoder::{Decoder, Frame},
    encoder::Encoder,
    envelope::Envelope,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_util::io::poll_read_buf;

use crate::{Client, Compression, Dialect, Message, Reply, Request, wire};

/// Plain or TLS.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// A message to be sent any number of times. Before v5, its body is compressed here.
pub fn encode(dialect: Dialect, envelope: wire::Envelope) -> Bytes {
    let framing = dialect.framing();
    if framing.segments { envelope.to_bytes() } else { framing.encode([envelope]) }.into()
}

pub struct Peer<S> {
    socket: S,
    dialect: Dialect,
    input: Decoder,
    output: Encoder,
    scratch: BytesMut,
}

impl Peer<Box<dyn Socket>> {
    /// Goes on where a strict client has left off.
    pub fn take_over(client: Client) -> io::Result<Self> {
        assert!(client.receiver.0.source.buffer().is_empty(), "the client has a reply that was not read");
        client.sender.socket.set_nonblocking(true)?;
        let mut peer = Self::new(Box::new(TcpStream::from_std(client.sender.socket)?));
        peer.switch_to(client.sender.dialect);
        Ok(peer)
    }
}

impl<S: Socket> Peer<S> {
    /// It has neither segments nor compression until [`Self::switch_to`].
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            dialect: Dialect::V4,
            input: Decoder::default(),
            output: Encoder::default(),
            scratch: BytesMut::new(),
        }
    }

    pub fn switch_to(&mut self, dialect: Dialect) {
        let framing = match dialect.framing() {
            wire::Framing { segments: false, .. } => Framing::Bare,
            wire::Framing { compression: Compression::None, .. } => Framing::Segments,
            _ => Framing::Lz4Segments,
        };
        self.input.set_framing(framing);
        self.output.set_framing(framing);
        self.dialect = dialect;
    }

    /// Queues a copy of what [`encode`] gave.
    pub fn push(&mut self, message: &[u8], stream: i16) {
        self.scratch.extend_from_slice(message);
        self.scratch[2..4].copy_from_slice(&stream.to_be_bytes());
        self.output.push(&self.scratch.split().freeze());
    }

    /// Bytes that wait to be written.
    pub fn backlog(&self) -> usize {
        self.output.backlog()
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        while self.output.backlog() > 0 {
            let written = self.socket.write(self.output.chunk()).await?;
            self.output.advance(written);
        }
        self.socket.flush().await
    }

    /// Writes once if it can, and otherwise reads once. Reads go on while a write is blocked, or a server that waits
    /// for us to read would never resume.
    pub async fn transfer(&mut self) -> io::Result<()> {
        poll_fn(|context| {
            let mut socket = Pin::new(&mut self.socket);
            if self.output.backlog() == 0 {
                _ = socket.as_mut().poll_flush(context)?;
            } else if let Poll::Ready(written) = socket.as_mut().poll_write(context, self.output.chunk())? {
                self.output.advance(written);
                return Poll::Ready(Ok(()));
            }
            let buffer = self.input.buffer(|_, _| true).unwrap();
            if std::task::ready!(poll_read_buf(socket, context, buffer))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.input.on_read();
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// The next message that has been read.
    pub fn take(&mut self) -> Option<Envelope> {
        match self.input.next_frame().unwrap()? {
            Frame::Whole(envelope) => Some(envelope),
            _ => {
                self.input.collect();
                self.take()
            }
        }
    }

    /// The next message. Before it waits for one, it sends all that has been pushed.
    pub async fn receive(&mut self) -> io::Result<Envelope> {
        loop {
            if let Some(envelope) = self.take() {
                return Ok(envelope);
            }
            self.flush().await?;
            self.transfer().await?;
        }
    }

    /// Opens a session with a node that asks for no password.
    pub async fn start(&mut self, dialect: Dialect, mut options: Vec<(String, String)>) -> io::Result<()> {
        options.extend(dialect.compression.name().map(|name| ("COMPRESSION".into(), name.into())));
        self.push(&Request::from(Message::Startup(options)).envelope(dialect, 0).to_bytes(), 0);
        self.receive().await?;
        self.switch_to(dialect);
        Ok(())
    }

    /// Sends a request, and gives the next reply.
    pub async fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        self.push(&encode(self.dialect, request.envelope(self.dialect, 0)), 0);
        let answer = self.receive().await?;
        Ok(self.unpack(&answer).into())
    }

    /// A copy that is not compressed, for the few messages whose body matters.
    pub fn unpack(&self, envelope: &Envelope) -> wire::Envelope {
        let envelope = wire::Envelope::read(&mut &envelope.bytes[..]).unwrap();
        self.dialect.framing().decompress_body(envelope).unwrap()
    }
}
