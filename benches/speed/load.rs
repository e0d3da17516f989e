//! Closed-loop prepared requests, on one thread.

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use bytes::{BufMut, Bytes};
use cql_throttle::protocol::Opcode;
use hdrhistogram::Histogram;
use testkit::fast::{Dialect, Peer, put_long, put_short};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    runtime::{Builder, Runtime},
    task::JoinSet,
};
use tokio_rustls::TlsConnector;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub connections: usize,
    /// On each connection.
    pub in_flight: i16,
    pub dialect: Dialect,
    /// The bytes of each request's second value.
    pub size: usize,
    /// The connections take turns at these many application names.
    pub tenants: usize,
    /// That each connection prepares and takes turns at.
    pub statements: usize,
}

impl Workload {
    pub const PIPELINED: Self = Self {
        connections: 4,
        in_flight: 32,
        dialect: Dialect { v5: false, lz4: false },
        size: 100,
        tenants: 2,
        statements: 1,
    };
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

struct Connection {
    peer: Peer<Box<dyn Socket>>,
    requests: Vec<Bytes>,
}

#[derive(Debug)]
pub struct Outcome {
    pub results: u64,
    pub errors: u64,
    pub took: Duration,
    /// In nanoseconds, of the requests on stream 0.
    pub latency: Histogram<u64>,
}

impl Outcome {
    fn new() -> Self {
        Self { results: 0, errors: 0, took: Duration::ZERO, latency: Histogram::new(3).unwrap() }
    }
}

/// Its connections stay open between runs.
pub struct Load {
    connections: Vec<Connection>,
    in_flight: i16,
    runtime: Runtime,
}

impl Connection {
    async fn open(
        address: SocketAddr,
        tls: Option<&TlsConnector>,
        workload: Workload,
        number: usize,
    ) -> io::Result<Self> {
        let (socket, dialect, version) =
            (TcpStream::connect(address).await?, workload.dialect, workload.dialect.version());
        socket.set_nodelay(true)?;
        let mut peer = Peer::<Box<dyn Socket>>::new(match tls {
            Some(tls) => Box::new(tls.connect("proxy".try_into().unwrap(), socket).await?),
            None => Box::new(socket),
        });
        let name = format!("tenant{}", number % workload.tenants);
        let options = ["CQL_VERSION", "3.0.0", "APPLICATION_NAME", &name, "COMPRESSION", "lz4"];
        let mut startup = vec![0, 2 + u8::from(dialect.lz4)];
        options
            .iter()
            .take(4 + 2 * usize::from(dialect.lz4))
            .for_each(|word| put_short(&mut startup, word.as_bytes()));
        peer.push(&peer.encode(version, Opcode::Startup, &startup), 0);
        peer.receive().await?;
        peer.switch_to(dialect);

        let mut requests = Vec::new();
        for statement in 0..workload.statements {
            let mut body = Vec::new();
            put_long(
                &mut body,
                format!("SELECT v{statement} FROM app.data WHERE k = ? AND v = ?").as_bytes(),
            );
            body.put_bytes(0, 4 * usize::from(dialect.v5));
            peer.push(&peer.encode(version, Opcode::Prepare, &body), 0);
            let answer = peer.receive().await?;
            let codec = dialect.lz4.then_some(cql_throttle::protocol::compression::Codec::Lz4);
            let answer = cql_throttle::protocol::compression::plain_body(&answer, codec, 1 << 20).unwrap();
            // The ids, the consistency level ONE, the flags for values and no metadata, and two values.
            let mut body = answer[4..4 + 18 * (1 + usize::from(dialect.v5))].to_vec();
            body.put_u16(1);
            body.put_uint(3, if dialect.v5 { 4 } else { 1 });
            body.put_u16(2);
            put_long(&mut body, &(number as u128).to_be_bytes());
            put_long(&mut body, &(0..workload.size).map(|_| fastrand::u8(b'a'..=b'h')).collect::<Vec<_>>());
            requests.push(peer.encode(version, Opcode::Execute, &body));
        }
        Ok(Self { peer, requests })
    }

    async fn drive(&mut self, in_flight: i16, until: Instant) -> io::Result<Outcome> {
        let (mut outcome, mut requests, mut sent) =
            (Outcome::new(), self.requests.iter().cycle(), Instant::now());
        (0..in_flight).for_each(|stream| self.peer.push(requests.next().unwrap(), stream));
        let (mut unanswered, mut sending) = (in_flight, true);
        while unanswered > 0 {
            let header = self.peer.receive().await?.header;
            *if header.opcode() == Some(Opcode::Result) {
                &mut outcome.results
            } else {
                &mut outcome.errors
            } += 1;
            if header.stream == 0 {
                let now = Instant::now();
                outcome.latency += (now - std::mem::replace(&mut sent, now)).as_nanos() as u64;
                sending = now < until;
            }
            if sending {
                self.peer.push(requests.next().unwrap(), header.stream);
            } else {
                unanswered -= 1;
            }
        }
        Ok(outcome)
    }
}

impl Load {
    pub fn connect(address: SocketAddr, tls: Option<&TlsConnector>, workload: Workload) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let open = |number| runtime.block_on(Connection::open(address, tls, workload, number)).unwrap();
        Self {
            connections: (0..workload.connections).map(open).collect(),
            in_flight: workload.in_flight,
            runtime,
        }
    }

    pub fn run(&mut self, time: Duration) -> Outcome {
        let (began, in_flight, mut tasks, mut all) =
            (Instant::now(), self.in_flight, JoinSet::new(), Outcome::new());
        self.runtime.block_on(async {
            for mut connection in self.connections.drain(..) {
                tasks.spawn(
                    async move { (connection.drive(in_flight, began + time).await.unwrap(), connection) },
                );
            }
            for (outcome, connection) in tasks.join_all().await {
                (all.results, all.errors) = (all.results + outcome.results, all.errors + outcome.errors);
                all.latency += outcome.latency;
                self.connections.push(connection);
            }
        });
        Outcome { took: began.elapsed(), ..all }
    }
}
