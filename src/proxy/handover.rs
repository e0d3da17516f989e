//! Hands open connections to the process that takes over the ports, so that drivers notice no upgrade.
//!
//! Each proxy listens on a Unix socket in Linux's abstract namespace, named after its address. One that stops looks
//! for another there, tells it the ring, and then sends it both sockets of each session. Messages are JSON, one to a
//! packet. Elsewhere than on Linux no such socket can be made, and connections are closed as in any drain.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Type};
use tokio::{
    io::Interest,
    net::{TcpStream, UnixListener, UnixStream},
    time::{sleep, timeout},
};

use super::{Proxy, client::Arrival, listeners::ACCEPT_RETRY, socket::Socket};
use crate::{
    session::{Handover, Session},
    topology::{KnownNode, settings::Contact},
};

/// A release that cannot read an earlier one's messages must have another number.
const FORMAT: u32 = 1;

/// How many processes can share an address and still find each other. An upgrade takes two.
const PLACES: u8 = 4;

/// Under what Linux lets one packet hold by default. A session with longer names than fit is closed.
const MAX_MESSAGE: usize = 128 * 1024;

/// A process that does not take the ring in this time is not sent any session.
const INTRODUCTION: Duration = Duration::from_secs(3);

#[derive(Debug, Serialize, Deserialize)]
enum Message {
    /// From the next process, once it is dialled.
    Terms {
        format: u32,
        layout: String,
        takes_plain: bool,
    },
    Node(KnownNode),
    EndOfRing,
    /// From the next process, once it accepts clients at every address.
    Listening,
    /// With the client's socket and the node's.
    Session(Box<Moved>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Moved {
    pub client: SocketAddr,
    pub dialled: IpAddr,
    pub node: Contact,
    pub session: Handover,
}

/// The connection to the other process.
#[derive(Debug)]
pub(super) struct Channel(UnixStream);

impl Channel {
    /// Any user can bind or dial an abstract name, and a session is logged in.
    fn checked(stream: UnixStream) -> io::Result<Self> {
        if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it runs as another user"));
        }
        Ok(Self(stream))
    }

    fn try_send(&self, message: &Message, sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        if bytes.len() > MAX_MESSAGE {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !sockets.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(sockets));
        }
        sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::empty())?;
        Ok(())
    }

    async fn send(&self, message: &Message) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, || self.try_send(message, &[])).await
    }

    /// `None` once the other process has closed it.
    async fn receive(&self, buffer: &mut [u8]) -> io::Result<Option<(Message, Vec<OwnedFd>)>> {
        let mut sockets = Vec::new();
        let read = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let received =
                recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::empty())?;
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(passed) = message {
                    sockets.extend(passed);
                }
            }
            Ok(received.bytes)
        };
        let len = self.0.async_io(Interest::READABLE, read).await?;
        let Some(bytes @ [_, ..]) = buffer.get(..len) else { return Ok(None) };
        Ok(Some((serde_json::from_slice(bytes)?, sockets)))
    }
}

fn packet_socket(listen: SocketAddr, place: u8) -> io::Result<(socket2::Socket, SockAddr)> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
    socket.set_nonblocking(true)?;
    Ok((socket, SockAddr::unix(format!("\0cql-throttle/{listen}/{place}"))?))
}

/// Takes the first place that is free, and says which.
pub(super) fn take_place(listen: SocketAddr) -> Option<(u8, UnixListener)> {
    let take = |place| {
        let (socket, name) = packet_socket(listen, place)?;
        socket.bind(&name)?;
        socket.listen(PLACES.into())?;
        UnixListener::from_std(OwnedFd::from(socket).into())
    };
    (0..PLACES).find_map(|place| Some((place, take(place).ok()?)))
}

/// The other processes that listen at this address.
pub(super) fn others(listen: SocketAddr, own: Option<u8>) -> impl Iterator<Item = UnixStream> {
    let dial = move |place| {
        let (socket, name) = packet_socket(listen, place)?;
        socket.connect(&name)?;
        UnixStream::from_std(OwnedFd::from(socket).into())
    };
    (0..PLACES).filter(move |place| Some(*place) != own).filter_map(move |place| dial(place).ok())
}

impl Proxy {
    /// Takes over from each process that asks.
    pub(super) async fn receive_sessions(self: Arc<Self>, listener: UnixListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let Ok(channel) = Channel::checked(stream) else { continue };
            if self.stopping.load(Relaxed) {
                continue;
            }
            let proxy = Arc::clone(&self);
            tokio::spawn(async move {
                if let Err(error) = proxy.take_over(&channel).await {
                    tracing::debug!(%error, "a handover ended early");
                }
            });
        }
    }

    async fn take_over(self: &Arc<Self>, channel: &Channel) -> io::Result<()> {
        let secrets = self.secrets();
        let takes_plain =
            secrets.connector.is_none() && secrets.acceptor.as_ref().is_none_or(|acceptor| acceptor.optional);
        let layout = self.context.ring.lock().layout();
        channel.send(&Message::Terms { format: FORMAT, layout, takes_plain }).await?;
        let mut buffer = vec![0; MAX_MESSAGE];
        while let Some((message, sockets)) = channel.receive(&mut buffer).await? {
            match message {
                Message::Node(node) => self.context.ring.lock().inherit(node, self.now()),
                Message::EndOfRing => {
                    self.bind_homes();
                    channel.send(&Message::Listening).await?;
                }
                Message::Session(moved) => {
                    if let Err(error) = self.receive_session(moved, sockets) {
                        self.complain(&error);
                    }
                }
                Message::Terms { .. } | Message::Listening => {
                    return Err(io::ErrorKind::InvalidData.into());
                }
            }
        }
        Ok(())
    }

    fn receive_session(self: &Arc<Self>, moved: Box<Moved>, sockets: Vec<OwnedFd>) -> io::Result<()> {
        // The system leaves out those for which this process has no room.
        let [client, node] = <[OwnedFd; 2]>::try_from(sockets).map_err(|_| {
            io::Error::other("no file descriptors are left for a connection that was handed over")
        })?;
        self.welcome(TcpStream::from_std(client.into())?, moved.client, Arrival::Moved(moved, node.into()));
        Ok(())
    }

    /// Tells the ring to a process that shares the ports. `Some` if that takes sessions too.
    pub(super) async fn find_successor(&self) -> Option<Channel> {
        for stream in others(self.listen, self.place) {
            match timeout(INTRODUCTION, self.introduce(stream)).await.unwrap_or_else(|late| Err(late.into()))
            {
                Ok(channel) => return Some(channel),
                Err(error) => {
                    tracing::warn!(%error, "another process at this address takes no open connections")
                }
            }
        }
        None
    }

    async fn introduce(&self, stream: UnixStream) -> io::Result<Channel> {
        let channel = Channel::checked(stream)?;
        let mut buffer = vec![0; MAX_MESSAGE];
        let Some((Message::Terms { format, layout, takes_plain }, _)) = channel.receive(&mut buffer).await?
        else {
            return Err(io::Error::other("it is stopping"));
        };
        if format != FORMAT {
            return Err(io::Error::other("its release hands over in another way"));
        }
        if layout != self.context.ring.lock().layout() {
            return Err(io::Error::other("it has other nodes, or shows them to drivers in another way"));
        }
        let nodes = self.context.ring.lock().known_nodes();
        for node in nodes {
            channel.send(&Message::Node(node)).await?;
        }
        channel.send(&Message::EndOfRing).await?;
        match channel.receive(&mut buffer).await? {
            Some((Message::Listening, _)) if takes_plain => Ok(channel),
            Some((Message::Listening, _)) => Err(io::Error::other("it uses TLS")),
            _ => Err(io::Error::other("it did not take the ring")),
        }
    }

    /// Sends the session to the next process, if it is ready for that.
    pub(super) fn offer(&self, session: &mut Session, peer: SocketAddr, sockets: [&Option<Socket>; 2]) {
        let (Some(channel), [Some(Socket::Plain(to_client)), Some(Socket::Plain(to_node))]) =
            (self.successor.get(), sockets)
        else {
            return;
        };
        let Some(handover) = session.handover() else { return };
        let link = session.link();
        let Some(node) = self.context.ring.lock().dial_of(link.node) else { return session.on_not_moved() };
        // Behind a load balancer, the socket does not have the client's address.
        let client = SocketAddr::new(session.client_address(), peer.port());
        let moved = Moved { client, dialled: link.dialled, node, session: handover };
        match channel.try_send(&Message::Session(moved.into()), &[to_client.as_fd(), to_node.as_fd()]) {
            Ok(()) => session.on_moved(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => session.on_not_moved(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_messages_of_format_1_are_read() {
        for text in [
            r#"{"Terms":{"format":1,"layout":"[]","takes_plain":true}}"#,
            r#"{"Node":{"dial":{"host":"db1","port":9042},"resolved":"10.0.0.1:9042","advertised":"10.0.0.1",
                "advertised_port":9042,"host_id":null,"datacenter":"dc1","left":false,"is_primary":true}}"#,
            r#""EndOfRing""#,
            r#""Listening""#,
            r#"{"Session":{"client":"10.0.0.7:40000","dialled":"10.0.0.1","node":{"host":"db1","port":9042},
                "session":{"version":5,"is_beta":false,"user":"app","keyspace":[107],"registered":true,
                "startup":{"codec":"Lz4","application":"shop","driver_name":"gocql","throw_on_overload":true}}}}"#,
        ] {
            let message: Message = serde_json::from_str(text).unwrap();
            let sent: serde_json::Value = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_value(message).unwrap(), sent);
        }
    }
}
