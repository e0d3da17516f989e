//! A connection with or without TLS.

use std::{
    io::{self, IoSlice},
    mem::{self, MaybeUninit},
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{BufMut, BytesMut};
use socket2::SockRef;
use tokio::{io::AsyncWrite, net::TcpStream};
use tokio_rustls::TlsStream;
use tokio_util::io::poll_read_buf;

use crate::{protocol::decoder::MAX_BUFFER, resources::memory::Account};

/// What TLS usually holds for one socket: its keys, and a record that has begun to arrive.
pub(super) const TLS_MEMORY: usize = 16 * 1024;

#[derive(Debug)]
pub(super) enum Socket {
    Plain(TcpStream),
    Tls(Box<Secured>),
}

#[derive(Debug)]
pub(super) struct Secured {
    stream: TlsStream<TcpStream>,
    /// Bytes that have been encrypted and not yet sent. They count as written only then, so that the session
    /// does not close the socket on them.
    unflushed: usize,
    _memory: Account,
}

impl Drop for Secured {
    fn drop(&mut self) {
        // Tells the peer that nothing was cut off, if the socket takes that at once.
        _ = Pin::new(&mut self.stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl Socket {
    pub(super) fn secured(stream: TlsStream<TcpStream>, memory: Account) -> Self {
        Self::Tls(Box::new(Secured { stream, unflushed: 0, _memory: memory }))
    }

    pub(super) fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(secured) => secured.stream.get_ref().0,
        }
    }

    /// If it is not, the task is woken when it may be.
    pub(super) fn is_readable(&self, cx: &mut Context<'_>) -> bool {
        matches!(self, Self::Tls(secured) if !secured.stream.get_ref().1.wants_read())
            || self.tcp().poll_read_ready(cx).is_ready()
    }

    /// Whether nothing is left to read. This asks the system too, since the runtime hears of new bytes only between tasks.
    pub(super) fn is_drained(&self, cx: &mut Context<'_>) -> bool {
        !self.is_readable(cx) && SockRef::from(self.tcp()).peek(&mut [MaybeUninit::uninit()]).is_err()
    }

    /// Holds back what is written until the socket is shut down, where the system can.
    pub(super) fn cork(&self) {
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(self.tcp()).set_tcp_cork(true);
    }

    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        // A large message has a buffer of its own size, and filling that at once would hold up the thread.
        let buffer = &mut buffer.limit(MAX_BUFFER);
        match self {
            Self::Plain(socket) => poll_read_buf(Pin::new(socket), cx, buffer),
            Self::Tls(secured) => poll_read_buf(Pin::new(&mut secured.stream), cx, buffer),
        }
    }

    /// After `Pending`, the next call must offer bytes that start with the same ones.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let bytes = chunks.first().map_or(&[][..], |first| first);
        let Secured { stream, unflushed, .. } = match self {
            Self::Plain(socket) if chunks.len() > 1 => {
                return Pin::new(socket).poll_write_vectored(cx, chunks);
            }
            Self::Plain(socket) => return Pin::new(socket).poll_write(cx, bytes),
            Self::Tls(secured) => &mut **secured,
        };
        if *unflushed == 0 {
            *unflushed = ready!(Pin::new(&mut *stream).poll_write(cx, bytes))?;
        }
        ready!(Pin::new(stream).poll_flush(cx))?;
        Poll::Ready(Ok(mem::take(unflushed)))
    }

    pub(super) fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Plain(socket) => Pin::new(socket).poll_shutdown(cx),
            Self::Tls(secured) => Pin::new(&mut secured.stream).poll_shutdown(cx),
        }
    }
}
