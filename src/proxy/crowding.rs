//! Starts a task for each client, and ends another's to make room when the proxy is full.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, SocketAddr},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{net::TcpStream, sync::oneshot};

use super::{Proxy, client::Arrival};
use crate::{resources::connections::ConnectionKey, session::Ending};

const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// Asks a connection to give way. It drops what it is sent once its place is free.
pub(super) type Displacer = oneshot::Sender<oneshot::Sender<()>>;

/// A connection's entry in the connection table.
pub(super) struct Visitor {
    pub proxy: Arc<Proxy>,
    pub peer: SocketAddr,
    visit: ConnectionKey,
    is_stranger: bool,
    /// Whether it is one of `global.max_connections`.
    is_counted: bool,
    displacement: oneshot::Receiver<oneshot::Sender<()>>,
    /// Who waits for its place.
    successor: Option<oneshot::Sender<()>>,
}

impl Visitor {
    /// Takes one of `global.max_connections`, from another connection if need be.
    pub(super) async fn count(&mut self) -> Result<(), Ending> {
        let (proxy, address) = (Arc::clone(&self.proxy), self.peer.ip());
        let is_full = || proxy.context.admission.lock().has_max_connections();
        self.unless_displaced(async { while is_full() && proxy.make_room(Some(address)).await {} }).await?;
        proxy.context.admission.lock().connect().map_err(Ending::Refused)?;
        self.is_counted = true;
        Ok(())
    }

    /// Ready once, when another connection needs its place.
    pub(super) fn poll_displaced(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.displacement.is_terminated() {
            return Poll::Pending;
        }
        self.successor = ready!(Pin::new(&mut self.displacement).poll(cx)).ok();
        if self.successor.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(super) async fn unless_displaced<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Ending> {
        let mut work = pin!(work);
        poll_fn(|cx| match self.poll_displaced(cx) {
            Poll::Ready(()) => Poll::Ready(Err(Ending::Displaced)),
            Poll::Pending => work.as_mut().poll(cx).map(Ok),
        })
        .await
    }

    /// Its client's socket is closed. The node's stays until the answers are in, for which no newcomer should wait.
    pub(super) fn give_way_if_asked(&mut self) {
        if self.successor.is_some() {
            self.give_way();
        }
    }

    fn give_way(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            self.proxy.context.admission.lock().disconnect();
        }
        self.successor = None;
    }

    pub(super) fn on_login(&mut self) {
        if std::mem::take(&mut self.is_stranger) {
            self.proxy.connections.lock().on_login(self.visit);
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.proxy.connections.lock().leave(self.peer.ip(), self.visit);
        self.give_way();
    }
}

impl Proxy {
    pub(super) fn welcome(self: &Arc<Self>, client: TcpStream, peer: SocketAddr, arrival: Arrival) {
        let (displacer, displacement) = oneshot::channel();
        let visit = self.connections.lock().enter(peer.ip(), displacer, self.now());
        let visitor = Visitor {
            proxy: Arc::clone(self),
            peer,
            visit,
            is_stranger: true,
            is_counted: false,
            displacement,
            successor: None,
        };
        match self.workers.next() {
            None => tokio::spawn(visitor.serve(client, arrival)),
            Some(worker) => {
                let _inside = worker.enter();
                let Ok(client) = client.into_std().and_then(TcpStream::from_std) else { return };
                tokio::spawn(visitor.serve(client, arrival))
            }
        };
    }

    /// Logs why the system will not give it a socket.
    pub(super) fn complain(&self, error: &io::Error) {
        let (mut last, now) = (self.last_complaint.lock(), self.now());
        if last.is_none_or(|last| now - last >= COMPLAIN_EVERY) {
            *last = Some(now);
            tracing::error!(%error, "cannot accept connections");
        }
    }

    /// False if no connection should give way.
    pub(super) async fn make_room(&self, newcomer: Option<IpAddr>) -> bool {
        let Some(displacer) = self.connections.lock().displace(newcomer, self.now()) else { return false };
        let (successor, freed) = oneshot::channel();
        // Either fails only because the connection has given way.
        _ = displacer.send(successor);
        _ = freed.await;
        true
    }
}
