//! The addresses at which clients are accepted.

use std::{
    collections::{HashMap, HashSet},
    io, iter,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::AbortHandle,
};

use super::{Proxy, client::Arrival, dial::lacks_descriptors};
use crate::{liveness::LIVENESS, topology::Entrance};

/// Room for the connections of many drivers that reconnect at once. The system may allow less.
const BACKLOG: u32 = 4096;

/// Accepting fails when there are no file descriptors left, and would fail again at once.
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The task that accepts at each of a sidecar's addresses for its nodes. `None` where binding has failed.
#[derive(Debug, Default)]
pub(super) struct Homes(Mutex<HashMap<SocketAddr, Option<AbortHandle>>>);

/// Every listener lets a later process share its address. Only one that is to `take_over` does so itself, so
/// that a second proxy started by mistake fails.
pub(crate) fn bind(address: SocketAddr, take_over: bool) -> io::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(take_over)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        SockRef::from(&listener).set_reuse_port(true).map(|()| listener)
    };
    listen().map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
}

impl Proxy {
    pub(super) async fn accept(self: Arc<Self>, listener: TcpListener, entrance: Entrance) {
        while let Some(accepted) = self.closed.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((client, peer)) => {
                    self.welcome(client, peer, Arrival::Accepted(entrance));
                    // In a storm of connections, requests would otherwise wait behind a hundred new ones.
                    tokio::task::yield_now().await;
                }
                Err(error) if lacks_descriptors(&error) && self.make_room(None).await => {}
                Err(error) => {
                    self.complain(&error);
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
        // Closing the listener would reset the connections that the system has already accepted. The bound is
        // above what its queue holds, and ends the loop if clients keep coming.
        let Ok(listener) = listener.into_std() else { return };
        for (client, peer) in iter::from_fn(|| listener.accept().ok()).take(2 * BACKLOG as usize) {
            if let Ok(client) = client.set_nonblocking(true).and_then(|()| TcpStream::from_std(client)) {
                self.welcome(client, peer, Arrival::Accepted(entrance));
            }
        }
    }

    /// Listens at the address of each node that the ring knows, and at no other.
    pub(super) fn bind_homes(self: &Arc<Self>) {
        if self.closed.is_cancelled() {
            return;
        }
        let mut homes = self.homes.0.lock();
        let wanted: HashSet<_> = self.context.ring.lock().homes().collect();
        homes
            .extract_if(|home, _| !wanted.contains(home))
            .filter_map(|(_, task)| task)
            .for_each(|task| task.abort());
        for home in wanted {
            let known = homes.get(&home);
            if known.is_some_and(Option::is_some) {
                continue;
            }
            let listener = bind(home, self.takes_over).inspect_err(|error| {
                if known.is_none() {
                    tracing::error!(%error, "drivers cannot reach one of the nodes");
                }
            });
            let accept = |listener| Arc::clone(self).accept(listener, Entrance::Home(home.ip()));
            homes.insert(
                home,
                listener
                    .ok()
                    .map(|listener| LIVENESS.spawn_finite("accept", accept(listener)).abort_handle()),
            );
        }
    }
}
