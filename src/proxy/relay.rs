//! Moves bytes between a session and its two sockets.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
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
    tls,
};

struct Relay<'a> {
    visitor: &'a mut Visitor,
    session: &'a mut Session,
    /// Each socket is `None` once its side has ended.
    client: Option<Socket>,
    node: Option<Socket>,
    shut_down: bool,
    /// What TLS said of a failure.
    detail: &'a mut Option<String>,
    timer: Pin<&'a mut Sleep>,
    /// When the timer will fire. It is not moved to a later time, since firing early does no harm.
    timer_due: Option<Moment>,
}

pub(super) async fn relay(
    visitor: &mut Visitor,
    session: &mut Session,
    client: Socket,
    node: Socket,
    detail: &mut Option<String>,
) -> Ending {
    let timer = pin!(sleep_until(visitor.proxy.started));
    let mut relay = Relay {
        visitor,
        session,
        client: Some(client),
        node: Some(node),
        shut_down: false,
        detail,
        timer,
        timer_due: None,
    };
    loop {
        if let Some(ending) = poll_fn(|cx| relay.poll_round(cx)).await {
            return ending;
        }
        // Lets the runtime look for other sockets that are ready, so a flood does not hold up the thread.
        tokio::task::yield_now().await;
    }
}

fn is_closed(read: Option<Poll<io::Result<usize>>>, detail: &mut Option<String>) -> bool {
    // Under TLS 1.3, a node that does not take our certificate says so only after the handshake.
    if let Some(Poll::Ready(Err(error))) = &read
        && error.kind() == io::ErrorKind::InvalidData
    {
        *detail = Some(tls::explain(error));
    }
    matches!(read, Some(Poll::Ready(Ok(0) | Err(_))))
}

impl Relay<'_> {
    /// At most one read from each socket, and the writes that follow. `None` if there is more to do at once.
    fn poll_round(&mut self, cx: &mut Context<'_>) -> Poll<Option<Ending>> {
        let now = self.visitor.proxy.now();
        let has_fired = self.timer_due.take_if(|timer_due| *timer_due <= now).is_some();
        if self.visitor.poll_displaced(cx).is_ready() {
            self.session.displace();
        }
        self.read(cx, has_fired);
        self.session.step(now);
        if self.session.tenant().is_some() {
            self.visitor.on_login();
        }
        if self.session.take_ring_change() {
            self.visitor.proxy.bind_homes();
        }
        super::stop::close_if_ready(self.session, self.client.as_ref(), cx);
        let failed = self.write(cx);
        let deadline = self.session.settle();
        self.visitor.proxy.offer(self.session, self.visitor.peer, [&self.client, &self.node]);

        if self.session.client_side() == ClientSide::Closed {
            self.client = None;
        }
        if !self.session.is_node_open() {
            self.node = None;
        }
        if let Some(ending) = self.session.ending() {
            return Poll::Ready(Some(ending));
        }
        if self.client.is_none() {
            self.visitor.give_way_if_asked();
        }

        // The timer is polled only when it is set, so the runtime's budget must not put that off.
        let mut is_due = false;
        if let Some(deadline) =
            deadline.filter(|deadline| self.timer_due.is_none_or(|timer_due| *deadline < timer_due))
        {
            self.timer.as_mut().reset(self.visitor.proxy.instant(deadline));
            self.timer_due = Some(deadline);
            is_due = pin!(unconstrained(self.timer.as_mut())).poll(cx).is_ready();
        }
        // A short read has cleared the socket's readiness, so asking again costs no system call.
        let client = self.client.as_ref().filter(|_| self.session.wants_client_bytes());
        let client_has_more = client.map(|socket| socket.is_readable(cx));
        if client_has_more == Some(false) {
            self.session.handle_client_drained();
        }
        let node = self.node.as_ref().filter(|_| self.session.wants_node_bytes());
        let more = failed
            || is_due
            || self.session.has_work()
            || client_has_more == Some(true)
            || node.is_some_and(|socket| socket.is_readable(cx));
        if more { Poll::Ready(None) } else { Poll::Pending }
    }

    fn read(&mut self, cx: &mut Context<'_>, has_fired: bool) {
        if let Some(node) = &mut self.node
            && self.session.wants_node_bytes()
            && node.is_readable(cx)
            && is_closed(self.session.read_node(|buffer| node.poll_read(cx, buffer)), self.detail)
        {
            self.session.handle_node_closed();
        }
        let Some(client) = &mut self.client else { return };
        let closed = if self.session.wants_client_bytes() {
            client.is_readable(cx)
                && is_closed(self.session.read_client(|buffer| client.poll_read(cx, buffer)), self.detail)
        } else {
            has_fired && !matches!(client.tcp().take_error(), Ok(None))
        };
        if closed {
            self.session.handle_client_closed();
        }
    }

    /// True if a socket failed.
    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        let session = &mut *self.session;
        let mut failed = false;
        if let Some(node) = &mut self.node
            && flush(node, cx, session, Session::chunks_for_node, Session::on_written_to_node).is_err()
        {
            session.handle_node_closed();
            failed = true;
        }
        let Some(client) = &mut self.client else { return failed };
        if flush(client, cx, session, Session::chunks_for_client, Session::on_written_to_client).is_err() {
            session.handle_client_closed();
            return true;
        }
        if session.client_side() == ClientSide::Closing && !self.shut_down && !session.owes_client() {
            self.shut_down = client.poll_shutdown(cx).is_ready();
        }
        failed
    }
}

/// Writes until there is nothing left or the socket is full.
fn flush(
    socket: &mut Socket,
    cx: &mut Context<'_>,
    session: &mut Session,
    next: impl for<'a> Fn(&'a mut Session, &mut [IoSlice<'a>]) -> usize,
    on_written: impl Fn(&mut Session, usize),
) -> io::Result<()> {
    loop {
        let mut chunks = [IoSlice::new(&[]); 4];
        let count = next(session, &mut chunks);
        let Some(chunks @ [_, ..]) = chunks.get(..count) else { return Ok(()) };
        match socket.poll_write(cx, chunks)? {
            Poll::Ready(count) => on_written(session, count),
            Poll::Pending => return Ok(()),
        }
    }
}
