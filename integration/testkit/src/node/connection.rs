//! One connection to a mock node: versions, the login, and what becomes of each request.

use std::{
    collections::BTreeMap,
    io::{ErrorKind, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::Instant,
};

use bytes::BufMut;

use super::{
    Executed, Product, Settings, Shared, State,
    servers::Job,
    statements::{self, Answer, Statement, error},
};
use crate::{
    Compression, Dialect, Entry, Message, PASSWORD, Request, code,
    notation::Put,
    wire::{Decoder, Envelope, Framing, RESPONSE, flag, opcode},
};

/// The way to a connection's writing thread.
#[derive(Clone)]
pub struct Outbox {
    channel: mpsc::Sender<(Framing, Envelope)>,
    dialect: Dialect,
    framing: Framing,
}

impl Outbox {
    pub fn envelope(&self, stream: i16, opcode: u8, body: Vec<u8>) -> Envelope {
        let flags = if self.dialect.beta { flag::BETA } else { 0 };
        Envelope { version: self.dialect.version | RESPONSE, flags, stream, opcode, body }
    }

    /// An answer to a closed connection is lost.
    pub fn send(&self, envelope: Envelope) {
        self.channel.send((self.framing, envelope)).ok();
    }

    fn answer(&self, stream: i16, (opcode, body): Answer) {
        self.send(self.envelope(stream, opcode, body));
    }
}

#[derive(PartialEq)]
enum Stage {
    New,
    Authenticating,
    Ready,
}

pub struct Connection {
    peer: SocketAddr,
    outbox: Outbox,
    stage: Stage,
    user: Option<String>,
    keyspace: Option<String>,
}

impl Connection {
    pub(super) fn spawn(socket: TcpStream, peer: SocketAddr, shared: &Arc<Shared>) {
        socket.set_nodelay(true).unwrap();
        shared.state.lock().sockets.insert(peer, socket.try_clone().unwrap());
        let (channel, answers) = mpsc::channel();
        let writer = socket.try_clone().unwrap();
        thread::spawn(move || write_answers(writer, &answers));
        let outbox = Outbox { channel, dialect: Dialect::V4, framing: Framing::default() };
        let connection = Self { peer, outbox, stage: Stage::New, user: None, keyspace: None };
        let shared = Arc::clone(shared);
        thread::spawn(move || connection.read_requests(&socket, &shared));
    }

    fn read_requests(mut self, socket: &TcpStream, shared: &Shared) {
        socket.set_read_timeout(shared.state.lock().settings.idle_timeout).ok();
        let mut decoder = Decoder::new(socket);
        let end = loop {
            match decoder.read() {
                Ok(envelope) => self.handle(&envelope, &mut shared.state.lock()),
                Err(error) => break error,
            }
            shared.schedule_changed.notify_one();
            decoder.framing = self.outbox.framing;
        };
        socket.shutdown(Shutdown::Both).ok();
        let mut state = shared.state.lock();
        state.sockets.remove(&self.peer);
        state.registered.remove(&self.peer);
        if end.kind() == ErrorKind::InvalidData {
            state.faults.push(end.to_string());
        }
    }

    fn handle(&mut self, envelope: &Envelope, state: &mut State) {
        if state.settings.frozen {
            return;
        }
        if self.stage == Stage::New {
            if let Err(text) = self.choose_version(envelope, state.settings.product) {
                return self.outbox.answer(0, error(code::PROTOCOL, &text));
            }
        } else if envelope.version != self.outbox.dialect.version {
            return state.faults.push(format!("a change of version to {}", envelope.version));
        }
        let request = Request::parse(envelope);
        let answer = match (&request.message, &self.stage) {
            (Message::Options, Stage::New | Stage::Ready) => supported(&state.settings),
            (Message::Startup(options), Stage::New) => return self.start(envelope.stream, options, state),
            (Message::AuthResponse(_), Stage::Authenticating) if state.settings.logs_in_by_certificate => {
                self.authenticate(format!("\0certificate\0{PASSWORD}").as_bytes())
            }
            (Message::AuthResponse(token), Stage::Authenticating) if state.settings.slow_logins => {
                let (opcode, body) = self.authenticate(token);
                let answer = self.outbox.envelope(envelope.stream, opcode, body);
                return state
                    .servers
                    .submit(Job { bytes: 0, cost: 1, answer, outbox: self.outbox.clone() }, Instant::now());
            }
            (Message::AuthResponse(token), Stage::Authenticating) => self.authenticate(token),
            (Message::Register, Stage::Ready) => {
                state.registered.insert(self.peer, self.outbox.clone());
                (opcode::READY, vec![])
            }
            (Message::Prepare(text), Stage::Ready) => {
                let statement = Statement::parse(text, self.keyspace.as_deref());
                let answer = statement.prepare(envelope.version, &state.settings);
                state.prepared.insert(statement.id(), statement);
                answer
            }
            (Message::Query(_) | Message::Execute(_) | Message::Batch(_), Stage::Ready) => {
                return self.run(envelope, request, state);
            }
            _ => error(code::PROTOCOL, "Unexpected message"),
        };
        self.outbox.answer(envelope.stream, answer);
    }

    fn choose_version(&mut self, opener: &Envelope, product: Product) -> Result<(), String> {
        let version = opener.version;
        let beta = version == 5 && product == Product::Cassandra3;
        let highest = if product == Product::Scylla { 4 } else { 5 };
        self.outbox.dialect = Dialect { version: version.min(highest), compression: Compression::None, beta };
        if !(3..=highest).contains(&version) {
            Err(format!("Invalid or unsupported protocol version: {version}"))
        } else if beta && opener.flags & flag::BETA == 0 {
            Err("Beta version of the protocol used (5/v5-beta), but USE_BETA flag is unset".into())
        } else {
            Ok(())
        }
    }

    fn start(&mut self, stream: i16, options: &[(String, String)], state: &mut State) {
        let options: BTreeMap<_, _> = options.iter().cloned().collect();
        let wanted = options.get("COMPRESSION").map(String::as_str);
        self.outbox.dialect.compression = Compression::named(wanted);
        state.startups.push(options);
        let framing = self.outbox.dialect.framing();
        // Before v5 the answer to STARTUP is already compressed; in v5 it is the last bare envelope.
        if !framing.segments {
            self.outbox.framing = framing;
        }
        if state.settings.passwords {
            let mut body = Vec::new();
            body.put_string(state.settings.authenticator);
            self.outbox.answer(stream, (opcode::AUTHENTICATE, body));
            self.stage = Stage::Authenticating;
        } else {
            self.outbox.answer(stream, (opcode::READY, vec![]));
            self.stage = Stage::Ready;
        }
        self.outbox.framing = framing;
    }

    fn authenticate(&mut self, token: &[u8]) -> Answer {
        match String::from_utf8_lossy(token).split('\0').collect::<Vec<_>>()[..] {
            [_, user, PASSWORD] if !user.is_empty() => {
                (self.user, self.stage) = (Some(user.into()), Stage::Ready);
                (opcode::AUTH_SUCCESS, (-1i32).to_be_bytes().into())
            }
            _ => error(code::BAD_CREDENTIALS, "Provided username and/or password are incorrect"),
        }
    }

    fn run(&mut self, envelope: &Envelope, request: Request, state: &mut State) {
        let stream = envelope.stream;
        let holds = |words: Option<&str>| matches!((&request.message, words), (Message::Query(text), Some(words)) if text.contains(words));
        if holds(state.settings.swallowing) {
            return;
        }
        if holds(state.settings.shedding) {
            return self.outbox.answer(0, error(code::OVERLOADED, "Query timed out before it could start"));
        }
        let is_slow_schema = state.settings.slow_schema && holds(Some("system_schema"));
        let statement = match self.resolve(&request.message, state) {
            Ok(statement) => statement,
            Err(id) => return self.outbox.answer(stream, statements::unprepared(&id)),
        };
        let answer = self.with_prefixes(stream, statement.run(&request, &state.settings), &request, state);
        state.peer_reads += usize::from(statement.reads_peers());
        if let Some(keyspace) = statement.used_keyspace() {
            self.keyspace = Some(keyspace.into());
        }
        if statement.is_work() || is_slow_schema {
            let (user, keyspace) = (self.user.clone(), self.keyspace.clone());
            state.executed.push(Executed { request, stream, user, keyspace });
            let job = Job {
                bytes: envelope.body.len(),
                cost: statement.cost(),
                answer,
                outbox: self.outbox.clone(),
            };
            state.servers.submit(job, Instant::now());
        } else {
            self.outbox.send(answer);
        }
    }

    /// The statement to run, or the first id that is not known.
    fn resolve(&self, message: &Message, state: &State) -> Result<Statement, Vec<u8>> {
        let find = |id: &Vec<u8>| state.prepared.get(id).cloned().ok_or_else(|| id.clone());
        match message {
            Message::Query(text) => Ok(Statement::parse(text, self.keyspace.as_deref())),
            Message::Execute(id) => find(id),
            Message::Batch(entries) => {
                for entry in entries {
                    if let Entry::Prepared(id) = entry {
                        find(id)?;
                    }
                }
                Ok(Statement::parse("BEGIN BATCH", None))
            }
            other => unreachable!("{other:?} holds no statement"),
        }
    }

    /// Adds a trace id if asked for, the configured warning, and the request's own custom payload.
    fn with_prefixes(
        &self,
        stream: i16,
        (opcode, message): Answer,
        request: &Request,
        state: &State,
    ) -> Envelope {
        let mut envelope = self.outbox.envelope(stream, opcode, vec![]);
        if request.traced {
            envelope.flags |= flag::TRACING;
            envelope.body.put_bytes(0x77, 16);
        }
        if let Some(warning) = &state.settings.warning
            && self.outbox.dialect.version >= 4
        {
            envelope.flags |= flag::WARNING;
            envelope.body.put_strings(&[warning]);
        }
        if !request.custom_payload.is_empty() {
            envelope.flags |= flag::CUSTOM_PAYLOAD;
            envelope.body.put_bytes_map(&request.custom_payload);
        }
        envelope.body.extend_from_slice(&message);
        envelope
    }
}

fn supported(settings: &Settings) -> Answer {
    let mut body = Vec::new();
    body.put_u16(settings.supported.len() as u16);
    for (key, values) in &settings.supported {
        body.put_string(key);
        body.put_strings(values);
    }
    (opcode::SUPPORTED, body)
}

fn write_answers(mut socket: TcpStream, answers: &mpsc::Receiver<(Framing, Envelope)>) {
    while let Ok(first) = answers.recv() {
        let mut bytes = Vec::new();
        let mut ready = [first].into_iter().chain(answers.try_iter().take(256)).peekable();
        while let Some(&(framing, _)) = ready.peek() {
            let alike = std::iter::from_fn(|| ready.next_if(|(next, _)| *next == framing));
            bytes.extend_from_slice(&framing.encode(alike.map(|(_, envelope)| envelope)));
        }
        if socket.write_all(&bytes).is_err() {
            return;
        }
    }
}
