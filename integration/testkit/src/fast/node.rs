//! A node that answers at once, on one thread.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
};

use bytes::BufMut;
use cql_throttle::protocol::Opcode;
use tokio::{
    net::TcpStream,
    runtime::{Builder, Runtime},
};

use super::{Peer, encode};
use crate::{
    Compression, Dialect, Message, Request,
    notation::Put,
    request::METADATA_ID,
    wire::{Envelope, RESPONSE, opcode},
};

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
    let mut body = vec![0, 0, 0, 4];
    let mut hasher = DefaultHasher::new();
    request.hash(&mut hasher);
    body.put_short_bytes(&hasher.finish().to_be_bytes().repeat(2));
    if version == 5 {
        body.put_short_bytes(&METADATA_ID);
    }
    [1, 2].into_iter().for_each(|number| body.put_u32(number));
    if version > 3 {
        body.put_u32(1);
        body.put_u16(0);
    }
    ["app", "data"].iter().for_each(|name| body.put_string(name));
    for column in ["k", "v"] {
        body.put_string(column);
        body.extend([0, 0x20].repeat(if is(request, NESTED_TYPE) { 100_000 } else { 0 }));
        body.put_u16(3);
    }
    [4, 0].into_iter().for_each(|number| body.put_u32(number));
    body
}

fn dialect_of(startup: &Envelope) -> Dialect {
    let Message::Startup(options) = Request::parse(startup).message else {
        panic!("STARTUP must come first")
    };
    let wanted = options.iter().find(|(key, _)| key == "COMPRESSION").map(|(_, name)| name.as_str());
    Dialect { version: startup.version, compression: Compression::named(wanted), beta: false }
}

async fn serve(socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut peer = Peer::new(socket);
    let startup = peer.receive().await?;
    let dialect = dialect_of(&peer.unpack(&startup));
    let answer =
        |opcode, body| Envelope { version: dialect.version | RESPONSE, flags: 0, stream: 0, opcode, body };
    peer.push(&answer(opcode::READY, vec![]).to_bytes(), startup.header.stream);
    peer.switch_to(dialect);

    let result = |body| encode(dialect, answer(opcode::RESULT, body));
    // One row, with no metadata.
    let rows = |size| {
        let mut body = [2u32, 4, 1, 1].map(u32::to_be_bytes).concat();
        body.put_long_bytes(&vec![b'x'; size]);
        result(body)
    };
    let usual = rows(100);
    loop {
        let request = peer.receive().await?;
        let stream = request.header.stream;
        match request.header.opcode() {
            Some(Opcode::Prepare) => {
                peer.push(&result(prepared(&peer.unpack(&request).body, dialect.version)), stream);
            }
            Some(Opcode::Query) => match peer.unpack(&request).body {
                body if is(&body, HANG_UP) => return Ok(()),
                body if is(&body, LARGE_ANSWER) => {
                    peer.push(&rows(1 << 20), stream);
                    peer.flush().await?;
                }
                _ => peer.push(&usual, stream),
            },
            _ => peer.push(&usual, stream),
        }
    }
}
