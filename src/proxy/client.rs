//! The life of one client: being counted, getting a node, and being reported when it ends.

use std::{future::poll_fn, sync::Arc, task::Poll};

use tokio::net::TcpStream;

use super::{Proxy, crowding::Visitor, dial::tune, relay::relay, socket::Socket};
use crate::{
    admission::Limit,
    session::{BASE_MEMORY, Ending, Ends, Session},
    telemetry::Closed,
    topology::{Entrance, NodeKey, rewrite::Link},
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

impl Visitor {
    pub(super) async fn serve(mut self, client: TcpStream, entrance: Entrance) {
        let proxy = Arc::clone(&self.proxy);
        let mut closed =
            Closed { ending: Ending::ClientLeft, client: self.peer, tenant: None, node: None, detail: None };
        closed.ending =
            proxy.run_session(&mut self, client, entrance, &mut closed).await.unwrap_or_else(|ending| ending);
        proxy.telemetry.note_closed(closed);
    }
}

impl Proxy {
    /// `Err` if no session began.
    async fn run_session(
        self: &Arc<Self>,
        visitor: &mut Visitor,
        client: TcpStream,
        entrance: Entrance,
        closed: &mut Closed,
    ) -> Result<Ending, Ending> {
        visitor.count().await?;
        let mut memory = self.context.memory.account();
        if !memory.try_grow(BASE_MEMORY) {
            return Err(self.refuse_for_memory());
        }
        let dialled = tune(&client).and_then(|()| client.local_addr()).map_err(|_| Ending::ClientLeft)?;
        // Boxed, so that the task does not keep the room that these two need.
        let (client, certificate) =
            visitor.unless_displaced(Box::pin(self.greet(client, &mut closed.detail))).await??;
        let (node, name, attached) = visitor
            .unless_displaced(Box::pin(self.find_node(entrance)))
            .await?
            .ok_or(Ending::NodeUnreachable)?;
        closed.node = Some(Arc::clone(&name));

        let link = Link { node: attached.node, dialled: dialled.ip().to_canonical() };
        let ends = Ends { client: closed.client.ip(), certificate, link, node: name };
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let mut session = Session::new(Arc::clone(&self.context), ends, memory, waker, self.now());
        let ending = relay(visitor, &mut session, client, node, &mut closed.detail).await;
        closed.tenant = session.tenant().cloned();
        Ok(ending)
    }

    pub(super) fn refuse_for_memory(&self) -> Ending {
        Ending::Refused(self.context.admission.lock().refuse_connection(Limit::Memory))
    }

    async fn find_node(&self, entrance: Entrance) -> Option<(Socket, Arc<str>, Attached<'_>)> {
        let targets = self.context.ring.lock().routes(entrance);
        for target in targets {
            let name = target.dial.to_string();
            if !self.context.admission.lock().may_dial(&name, self.now()) {
                continue;
            }
            self.context.ring.lock().attach(target.key);
            let mut attached = Attached { proxy: self, node: target.key, established: false };
            let Some(socket) = self.dial(&target).await else { continue };
            attached.established = self.context.ring.lock().establish(target.key, entrance);
            if attached.established {
                return Some((socket, name.into(), attached));
            }
        }
        None
    }
}
