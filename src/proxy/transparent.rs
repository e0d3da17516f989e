//! Sockets that use an address which is not the proxy's: the node's port, or a client's address.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    ops::Range,
};

use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};

use super::netfilter::DIALLED_MARK;

/// Below those that systems give their clients. A connection from the client itself with the same port would have
/// the same four numbers as the proxy's.
const SOURCE_PORTS: Range<u16> = 1024..32768;

/// Enough for one client with 25,000 connections.
const PORT_TRIES: usize = 64;

#[cfg(target_os = "linux")]
pub(super) fn allow_any_address(socket: &SockRef<'_>) -> io::Result<()> {
    socket.set_ip_transparent_v4(true)
}

#[cfg(target_os = "linux")]
fn mark(socket: &SockRef<'_>) -> io::Result<()> {
    socket.set_mark(DIALLED_MARK)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn allow_any_address(_: &SockRef<'_>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
use allow_any_address as mark;

fn marked_socket(node: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if node.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    mark(&SockRef::from(&socket))?;
    Ok(socket)
}

/// Dials past the redirect, and from the `client`'s address if there is one that can reach the node.
pub(super) async fn connect(node: SocketAddr, client: Option<IpAddr>) -> io::Result<TcpStream> {
    let client = client.map(|ip| ip.to_canonical());
    let Some(client) = client.filter(|ip| ip.is_ipv4() == node.is_ipv4() && !ip.is_loopback()) else {
        return marked_socket(node)?.connect(node).await;
    };
    for _ in 0..PORT_TRIES {
        let socket = marked_socket(node)?;
        allow_any_address(&SockRef::from(&socket))?;
        // So that a server on this machine can still listen at the port.
        socket.set_reuseaddr(true)?;
        let outcome = match socket.bind(SocketAddr::new(client, fastrand::u16(SOURCE_PORTS))) {
            Ok(()) => socket.connect(node).await,
            Err(error) => Err(error),
        };
        let is_taken = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable)
        };
        if !outcome.as_ref().is_err_and(is_taken) {
            return outcome;
        }
    }
    // The node then sees the proxy's address, which is better than no connection.
    marked_socket(node)?.connect(node).await
}
