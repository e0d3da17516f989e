//! The PROXY protocol, with which a load balancer names the client before the client's own bytes.

use std::{io, net::SocketAddr};

use ppp::{HeaderResult, PartialResult, v1, v2};
use tokio::{io::AsyncReadExt, net::TcpStream};

/// Far more than load balancers send with their extensions.
const MAX_HEADER: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(super) struct Addresses {
    pub client: SocketAddr,
    /// What the client dialled.
    pub balancer: SocketAddr,
}

/// Reads the header and no byte more. `None` if it names no client, as for the balancer's own health checks.
pub(super) async fn read_header(socket: &mut TcpStream) -> io::Result<Option<Addresses>> {
    let mut header = Vec::new();
    loop {
        let known = header.len();
        let mut more = [0; 256];
        let count = socket.peek(&mut more).await?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        header.extend(more.iter().take(count));
        let parsed = parse(&header)?;
        let own = parsed.map_or(count, |(len, _)| len.saturating_sub(known));
        socket.read_exact(more.get_mut(..own).unwrap_or_default()).await?;
        match parsed {
            Some((_, addresses)) => return Ok(addresses),
            None if header.len() >= MAX_HEADER => return Err(io::Error::other("the header is too long")),
            None => {}
        }
    }
}

/// The header's length and what it says, or `None` if it is not whole yet.
fn parse(bytes: &[u8]) -> io::Result<Option<(usize, Option<Addresses>)>> {
    macro_rules! addresses {
        ($named:expr) => {
            Some(Addresses {
                client: ($named.source_address, $named.source_port).into(),
                balancer: ($named.destination_address, $named.destination_port).into(),
            })
        };
    }
    match HeaderResult::parse(bytes) {
        result if result.is_incomplete() => Ok(None),
        // The library takes an address that is cut short for a wrong one. A line of text is under 108 bytes.
        HeaderResult::V1(Err(_))
            if bytes.starts_with(b"PROXY") && !bytes.contains(&b'\n') && bytes.len() < 108 =>
        {
            Ok(None)
        }
        HeaderResult::V1(header) => {
            let header = header.map_err(io::Error::other)?;
            let addresses = match header.addresses {
                v1::Addresses::Tcp4(named) => addresses!(named),
                v1::Addresses::Tcp6(named) => addresses!(named),
                v1::Addresses::Unknown => None,
            };
            Ok(Some((header.header.len(), addresses)))
        }
        HeaderResult::V2(header) => {
            let header = header.map_err(io::Error::other)?;
            let addresses = match (header.command, header.addresses) {
                (v2::Command::Proxy, v2::Addresses::IPv4(named)) => addresses!(named),
                (v2::Command::Proxy, v2::Addresses::IPv6(named)) => addresses!(named),
                _ => None,
            };
            Ok(Some((header.len(), addresses)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_start_of_a_header_is_waited_on_and_what_follows_it_is_left() {
        let binary = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x0a\0\0\x07\x0a\0\0\x01\x30\x39\x23\x52";
        for header in [
            &b"PROXY TCP4 10.0.0.7 10.0.0.1 12345 9042\r\n"[..],
            b"PROXY TCP6 fd00::7 fd00::1 12345 9042\r\n",
            binary,
        ] {
            for len in 1..header.len() {
                assert!(parse(&header[..len]).unwrap().is_none(), "{len}");
            }
            let (len, addresses) = parse(&[header, b"\x04\0\xff\xfe\x05\r\n"].concat()).unwrap().unwrap();
            assert_eq!((len, addresses.unwrap().client.port()), (header.len(), 12345));
        }
    }
}
