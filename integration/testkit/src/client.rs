//! A blocking client that sends exactly what it is told to.

use std::{
    io::{self, ErrorKind, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    time::Duration,
};

use socket2::{Domain, SockRef, Socket, Type};

use super::{
    DEADLINE, Message, Reply, Request, Rows,
    wire::{Decoder, Dialect, Framing, opcode},
};

/// The one password that mock nodes accept, from any user.
pub const PASSWORD: &str = "correct-horse-battery";

/// The stream of `Client::ask`, above those that tests number themselves.
const ASK_STREAM: i16 = 32_000;

/// Who connects, and how.
#[derive(Clone, Debug)]
pub struct Login {
    user: String,
    dialect: Dialect,
    options: Vec<(String, String)>,
    source: Option<IpAddr>,
}

impl Login {
    /// It names a driver with a long timeout, so that its requests can sit out a busy machine.
    pub fn user(name: &str) -> Self {
        Self::unnamed_driver(name).option("DRIVER_NAME", "ScyllaDB Rust Driver")
    }

    pub fn unnamed_driver(name: &str) -> Self {
        let options = vec![("CQL_VERSION".into(), "3.0.0".into())];
        Self { user: name.into(), dialect: Dialect::V4, options, source: None }
    }

    pub fn dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    pub fn source(self, ip: IpAddr) -> Self {
        Self { source: Some(ip), ..self }
    }

    pub fn option(mut self, key: &str, value: &str) -> Self {
        self.options.push((key.into(), value.into()));
        self
    }

    pub fn application(self, name: &str) -> Self {
        self.option("APPLICATION_NAME", name)
    }

    /// Opens a socket and sends nothing.
    pub fn dial(&self, address: SocketAddr) -> io::Result<Client> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if let Some(ip) = self.source {
            socket.bind(&SocketAddr::new(ip, 0).into())?;
        }
        socket.connect(&address.into())?;
        socket.set_tcp_nodelay(true)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        let socket = TcpStream::from(socket);
        Ok(Client {
            receiver: Receiver(Decoder::new(socket.try_clone()?)),
            sender: Sender { socket, dialect: self.dialect, framing: Framing::default() },
            login: self.clone(),
        })
    }

    /// `None` if the connection is refused, or closed without a word before the login ends.
    #[track_caller]
    pub fn try_connect(&self, address: SocketAddr) -> Option<Client> {
        let mut client = self.dial(address).ok()?;
        let reply = client.startup()?;
        if reply.opcode == opcode::AUTHENTICATE {
            client.authenticate(&self.user, PASSWORD)?.expect(opcode::AUTH_SUCCESS);
        } else {
            reply.expect(opcode::READY);
        }
        Some(client)
    }

    #[track_caller]
    pub fn connect(&self, address: SocketAddr) -> Client {
        self.try_connect(address).expect("the login to succeed")
    }
}

pub struct Client {
    pub sender: Sender,
    pub receiver: Receiver,
    login: Login,
}

impl Client {
    /// Sends STARTUP, and changes framing as its answer requires. `None` if the connection closes.
    #[track_caller]
    pub fn startup(&mut self) -> Option<Reply> {
        let framing = self.login.dialect.framing();
        let mut options = self.login.options.clone();
        options.extend(framing.compression.name().map(|name| ("COMPRESSION".into(), name.into())));
        self.sender.try_send([0], &Message::Startup(options).into()).ok()?;
        if !framing.segments {
            self.receiver.0.framing = framing;
        }
        let reply = self.receiver.next()?;
        (self.sender.framing, self.receiver.0.framing) = (framing, framing);
        Some(reply)
    }

    #[track_caller]
    pub fn authenticate(&mut self, user: &str, password: &str) -> Option<Reply> {
        let token = format!("\0{user}\0{password}").into_bytes();
        self.sender.try_send([0], &Message::AuthResponse(token).into()).ok()?;
        self.receiver.next()
    }

    /// Sends one copy of `request` on each stream, in one write.
    #[track_caller]
    pub fn send(&mut self, streams: impl IntoIterator<Item = i16>, request: &Request) {
        self.sender.try_send(streams, request).expect("the request to be sent");
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.sender.socket.write_all(bytes).expect("the bytes to be sent");
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        let reply = self.receiver.next().expect("a reply, not the end of the connection");
        assert_eq!(reply.version, self.login.dialect.version, "{reply:?}");
        reply
    }

    /// The next `count` replies, ordered by stream.
    #[track_caller]
    pub fn receive_many(&mut self, count: usize) -> Vec<Reply> {
        let mut replies = Vec::new();
        for _ in 0..count {
            replies.push(self.receive());
        }
        replies.sort_by_key(|reply| reply.stream);
        replies
    }

    /// The next replies must be one RESULT on each of these streams, in any order.
    #[track_caller]
    pub fn expect_results(&mut self, streams: impl IntoIterator<Item = i16>) {
        let streams: Vec<_> = streams.into_iter().collect();
        for (reply, stream) in self.receive_many(streams.len()).iter().zip(streams) {
            assert_eq!(reply.expect_result().stream, stream);
        }
    }

    /// Sends a request whose answer must be the next reply.
    #[track_caller]
    pub fn ask(&mut self, request: &Request) -> Reply {
        self.send([ASK_STREAM], request);
        let reply = self.receive();
        assert_eq!(reply.stream, ASK_STREAM, "{reply:?}");
        reply
    }

    /// Like [`Self::ask`] for a server that may fail: an error from it is an `Err`, as is a broken connection.
    pub fn call(&mut self, request: &Request) -> io::Result<Reply> {
        self.sender.try_send([ASK_STREAM], request)?;
        let reply = self.receiver.read()?;
        if reply.opcode == opcode::ERROR { Err(io::Error::other(reply.problem())) } else { Ok(reply) }
    }

    #[track_caller]
    pub fn select(&mut self, text: &str) -> Rows {
        self.ask(&Request::query(text)).rows()
    }

    #[track_caller]
    pub fn prepare(&mut self, text: &str) -> Vec<u8> {
        self.ask(&Request::prepare(text)).prepared_id()
    }

    /// Asks for events.
    #[track_caller]
    pub fn register(&mut self) {
        self.ask(&Message::Register.into()).expect(opcode::READY);
    }

    /// Also shows that all that was sent before has been read, and that no other reply was waiting.
    #[track_caller]
    pub fn heartbeat(&mut self) {
        self.ask(&Request::options()).expect(opcode::SUPPORTED);
    }

    /// Runs an ordinary read, and gives the number of the node that answered.
    #[track_caller]
    pub fn read(&mut self) -> u8 {
        self.ask(&Request::read()).rows().cells[0][0][0]
    }

    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(self.receiver.next(), None, "the connection should have closed");
    }

    /// Hangs up with a TCP reset, where dropping the client hangs up in good order.
    pub fn reset(self) {
        SockRef::from(&self.sender.socket).set_linger(Some(Duration::ZERO)).unwrap();
    }
}

/// The writing half of a client.
pub struct Sender {
    pub socket: TcpStream,
    pub dialect: Dialect,
    pub framing: Framing,
}

impl Sender {
    pub fn encode(&self, streams: impl IntoIterator<Item = i16>, request: &Request) -> Vec<u8> {
        self.framing.encode(streams.into_iter().map(|stream| request.envelope(self.dialect, stream)))
    }

    pub fn try_send(&mut self, streams: impl IntoIterator<Item = i16>, request: &Request) -> io::Result<()> {
        self.socket.write_all(&self.encode(streams, request))
    }

    /// Writes `request` on one stream after another until TCP has taken nothing for `timeout`, and gives the
    /// number of whole requests written and the rest of the last one.
    #[track_caller]
    pub fn send_until_blocked(&mut self, request: &Request, timeout: Duration) -> (i16, Vec<u8>) {
        self.socket.set_write_timeout(Some(timeout)).unwrap();
        for stream in 0..ASK_STREAM {
            let mut rest = self.encode([stream], request);
            while !rest.is_empty() {
                match self.socket.write(&rest) {
                    Ok(written) => rest = rest.split_off(written),
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::WouldBlock);
                        self.socket.set_write_timeout(Some(DEADLINE)).unwrap();
                        return (stream, rest);
                    }
                }
            }
        }
        panic!("{ASK_STREAM} requests were written without blocking");
    }
}

/// The reading half of a client. It ends when the connection does.
pub struct Receiver(pub Decoder<TcpStream>);

impl Receiver {
    pub fn read(&mut self) -> io::Result<Reply> {
        self.0.read().map(Reply::from)
    }
}

impl Iterator for Receiver {
    type Item = Reply;

    #[track_caller]
    fn next(&mut self) -> Option<Reply> {
        match self.read() {
            Ok(reply) => Some(reply),
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                None
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("nothing came for {DEADLINE:?}"),
            Err(error) => panic!("a reply could not be read: {error}"),
        }
    }
}
