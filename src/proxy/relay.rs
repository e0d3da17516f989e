//! Moves bytes between a session and its two sockets.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    net::SocketAddr,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use tokio::{
    task::unconstrained,
    time::{Sleep, sleep_until},
};

use super::{crowding::Visitor, socket::Socket};
use crate::{
    moment::Moment,
    session::{ClientSide, Ending, Session},
    telemetry::Closed,
    tls,
};

/// The most that is written to one socket in a round, so that a large message does not hold up the thread.
const MAX_WRITTEN: usize = 512 * 1024;

/// Each write counts as at least so much, since a few bytes can be a whole segment that was compressed for it.
const MIN_WRITE: usize = 128 * 1024;

/// A session's two sockets. Each is `None` once its side has ended.
pub(super) struct Relay {
    client: Option<Socket>,
    node: Option<Socket>,
    /// Behind a load balancer, it is not the socket's.
    client_port: u16,
    shut_down: bool,
    /// What TLS said of a failure.
    detail: Option<Box<str>>,
    /// When the timer will fire. It is not moved to a later time, since firing early does no harm.
    timer_due: Option<Moment>,
}

impl Relay {
    pub(super) fn new(client: Socket, node: Socket, client_port: u16) -> Self {
        Self {
            client: Some(client),
            node: Some(node),
            client_port,
            shut_down: false,
            detail: None,
            timer_due: None,
        }
    }

    /// Serves the session until it ends, and reports how that was.
    pub(super) async fn run(&mut self, visitor: &mut Visitor, mut session: Box<Session>) {
        let mut timer = pin!(sleep_until(visitor.proxy.started));
        loop {
            if let Some(ending) =
                poll_fn(|cx| self.poll_round(visitor, &mut session, timer.as_mut(), cx)).await
            {
                return visitor.proxy.telemetry.record_closed(Closed {
                    ending,
                    client: SocketAddr::new(session.client_address(), self.client_port),
                    tenant: session.tenant().cloned(),
                    node: Some(session.node().clone()),
                    detail: self.detail.take().map(Into::into),
                });
            }
            if session.needs_long_step() {
                // Boxed, so that the task does not keep the room that this needs.
                session = Box::pin(visitor.proxy.long_step(session)).await;
            } else {
                // Lets the runtime look for other sockets that are ready, so a flood does not hold up the thread.
                tokio::task::yield_now().await;
            }
        }
    }
}

fn is_closed(read: Option<Poll<io::Result<usize>>>, detail: &mut Option<Box<str>>) -> bool {
    // Under TLS 1.3, a node that does not take our certificate says so only after the handshake.
    if let Some(Poll::Ready(Err(error))) = &read
        && error.kind() == io::ErrorKind::InvalidData
    {
        *detail = Some(tls::explain(error).into());
    }
    matches!(read, Some(Poll::Ready(Ok(0) | Err(_))))
}

impl Relay {
    /// At most one read from each socket, and the writes that follow. `None` if there is more to do at once.
    fn poll_round(
        &mut self,
        visitor: &mut Visitor,
        session: &mut Session,
        mut timer: Pin<&mut Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Ending>> {
        let now = visitor.proxy.now();
        let has_fired = self.timer_due.take_if(|timer_due| *timer_due <= now).is_some();
        if visitor.poll_displaced(cx).is_ready() {
            session.displace();
        }
        self.read(session, cx, has_fired);
        session.step(now);
        if session.tenant().is_some() {
            visitor.on_login();
        }
        if session.take_ring_change() {
            visitor.proxy.bind_homes();
        }
        super::stop::close_if_ready(session, self.client.as_ref(), cx);
        let is_unfinished = self.write(session, cx);
        let deadline = session.settle();
        visitor.proxy.offer(session, visitor.peer, [&self.client, &self.node]);

        if session.client_side() == ClientSide::Closed {
            self.client = None;
        }
        if !session.is_node_open() {
            self.node = None;
        }
        if let Some(ending) = session.ending() {
            return Poll::Ready(Some(ending));
        }
        if self.client.is_none() {
            visitor.give_way_if_asked();
        }

        // The timer is polled only when it is set, so the runtime's budget must not put that off.
        let mut is_due = false;
        if let Some(deadline) =
            deadline.filter(|deadline| self.timer_due.is_none_or(|timer_due| *deadline < timer_due))
        {
            timer.as_mut().reset(visitor.proxy.instant(deadline));
            self.timer_due = Some(deadline);
            is_due = pin!(unconstrained(timer.as_mut())).poll(cx).is_ready();
        }
        // A short read has cleared the socket's readiness, so asking again costs no system call.
        let client = self.client.as_ref().filter(|_| session.wants_client_bytes());
        let client_has_more = client.map(|socket| socket.is_readable(cx));
        if client_has_more == Some(false) {
            session.handle_client_drained();
        }
        let node = self.node.as_ref().filter(|_| session.wants_node_bytes());
        let more = is_unfinished
            || is_due
            || session.has_work()
            || client_has_more == Some(true)
            || node.is_some_and(|socket| socket.is_readable(cx));
        if more { Poll::Ready(None) } else { Poll::Pending }
    }

    fn read(&mut self, session: &mut Session, cx: &mut Context<'_>, has_fired: bool) {
        if let Some(node) = &mut self.node
            && session.wants_node_bytes()
            && node.is_readable(cx)
            && is_closed(session.read_node(|buffer| node.poll_read(cx, buffer)), &mut self.detail)
        {
            session.handle_node_closed();
        }
        let Some(client) = &mut self.client else { return };
        let closed = if session.wants_client_bytes() {
            client.is_readable(cx)
                && is_closed(session.read_client(|buffer| client.poll_read(cx, buffer)), &mut self.detail)
        } else {
            has_fired && !matches!(client.tcp().take_error(), Ok(None))
        };
        if closed {
            session.handle_client_closed();
        }
    }

    /// True if another round must follow: a socket has failed, or would take more.
    fn write(&mut self, session: &mut Session, cx: &mut Context<'_>) -> bool {
        let to_node = self.node.as_mut().map_or(Ok(false), |node| {
            flush(node, cx, session, Session::chunks_for_node, Session::on_written_to_node)
        });
        if to_node.is_err() {
            session.handle_node_closed();
        }
        let is_unfinished = to_node.unwrap_or(true);
        let Some(client) = &mut self.client else { return is_unfinished };
        let Ok(has_more) =
            flush(client, cx, session, Session::chunks_for_client, Session::on_written_to_client)
        else {
            session.handle_client_closed();
            return true;
        };
        if session.client_side() == ClientSide::Closing && !self.shut_down && !session.owes_client() {
            self.shut_down = client.poll_shutdown(cx).is_ready();
        }
        is_unfinished || has_more
    }
}

/// Writes until there is nothing left or the socket is full. True if it has stopped at [`MAX_WRITTEN`] instead.
#[inline]
fn flush<S>(
    socket: &mut Socket,
    cx: &mut Context<'_>,
    source: &mut S,
    next: impl for<'a> Fn(&'a mut S, &mut [IoSlice<'a>], usize) -> usize,
    on_written: impl Fn(&mut S, usize),
) -> io::Result<bool> {
    let mut written = 0;
    while written < MAX_WRITTEN {
        let mut chunks = [IoSlice::new(&[]); 4];
        let count = next(source, &mut chunks, MAX_WRITTEN);
        let Some(chunks @ [_, ..]) = chunks.get(..count) else { return Ok(false) };
        let Poll::Ready(count) = socket.poll_write(cx, chunks)? else { return Ok(false) };
        on_written(source, count);
        written += count.max(MIN_WRITE);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::protocol::{Framing, encoder::Encoder};

    #[tokio::test]
    async fn a_message_that_compresses_well_is_compressed_over_many_rounds() {
        const LARGE: usize = 16 << 20;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        stream.writable().await.unwrap();
        let (mut socket, mut encoder) = (Socket::Plain(stream), Encoder::default());
        encoder.set_framing(Framing::Lz4Segments);
        encoder.push(&vec![0; LARGE].into());

        let round = poll_fn(|cx| {
            Poll::Ready(flush(&mut socket, cx, &mut encoder, Encoder::chunks, Encoder::advance))
        });
        assert!(round.await.unwrap());
        assert!((1..=MAX_WRITTEN).contains(&(LARGE - encoder.backlog())), "{}", encoder.backlog());
    }
}
