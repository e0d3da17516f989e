//! A node that answers at once, on one thread.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
};

use bytes::BufMut;
use cql_throttle::protocol::{Opcode, envelope::RESPONSE};
use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
};

use crate::peer::{Dialect, Peer, put_long, put_short};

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

/// A statement with two blobs for markers, of which the first is the partition key.
fn prepared(request: &[u8], v5: bool) -> Vec<u8> {
    let (mut body, mut hasher) = (vec![0, 0, 0, 4], DefaultHasher::new());
    request.hash(&mut hasher);
    (0..=u8::from(v5)).for_each(|_| put_short(&mut body, &hasher.finish().to_be_bytes().repeat(2)));
    [1, 2, 1].into_iter().for_each(|number| body.put_u32(number));
    body.put_u16(0);
    ["app", "data"].iter().for_each(|name| put_short(&mut body, name.as_bytes()));
    for column in ["k", "v"] {
        put_short(&mut body, column.as_bytes());
        body.put_u16(3);
    }
    [4, 0].into_iter().for_each(|number| body.put_u32(number));
    body
}

async fn serve(socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut peer = Peer::new(socket);
    let startup = peer.receive().await?;
    let dialect = Dialect {
        v5: startup.header.version == 5,
        lz4: startup.body().windows(3).any(|word| word == b"lz4"),
    };
    let version = dialect.version() | RESPONSE;
    peer.push(&peer.encode(version, Opcode::Ready, &[]), startup.header.stream);
    peer.switch_to(dialect);

    // One row of 100 bytes, with no metadata.
    let mut rows = [2u32, 4, 1, 1].map(u32::to_be_bytes).concat();
    put_long(&mut rows, &[b'x'; 100]);
    let rows = peer.encode(version, Opcode::Result, &rows);
    loop {
        let request = peer.receive().await?;
        match request.header.opcode() {
            Some(Opcode::Prepare) => {
                peer.push(
                    &peer.encode(version, Opcode::Result, &prepared(request.body(), dialect.v5)),
                    request.header.stream,
                );
            }
            _ => peer.push(&rows, request.header.stream),
        }
    }
}
