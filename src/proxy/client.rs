//! The life of one client: being counted, getting a node, and being reported when it ends.

use std::{future::poll_fn, net::IpAddr, sync::Arc, task::Poll};

use tokio::{net::TcpStream, time::timeout};

use super::{Proxy, crowding::Visitor, dial::tune, handover::Moved, relay::Relay, socket::Socket};
use crate::{
    config::Secrets,
    policy::Limit,
    session::{BASE_MEMORY, Ending, Ends, Handover, Session, Shown},
    telemetry::Closed,
    tls::Connector,
    topology::{Entrance, NodeKey, rewrite::Link, settings::Mode},
};

/// One of a node's connections in the ring.
struct Attached<'a> {
    proxy: &'a Proxy,
    node: NodeKey,
    established: bool,
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.proxy.context.ring.lock().detach(self.node, self.established);
    }
}

/// How a client came.
#[derive(Debug)]
pub(super) enum Arrival {
    Accepted(Entrance),
    /// From another process, with its node's socket.
    Moved(Box<Moved>, std::net::TcpStream),
}

/// A client and its node, both connected.
struct Pair<'a> {
    relay: Relay,
    ends: Ends,
    /// `None` if the client has yet to log in.
    handover: Option<Handover>,
    attached: Attached<'a>,
}

type Begun<'a> = (Box<Session>, Box<Relay>, Attached<'a>);

impl Visitor {
    /// A task is as large as all that its future ever holds, and an `async fn` holds its arguments twice. So this is
    /// none, and what an idle connection does not need is boxed.
    pub(super) fn serve(mut self, client: TcpStream, arrival: Arrival) -> impl Future<Output = ()> {
        let arrival = Box::new((client, arrival));
        async move {
            let proxy = Arc::clone(&self.proxy);
            if let Some((session, mut relay, _attached)) = Box::pin(self.begin(&proxy, arrival)).await {
                relay.run(&mut self, session).await;
            }
        }
    }

    /// Reports a client that gets no session.
    async fn begin<'a>(&mut self, proxy: &'a Proxy, arrival: Box<(TcpStream, Arrival)>) -> Option<Begun<'a>> {
        let (client, arrival) = *arrival;
        let mut closed =
            Closed { ending: Ending::ClientLeft, client: self.peer, tenant: None, node: None, detail: None };
        let begun = proxy.begin_session(self, client, arrival, &mut closed).await;
        begun.map_err(|ending| proxy.telemetry.record_closed(Closed { ending, ..closed })).ok()
    }
}

impl Proxy {
    async fn begin_session(
        &self,
        visitor: &mut Visitor,
        client: TcpStream,
        arrival: Arrival,
        closed: &mut Closed,
    ) -> Result<Begun<'_>, Ending> {
        visitor.count().await?;
        let mut memory = self.context.memory.account();
        if !memory.try_grow(BASE_MEMORY) {
            return Err(self.refuse_for_memory());
        }
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let Pair { relay, ends, handover, attached } = match arrival {
            Arrival::Accepted(entrance) => {
                visitor.unless_displaced(self.pair_up(client, entrance, closed)).await??
            }
            Arrival::Moved(moved, node) => self.adopt(client, node, *moved).ok_or(Ending::NodeUnreachable)?,
        };
        closed.node = Some(Arc::clone(&ends.node));

        let mut session = Box::new(Session::new(Arc::clone(&self.context), ends, memory, waker, self.now()));
        if let Some(handover) = handover {
            session.resume(handover)?;
        }
        Ok((session, relay.into(), attached))
    }

    pub(super) fn refuse_for_memory(&self) -> Ending {
        Ending::Refused(self.context.admission.lock().refuse_connection(Limit::Memory))
    }

    async fn pair_up(
        &self,
        mut client: TcpStream,
        entrance: Entrance,
        closed: &mut Closed,
    ) -> Result<Pair<'_>, Ending> {
        let dialled = tune(&client).and_then(|()| client.local_addr()).map_err(|_| Ending::ClientLeft)?;
        let named = self.hear_balancer(&mut client, closed).await?;
        let dialled = named.map_or(dialled, |named| named.balancer);
        closed.client = named.map_or(closed.client, |named| named.client);
        let (client, certificate) = self.greet(client, &mut closed.detail).await?;
        // Read once, so that the certificate that the session is told of is the one that was shown.
        let secrets = self.secrets();
        let found = timeout(
            self.context.timeouts().handshake,
            self.find_node(entrance, closed.client.ip(), &secrets),
        )
        .await;
        let (node, name, attached) = found.ok().flatten().ok_or(Ending::NodeUnreachable)?;
        let shown_to_node = match self.topology.mode {
            _ if !secrets.connector.as_ref().is_some_and(Connector::has_certificate) => Shown::Nothing,
            Mode::Sidecar => Shown::Applications,
            Mode::Colocated | Mode::Gateway => Shown::Proxys,
        };
        let ends = Ends {
            client: closed.client.ip(),
            certificate,
            shown_to_node,
            is_plain: matches!((&client, &node), (Socket::Plain(_), Socket::Plain(_))),
            link: Link::new(attached.node, dialled.ip().to_canonical()),
            node: name,
        };
        Ok(Pair { relay: Relay::new(client, node, closed.client.port()), ends, handover: None, attached })
    }

    fn adopt(&self, client: TcpStream, node: std::net::TcpStream, moved: Moved) -> Option<Pair<'_>> {
        let node = TcpStream::from_std(node).ok()?;
        let key = self.context.ring.lock().adopt(&moved.node, self.now())?;
        let ends = Ends {
            client: moved.client.ip(),
            certificate: Vec::new(),
            shown_to_node: Shown::Nothing,
            is_plain: true,
            link: Link::new(key, moved.dialled),
            node: moved.node.to_string().into(),
        };
        Some(Pair {
            relay: Relay::new(Socket::Plain(client), Socket::Plain(node), moved.client.port()),
            ends,
            handover: Some(moved.session),
            attached: Attached { proxy: self, node: key, established: true },
        })
    }

    async fn find_node(
        &self,
        entrance: Entrance,
        client: IpAddr,
        secrets: &Secrets,
    ) -> Option<(Socket, Arc<str>, Attached<'_>)> {
        let targets = self.context.ring.lock().routes(entrance);
        for target in targets {
            let name = target.dial.to_string();
            if !self.context.admission.lock().may_dial(&name, self.now()) {
                continue;
            }
            self.context.ring.lock().attach(target.key);
            let mut attached = Attached { proxy: self, node: target.key, established: false };
            let Some(socket) = self.dial_with(&target, Some(client), secrets).await else { continue };
            attached.established = self.context.ring.lock().establish(target.key, entrance);
            if attached.established {
                return Some((socket, name.into(), attached));
            }
        }
        None
    }
}
