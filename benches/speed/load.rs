//! The floods of prepared requests that the scenarios send.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use testkit::{
    Dialect, Request,
    fast::{self, LARGE_ANSWER, Peer, Socket},
    load::{Flood, Report, Schedule},
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub connections: usize,
    /// On each connection.
    pub in_flight: usize,
    pub dialect: Dialect,
    /// The bytes of each request's second value.
    pub size: usize,
    /// The connections take turns at these many application names.
    pub tenants: usize,
    /// That each connection prepares and takes turns at.
    pub statements: usize,
    /// Whether it asks for pages of 1 MiB instead.
    pub has_pages: bool,
}

impl Workload {
    pub const PIPELINED: Self = Self {
        connections: 4,
        in_flight: 32,
        dialect: Dialect::V4,
        size: 100,
        tenants: 2,
        statements: 1,
        has_pages: false,
    };

    /// 10,000, or as many as a proxy has descriptors for.
    pub fn most_connections() -> usize {
        let (_, descriptors) = rlimit::Resource::NOFILE.get().unwrap();
        (descriptors / 2 - 100).min(10_000) as usize
    }

    pub fn connect(self, address: SocketAddr, tls: Option<&TlsConnector>) -> Flood {
        let mut flood = Flood::new(self.in_flight).unwrap();
        for number in 0..self.connections {
            flood.add(self.open(address, tls, number)).unwrap();
        }
        flood
    }

    async fn open(
        self,
        address: SocketAddr,
        tls: Option<&TlsConnector>,
        number: usize,
    ) -> io::Result<(Peer<Box<dyn Socket>>, Arc<[Bytes]>)> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut peer = Peer::<Box<dyn Socket>>::new(match tls {
            Some(tls) => Box::new(tls.connect("proxy".try_into().unwrap(), socket).await?),
            None => Box::new(socket),
        });
        let tenant = number % self.tenants;
        let options = vec![
            ("CQL_VERSION".into(), "3.0.0".into()),
            ("APPLICATION_NAME".into(), format!("tenant{tenant}")),
        ];
        peer.start(self.dialect, options).await?;

        let mut requests = Vec::new();
        for statement in 0..self.statements {
            let text = format!("SELECT v{statement} FROM app.data{tenant} WHERE k = ? AND v = ?");
            let id = peer.ask(&Request::prepare(&text)).await?.prepared_id();
            let key = (number as u128).to_be_bytes().into();
            let value = (0..self.size).map(|_| fastrand::u8(b'a'..=b'h')).collect();
            let request = Request { values: vec![key, value], skip_metadata: true, ..Request::execute(&id) };
            requests.push(fast::encode(self.dialect, request.envelope(self.dialect, 0)));
        }
        if self.has_pages {
            requests =
                vec![fast::encode(self.dialect, Request::query(LARGE_ANSWER).envelope(self.dialect, 0))];
        }
        Ok((peer, requests.into()))
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub report: Report,
    /// Until the last answer came.
    pub took: Duration,
}

pub fn run(flood: &mut Flood, time: Duration) -> Outcome {
    let began = Instant::now();
    let report = flood.run(Schedule::from_now(time), &CancellationToken::new()).unwrap();
    Outcome { report, took: began.elapsed() }
}
