//! Starts a task for each client, and ends another's to make room when the proxy is full.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::net::TcpStream;

use super::Proxy;
use crate::{admission::doorway::Visit, session::Ending, telemetry::Closed, topology::Entrance};

const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

/// A connection's entry in the doorway.
pub(super) struct Visitor {
    pub proxy: Arc<Proxy>,
    pub peer: SocketAddr,
    visit: Visit,
    is_stranger: bool,
}

impl Visitor {
    pub fn note_login(&mut self) {
        if std::mem::take(&mut self.is_stranger) {
            self.proxy.doorway.lock().note_login(self.visit);
        }
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.proxy.doorway.lock().leave(self.peer.ip(), self.visit);
    }
}

impl Proxy {
    pub(super) fn welcome(self: &Arc<Self>, client: TcpStream, peer: SocketAddr, entrance: Entrance) {
        let visit = self.doorway.lock().enter(peer.ip(), self.now());
        let visitor = Visitor { proxy: Arc::clone(self), peer, visit, is_stranger: true };
        let task = match self.workers.next() {
            None => tokio::spawn(visitor.serve(client, entrance)),
            Some(worker) => {
                let _inside = worker.enter();
                let Ok(client) = client.into_std().and_then(TcpStream::from_std) else { return };
                tokio::spawn(visitor.serve(client, entrance))
            }
        };
        self.doorway.lock().attach(peer.ip(), visit, (peer, task));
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
        let Some((client, task)) = self.doorway.lock().displace(newcomer, self.now()) else { return false };
        task.abort();
        if task.await.is_err() {
            self.telemetry.note_closed(Closed {
                ending: Ending::Displaced,
                client,
                tenant: None,
                node: None,
                detail: None,
            });
        }
        true
    }
}
