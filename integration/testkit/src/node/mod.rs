//! A mock Cassandra node, with a thread for each direction of each connection.
//!
//! Handshakes, `USE`, PREPARE and reads of the system tables are answered at once. Every other statement is
//! *work*: it takes one of the node's servers for the service time, and goes on if its connection closes.

mod connection;
mod servers;
mod statements;
mod tables;

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, Shutdown, SocketAddr, TcpStream},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use socket2::{Domain, Socket, Type};

pub use self::servers::Stats;
use self::{
    connection::{Connection, Outbox},
    servers::Servers,
    statements::Statement,
};
use super::{Request, await_eq, fresh_ip, notation::Put, wire::opcode};

/// The server whose versions and tables a node imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Cassandra5,
    /// v5 is a beta without segments, and there is no `peers_v2`.
    Cassandra3,
    /// No v5 and no `peers_v2`.
    Scylla,
}

/// What the system tables say about one node.
#[derive(Clone, Debug)]
pub struct Member {
    /// Each byte of its host id, and its answer to an ordinary read.
    pub number: u8,
    /// Where it tells clients to connect.
    pub advertised: SocketAddr,
    pub internode: IpAddr,
    pub datacenter: String,
    /// Each byte of its schema's version.
    pub schema: u8,
}

impl Member {
    pub const SCHEMA: u8 = 0x5C;
}

/// What a test may change at any time.
pub struct Settings {
    pub product: Product,
    pub passwords: bool,
    /// The class that it names when it asks for a password.
    pub authenticator: &'static str,
    /// Whether a client has a role whatever its token, or without one.
    pub logs_in_by_certificate: bool,
    pub supported: BTreeMap<String, Vec<String>>,
    /// Added to every RESULT from v4 on.
    pub warning: Option<String>,
    /// Work whose text holds this gets an error with this code.
    pub failing: Option<(&'static str, i32)>,
    /// Whether checking a password is work.
    pub slow_logins: bool,
    /// Whether reading the schema is work.
    pub slow_schema: bool,
    /// Work whose text holds this is never answered.
    pub swallowing: Option<&'static str>,
    /// Work whose text holds this is answered with Overloaded on stream 0, as by Cassandra 5.0.8 when it sheds.
    pub shedding: Option<&'static str>,
    /// Reads requests of every kind and answers none.
    pub frozen: bool,
    /// It closes a later connection that is silent for this long.
    pub idle_timeout: Option<Duration>,
    pub me: Member,
    pub peers: Vec<Member>,
}

/// One piece of work that reached the node.
#[derive(Clone, Debug)]
pub struct Executed {
    pub request: Request,
    pub stream: i16,
    pub user: Option<String>,
    /// The connection's keyspace when the request arrived.
    pub keyspace: Option<String>,
}

struct State {
    settings: Settings,
    servers: Servers,
    executed: Vec<Executed>,
    /// The options of each STARTUP so far.
    startups: Vec<BTreeMap<String, String>>,
    prepared: HashMap<Vec<u8>, Statement>,
    /// By the address of the other end.
    sockets: HashMap<SocketAddr, TcpStream>,
    registered: HashMap<SocketAddr, Outbox>,
    /// Received bytes that broke the protocol.
    faults: Vec<String>,
    peer_reads: usize,
    dropped: bool,
}

struct Shared {
    state: Mutex<State>,
    /// Wakes the thread that finishes work.
    schedule_changed: Condvar,
}

/// When dropped, it fails the test if anything that it received broke the protocol.
pub struct Node {
    address: SocketAddr,
    shared: Arc<Shared>,
    listener: Mutex<Option<(Socket, JoinHandle<()>)>>,
}

impl Node {
    /// Node 0 of a ring of one, which asks for passwords and does its work at once.
    pub fn start() -> Self {
        Self::start_at(0, SocketAddr::new(fresh_ip(), 0))
    }

    pub fn start_at(number: u8, address: SocketAddr) -> Self {
        let socket = listen(address);
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        let supported = [
            ("CQL_VERSION", &["3.4.7"][..]),
            ("COMPRESSION", &["snappy", "lz4"]),
            ("PROTOCOL_VERSIONS", &["3/v3", "4/v4", "5/v5"]),
        ];
        let settings = Settings {
            product: Product::Cassandra5,
            passwords: true,
            authenticator: "org.apache.cassandra.auth.PasswordAuthenticator",
            logs_in_by_certificate: false,
            supported: supported
                .map(|(key, list)| (key.into(), list.iter().map(|&v| v.into()).collect()))
                .into(),
            warning: None,
            failing: None,
            slow_logins: false,
            slow_schema: false,
            swallowing: None,
            shedding: None,
            frozen: false,
            idle_timeout: None,
            me: Member {
                number,
                advertised: address,
                internode: fresh_ip(),
                datacenter: "dc1".into(),
                schema: Member::SCHEMA,
            },
            peers: vec![],
        };
        let state = State {
            settings,
            servers: Servers::default(),
            executed: vec![],
            startups: vec![],
            prepared: HashMap::new(),
            sockets: HashMap::new(),
            registered: HashMap::new(),
            faults: vec![],
            peer_reads: 0,
            dropped: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), schedule_changed: Condvar::new() });
        let node = Self { address, shared: Arc::clone(&shared), listener: Mutex::new(None) };
        thread::spawn(move || finish_work(&shared));
        node.serve(socket);
        node
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn member(&self) -> Member {
        self.shared.state.lock().settings.me.clone()
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.shared.state.lock().settings);
    }

    /// Closes every connection and refuses new ones.
    pub fn stop(&self) {
        if let Some((socket, acceptor)) = self.listener.lock().take() {
            socket.shutdown(Shutdown::Both).unwrap();
            acceptor.join().unwrap();
        }
        for socket in self.shared.state.lock().sockets.values() {
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    pub fn restart(&self) {
        self.stop();
        self.serve(listen(self.address));
    }

    /// Applies to work that has not yet begun.
    pub fn set_capacity(&self, servers: usize, service_time: Duration) {
        self.with_servers(|pool, now| pool.set_capacity(servers, service_time, now));
    }

    /// From now on, so many percent of the answers wait this long once their work is done, as for a far or slow
    /// replica. They hold no server meanwhile.
    pub fn set_delay(&self, delay: Duration, percent: usize) {
        self.with_servers(|pool, now| pool.set_delay(delay, percent, now));
    }

    /// From now on, work stays in flight until it is released.
    pub fn hold(&self) {
        self.with_servers(|pool, _| pool.holding = true);
    }

    /// Lets the oldest `count` held requests go, and goes on holding the others.
    pub fn release(&self, count: usize) {
        self.with_servers(|pool, now| pool.release(count, now));
    }

    /// Lets everything go and stops holding.
    pub fn resume(&self) {
        self.with_servers(|pool, now| {
            pool.holding = false;
            pool.release(usize::MAX, now);
        });
    }

    pub fn stats(&self) -> Stats {
        self.with_servers(Servers::stats)
    }

    #[track_caller]
    pub fn await_in_flight(&self, expected: usize) {
        await_eq("the node's requests in flight", expected, || self.stats().in_flight);
    }

    /// All work so far, in the order of arrival.
    pub fn executed(&self) -> Vec<Executed> {
        self.shared.state.lock().executed.clone()
    }

    pub fn executed_streams(&self) -> Vec<i16> {
        self.shared.state.lock().executed.iter().map(|executed| executed.stream).collect()
    }

    /// How often a peers table has been read.
    pub fn peer_reads(&self) -> usize {
        self.shared.state.lock().peer_reads
    }

    pub fn startups(&self) -> Vec<BTreeMap<String, String>> {
        self.shared.state.lock().startups.clone()
    }

    #[track_caller]
    pub fn await_no_connections(&self) {
        await_eq("the node's number of connections", 0, || self.shared.state.lock().sockets.len());
    }

    pub fn evict_prepared(&self) {
        self.shared.state.lock().prepared.clear();
    }

    /// Sends a topology or status event to the clients that registered.
    pub fn announce(&self, change: &str, about: SocketAddr) {
        let mut body = Vec::new();
        body.put_string(if matches!(change, "UP" | "DOWN") { "STATUS_CHANGE" } else { "TOPOLOGY_CHANGE" });
        body.put_string(change);
        body.put_inet(about);
        for outbox in self.shared.state.lock().registered.values() {
            outbox.send(outbox.envelope(-1, opcode::EVENT, body.clone()));
        }
    }

    fn with_servers<T>(&self, act: impl FnOnce(&mut Servers, Instant) -> T) -> T {
        let result = act(&mut self.shared.state.lock().servers, Instant::now());
        self.shared.schedule_changed.notify_one();
        result
    }

    fn serve(&self, listener: Socket) {
        let (handle, shared) = (listener.try_clone().unwrap(), Arc::clone(&self.shared));
        let acceptor = thread::spawn(move || {
            while let Ok((socket, peer)) = listener.accept() {
                Connection::spawn(socket.into(), peer.as_socket().unwrap(), &shared);
            }
        });
        *self.listener.lock() = Some((handle, acceptor));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop();
        let mut state = self.shared.state.lock();
        state.dropped = true;
        self.shared.schedule_changed.notify_one();
        assert!(thread::panicking() || state.faults.is_empty(), "the node received {:?}", state.faults);
    }
}

fn listen(address: SocketAddr) -> Socket {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).unwrap();
    socket.listen(1024).unwrap();
    socket
}

fn finish_work(shared: &Shared) {
    let mut state = shared.state.lock();
    while !state.dropped {
        match state.servers.advance(Instant::now()) {
            Some(next) => _ = shared.schedule_changed.wait_until(&mut state, next),
            None => shared.schedule_changed.wait(&mut state),
        }
    }
}
