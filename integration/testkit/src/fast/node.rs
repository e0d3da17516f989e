//! A node that answers at once, on one thread.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
};

use bytes::BufMut;
use cql_throttle::protocol::{
    Opcode,
    compression::{Codec, plain_body},
    envelope::RESPONSE,
};
use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
};

use super::peer::{Dialect, Peer, put_long, put_short};

/// Statements that are answered with 1 MiB, with a type nested 100,000 deep, and by closing the connection.
pub const LARGE_ANSWER: &str = "SELECT large";
pub const NESTED_TYPE: &str = "SELECT nested";
pub const HANG_UP: &str = "SELECT nothing";

pub struct Node {
    pub address: SocketAddr,
    _runtime: Runtime,
}

impl Node {
    pub fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into()).and_then(|()| socket.listen(4096))
        });
        let listener = listener.unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket));
            }
        });
        Self { address, _runtime: runtime }
    }
}

fn is(request: &[u8], statement: &str) -> bool {
    request.get(4..).is_some_and(|text| text.starts_with(statement.as_bytes()))
}

/// A statement with two blobs for markers, of which the first is the partition key.
fn prepared(request: &[u8], version: u8) -> Vec<u8> {
    let (mut body, mut hasher) = (vec![0, 0, 0, 4], DefaultHasher::new());
    request.hash(&mut hasher);
    (0..=u8::from(version == 5)).for_each(|_| put_short(&mut body, &hasher.finish().to_be_bytes().repeat(2)));
    [1, 2].into_iter().for_each(|number| body.put_u32(number));
    if version > 3 {
        body.put_u32(1);
        body.put_u16(0);
    }
    ["app", "data"].iter().for_each(|name| put_short(&mut body, name.as_bytes()));
    for column in ["k", "v"] {
        put_short(&mut body, column.as_bytes());
        body.extend([0, 0x20].repeat(if is(request, NESTED_TYPE) { 100_000 } else { 0 }));
        body.put_u16(3);
    }
    [4, 0].into_iter().for_each(|number| body.put_u32(number));
    body
}

async fn serve(socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut peer = Peer::new(socket);
    let startup = peer.receive().await?;
    let codec = [3, 6].into_iter().find_map(|len| startup.body().windows(len).find_map(Codec::named));
    let dialect = Dialect { v5: startup.header.version == 5, lz4: codec == Some(Codec::Lz4) };
    let version = startup.header.version | RESPONSE;
    peer.push(&peer.encode(version, Opcode::Ready, &[]), startup.header.stream);
    peer.switch_to(dialect);

    // One row, with no metadata.
    let rows = |peer: &Peer<_>, size| {
        let mut body = [2u32, 4, 1, 1].map(u32::to_be_bytes).concat();
        put_long(&mut body, &vec![b'x'; size]);
        peer.encode(version, Opcode::Result, &body)
    };
    let usual = rows(&peer, 100);
    loop {
        let request = peer.receive().await?;
        let (stream, body) = (request.header.stream, || plain_body(&request, codec, 1 << 30).unwrap());
        match request.header.opcode() {
            Some(Opcode::Prepare) => {
                let prepared = prepared(&body(), startup.header.version);
                peer.push(&peer.encode(version, Opcode::Result, &prepared), stream);
            }
            Some(Opcode::Query) if is(&body(), HANG_UP) => return Ok(()),
            Some(Opcode::Query) if is(&body(), LARGE_ANSWER) => {
                peer.push(&rows(&peer, 1 << 20), stream);
                peer.flush().await?;
            }
            _ => peer.push(&usual, stream),
        }
    }
}
