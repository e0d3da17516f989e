//! A node that answers at once or at a set rate, on one thread.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::BufMut;
use cql_throttle::protocol::Opcode;
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    runtime::{Builder, Handle, Runtime},
    time::sleep_until,
};

use super::{Peer, encode};
use crate::{
    Compression, Dialect, Message, Request,
    notation::Put,
    request::METADATA_ID,
    run,
    wire::{Envelope, RESPONSE, opcode},
};

/// Statements that are answered with 1 MiB, with a type nested 100,000 deep, and by closing the connection.
pub const LARGE_ANSWER: &str = "SELECT large";
pub const NESTED_TYPE: &str = "SELECT nested";
pub const HANG_UP: &str = "SELECT nothing";

/// The application whose connections are served apart, as if by another node, so that the others do not wait for them.
pub const APART: &str = "apart";

pub struct Node {
    pub address: SocketAddr,
    _runtimes: [Runtime; 2],
}

struct Server {
    each: Duration,
    free_at: Mutex<Instant>,
}

impl Server {
    /// When the next request will have been served, if that is far enough off for a timer.
    fn take_turn(&self) -> Option<Instant> {
        const TIMER: Duration = Duration::from_millis(1);
        let now = (!self.each.is_zero()).then(Instant::now)?;
        let mut free_at = self.free_at.lock();
        // A timer that was late has cost no capacity.
        *free_at = (*free_at).max(now - TIMER) + self.each;
        (*free_at > now + TIMER).then(|| *free_at - TIMER)
    }
}

/// For a thread that stands in for another machine: it gets a core only when nothing else wants one.
pub fn give_way() {
    let thread = fs::read_link("/proc/thread-self").unwrap();
    let (code, _, error) =
        run(Command::new("chrt").args(["--idle", "--pid", "0"]).arg(thread.file_name().unwrap()));
    assert_eq!(code, 0, "{error}");
}

impl Node {
    pub fn start() -> Self {
        Self::taking(Duration::ZERO)
    }

    /// One that takes this long for each request, of all its connections in turn.
    pub fn taking(each: Duration) -> Self {
        let server = Arc::new(Server { each, free_at: Mutex::new(Instant::now()) });
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into()).and_then(|()| socket.listen(4096))
        });
        let listener = listener.unwrap();
        let address = listener.local_addr().unwrap();
        let apart = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let handle = apart.handle().clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(greet(socket, Arc::clone(&server), handle.clone()));
            }
        });
        Self { address, _runtimes: [runtime, apart] }
    }
}

fn is(request: &[u8], statement: &str) -> bool {
    request.get(4..).is_some_and(|text| text.starts_with(statement.as_bytes()))
}

/// A statement with two blobs for markers, of which the first is the partition key.
pub fn prepared(request: &[u8], version: u8) -> Vec<u8> {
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

async fn greet(socket: TcpStream, server: Arc<Server>, apart: Handle) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut peer = Peer::new(socket);
    let startup = peer.receive().await?;
    let Message::Startup(options) = Request::parse(&peer.unpack(&startup)).message else {
        panic!("STARTUP must come first")
    };
    let option = |name| options.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
    let compression = Compression::named(option("COMPRESSION"));
    let dialect = Dialect { version: startup.header.version, compression, beta: false };
    peer.push(&answer(dialect, opcode::READY, vec![]).to_bytes(), startup.header.stream);
    peer.switch_to(dialect);
    let serving = serve(peer, dialect, server);
    if option("APPLICATION_NAME") == Some(APART) {
        apart
            .spawn(async {
                give_way();
                serving.await
            })
            .await?
    } else {
        serving.await
    }
}

fn answer(dialect: Dialect, opcode: u8, body: Vec<u8>) -> Envelope {
    Envelope { version: dialect.version | RESPONSE, flags: 0, stream: 0, opcode, body }
}

async fn serve(mut peer: Peer<TcpStream>, dialect: Dialect, server: Arc<Server>) -> io::Result<()> {
    let result = |body| encode(dialect, answer(dialect, opcode::RESULT, body));
    // One row, with no metadata.
    let rows = |size| {
        let mut body = [2u32, 4, 1, 1].map(u32::to_be_bytes).concat();
        body.put_long_bytes(&vec![b'x'; size]);
        result(body)
    };
    let (usual, mut large) = (rows(100), None);
    loop {
        let request = peer.receive().await?;
        let stream = request.header.stream;
        if let Some(done) = server.take_turn() {
            peer.flush().await?;
            sleep_until(done.into()).await;
        }
        match request.header.opcode() {
            Some(Opcode::Prepare) => {
                peer.push(&result(prepared(&peer.unpack(&request).body, dialect.version)), stream);
            }
            Some(Opcode::Query) => match peer.unpack(&request).body {
                body if is(&body, HANG_UP) => return Ok(()),
                body if is(&body, LARGE_ANSWER) => {
                    peer.push(large.get_or_insert_with(|| rows(1 << 20)), stream);
                    peer.flush().await?;
                }
                _ => peer.push(&usual, stream),
            },
            _ => peer.push(&usual, stream),
        }
    }
}
