//! One session between a random client and a random node.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use bytes::BufMut;
use fastrand::Rng;

use super::peer::Peer;
use crate::{
    moment::Moment,
    protocol::{
        Framing, Opcode,
        envelope::{Envelope, RESPONSE},
        response::code,
    },
    session::{ClientSide, Context, Ending, Ends, Phase, Session},
    topology::{Entrance, rewrite::Link},
    wakeup::Wakeup,
};

const UNPREPARED: u32 = 0x2500;

/// The number of the one read that all clients send alike. Its answer says when the node read it.
const HOT: u64 = 1;

/// Each other request ends in a number of its own, which its answer repeats. The number is odd if limits apply to it.
pub(super) struct Pair {
    pub session: Session,
    version: u8,
    framing: Framing,
    pub client: Peer,
    pub node: Peer,
    ready: bool,
    to_send: u32,
    /// Whether it mostly executes prepared statements, as most clients do.
    is_usual: bool,
    /// Of 256 answers, how many are errors.
    failing: u8,
    /// Since when its node has answered nothing.
    frozen: Option<Moment>,
    unanswered: BTreeMap<i16, u64>,
    at_node: Vec<Envelope>,
    /// By stream: when the client sent the hot read, and when the node read it.
    hot_sent: BTreeMap<i16, Moment>,
    hot_read: BTreeMap<i16, Moment>,
    pub executed: BTreeSet<u64>,
    pub refused: BTreeSet<u64>,
    /// Of all that its client and its node have read, and when.
    pub trace: DefaultHasher,
    wakeup: Wakeup,
}

fn number_of(envelope: &Envelope) -> u64 {
    u64::from_be_bytes(*envelope.bytes.last_chunk().unwrap())
}

fn long_string(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

/// The start of the answer to a PREPARE, whose one marker is the partition key.
fn prepared(id: u8, version: u8) -> Vec<u8> {
    let ids = [0, 1, id].repeat(1 + usize::from(version == 5));
    let key: &[u8] = if version == 3 { &[] } else { &[0, 0, 0, 1, 0, 0] };
    [&[0, 0, 0, 4], &ids[..], &[0, 0, 0, 1, 0, 0, 0, 1], key, b"\0\x02ks\0\x01t\0\x01k\0\x09"].concat()
}

impl Pair {
    pub(super) fn new(context: &Arc<Context>, rng: &mut Rng, now: Moment) -> Self {
        let (version, framing) = match rng.u8(..10) {
            0 => (5, Framing::Lz4Segments),
            1..5 => (5, Framing::Segments),
            other => (4 - u8::from(other == 5), Framing::Bare),
        };
        Self::speaking(context, version, framing, rng, now)
    }

    /// It sends only what it is told to, and its node does not fail.
    pub(super) fn reliable(context: &Arc<Context>, version: u8, rng: &mut Rng, now: Moment) -> Self {
        let framing = if version == 5 { Framing::Segments } else { Framing::Bare };
        Self { to_send: 0, failing: 0, ..Self::speaking(context, version, framing, rng, now) }
    }

    fn speaking(context: &Arc<Context>, version: u8, framing: Framing, rng: &mut Rng, now: Moment) -> Self {
        let address = Ipv4Addr::new(127, 0, 0, rng.u8(1..4)).into();
        let link = Link::new(context.ring.lock().routes(Entrance::Listen)[0].key, address);
        let ends = Ends {
            client: address,
            link,
            certificate: Vec::new(),
            shown_to_node: Default::default(),
            is_plain: true,
            node: format!("node{}", rng.u8(..2)).into(),
        };
        let options: &[u8] =
            if framing == Framing::Lz4Segments { b"\0\x01\0\x0bCOMPRESSION\0\x03lz4" } else { &[0; 2] };
        let wakeup = Wakeup::new();
        let mut client = Peer::default();
        client.send(version, 0, Opcode::Startup, options);
        Self {
            session: Session::new(Arc::clone(context), ends, context.memory.account(), wakeup.waker(), now),
            version,
            framing,
            client,
            node: Peer::default(),
            ready: false,
            to_send: rng.u32(1..150),
            is_usual: rng.bool(),
            failing: rng.choice([0, 0, 0, 8, 250]).unwrap(),
            frozen: None,
            unanswered: BTreeMap::new(),
            at_node: Vec::new(),
            hot_sent: BTreeMap::new(),
            hot_read: BTreeMap::new(),
            executed: BTreeSet::new(),
            refused: BTreeSet::new(),
            trace: DefaultHasher::new(),
            wakeup,
        }
    }

    /// Requests under limits that the node has read and not answered, until the proxy may have given up on them.
    pub(super) fn work_at_node(&self, now: Moment) -> usize {
        if self.frozen.is_some_and(|since| now - since > Duration::from_millis(300)) {
            return 0;
        }
        let is_work = |request: &&Envelope| self.session.is_node_open() && number_of(request) % 2 == 1;
        self.at_node.iter().filter(is_work).count()
    }

    /// A statement's id is the digit that ends its keyspace's name.
    pub(super) fn prepare(&mut self, stream: i16, digit: u8, number: u64) {
        let text = format!("SELECT v FROM ks{digit}.t WHERE k = ?");
        self.send(stream, Opcode::Prepare, long_string(&text), number & !1);
    }

    pub(super) fn execute(&mut self, stream: i16, digit: u8, number: u64) {
        let ids = [0, 1, b'0' + digit].repeat(1 + usize::from(self.version == 5));
        self.send(stream, Opcode::Execute, ids, number | 1);
    }

    fn send(&mut self, stream: i16, opcode: Opcode, mut body: Vec<u8>, number: u64) {
        body.put_bytes(0, 6);
        body.put_u64(number);
        self.client.send(self.version, stream, opcode, &body);
        self.unanswered.insert(stream, number);
    }

    fn send_request(&mut self, rng: &mut Rng, now: Moment) {
        let (stream, number, digit) = (rng.i16(0..40), rng.u64(..), rng.u8(..3));
        if !self.ready || self.to_send == 0 || self.unanswered.contains_key(&stream) {
            return;
        }
        self.to_send -= 1;
        let (text, number) = match rng.u8(..if self.is_usual { 200 } else { 40 }) {
            0 => return self.send(stream, Opcode::Options, Vec::new(), number & !1),
            1 => ("USE app".into(), number & !1),
            2 => ("SELECT * FROM system_schema.tables".into(), number & !1),
            3 => (format!("INSERT INTO t (k) VALUES ('{}')", "x".repeat(rng.usize(..200_000))), number | 1),
            4..10 => (format!("SELECT v FROM ks{digit}.t"), number | 1),
            10..18 => {
                self.hot_sent.insert(stream, now);
                ("SELECT v FROM ks0.t WHERE k = 9".into(), HOT)
            }
            18..30 => (format!("SELECT v FROM ks{digit}.t WHERE k = {}", rng.u8(..3)), number | 1),
            30..33 | 180.. => return self.prepare(stream, digit, number),
            _ => return self.execute(stream, digit, number),
        };
        self.send(stream, Opcode::Query, long_string(&text), number);
    }

    /// A socket that has given or taken bytes wakes the session.
    fn on_moved(&self, count: usize) {
        if count > 0 {
            self.wakeup.wake();
        }
    }

    fn read_at_node(&mut self, rng: &mut Rng, now: Moment) {
        let count = self.node.read_some(&mut self.session.wires.to_node, rng);
        self.session.on_written_to_node(count);
        self.on_moved(count);
        while let Some(request) = self.node.next() {
            (now.0, request.header.stream, request.bytes.len()).hash(&mut self.trace);
            if request.header.is(Opcode::Startup) {
                self.node.send(self.version | RESPONSE, 0, Opcode::Ready, &[]);
                self.node.set_framing(self.framing);
            } else if request.body().windows(21).any(|words| words == b"system_schema.columns") {
                // The proxy's own query, for a table that this node does not have.
                self.node.send(self.version | RESPONSE, request.header.stream, Opcode::Result, &[0, 0, 0, 1]);
            } else if number_of(&request) == HOT {
                self.hot_read.insert(request.header.stream, now);
                self.at_node.push(request);
            } else {
                assert!(self.executed.insert(number_of(&request)), "a request was forwarded twice");
                self.at_node.push(request);
            }
        }
    }

    fn play_node(&mut self, rng: &mut Rng, now: Moment) {
        self.read_at_node(rng, now);
        let answers =
            self.at_node.extract_if(.., |_| self.frozen.is_none() && rng.u8(..4) == 0).collect::<Vec<_>>();
        for request in answers {
            let (opcode, mut body) = if rng.u8(..) < self.failing {
                let code = rng.choice([code::READ_TIMEOUT, code::UNAVAILABLE, code::OVERLOADED]).unwrap();
                (Opcode::Error, [&code.to_be_bytes()[..], b"\0\x04node"].concat())
            } else if request.header.is(Opcode::Prepare) {
                (Opcode::Result, prepared(request.body()[20], self.version))
            } else {
                (Opcode::Result, vec![0, 0, 0, 1])
            };
            body.put_bytes(0, if rng.u8(..60) == 0 { rng.usize(..200_000) } else { 0 });
            self.hot_read.remove(&request.header.stream).into_iter().for_each(|read| body.put_u64(read.0));
            body.put_u64(number_of(&request));
            self.node.send(self.version | RESPONSE, request.header.stream, opcode, &body);
        }
        if self.ready && rng.u8(..100) == 0 {
            self.node.send(self.version | RESPONSE, rng.i16(40..), Opcode::Result, &[0, 0, 0, 1]);
        }
        let count = self.session.read_node(|buffer| self.node.write_some(buffer, rng));
        self.on_moved(count.unwrap_or(0));
    }

    fn play_client(&mut self, rng: &mut Rng, now: Moment) {
        let count = self.client.read_some(&mut self.session.wires.to_client, rng);
        self.session.on_written_to_client(count);
        self.on_moved(count);
        while let Some(answer) = self.client.next() {
            (now.0, answer.bytes.iter().take(200).collect::<Vec<_>>()).hash(&mut self.trace);
            if answer.header.is(Opcode::Ready) {
                self.ready = true;
                self.client.set_framing(self.framing);
                continue;
            }
            let number = self.unanswered.remove(&answer.header.stream).expect("an answer to no request");
            if answer.body().get(6..).is_some_and(|text| text.starts_with(b"cql-throttle")) {
                let code = u32::from_be_bytes(*answer.body().first_chunk().unwrap());
                assert!([code::OVERLOADED, UNPREPARED].contains(&code), "{answer:?}");
                self.refused.insert(number);
            } else {
                assert_eq!(number_of(&answer), number, "another request's answer");
                if number == HOT {
                    let read =
                        u64::from_be_bytes(*answer.bytes.last_chunk::<16>().unwrap().first_chunk().unwrap());
                    assert!(
                        Moment(read) >= self.hot_sent[&answer.header.stream],
                        "an answer from before its request"
                    );
                }
            }
        }
        (0..rng.u8(..8)).for_each(|_| self.send_request(rng, now));
        let count = self.session.read_client(|buffer| self.client.write_some(buffer, rng));
        self.on_moved(count.unwrap_or(0));
    }

    pub(super) fn is_done(&self) -> bool {
        self.ready && self.to_send == 0 && self.unanswered.is_empty()
    }

    /// One turn for each party, with no new fault.
    pub(super) fn exchange(&mut self, rng: &mut Rng, now: Moment) {
        if self.session.is_node_open() {
            self.play_node(rng, now);
        }
        if self.session.client_side() != ClientSide::Closed {
            self.play_client(rng, now);
        }
        if self.wakeup.take(now) {
            if self.session.needs_long_step() {
                self.session.long_step(now);
            }
            self.session.step(now);
            self.wakeup.timer = self.session.settle();
            if self.session.has_work() {
                self.wakeup.wake();
            }
        } else if let Phase::Traffic(traffic) = &self.session.phase {
            // The session's next tick would otherwise hide it.
            let has_news = self.session.context.admission.lock().has_news_for(&traffic.handle);
            assert!(!has_news, "a connection's wake-up was lost");
        }
        if self.session.wants_client_bytes() && self.client.output.backlog() == 0 {
            self.session.handle_client_drained();
        }
    }

    /// False once the session has ended.
    pub(super) fn play(&mut self, rng: &mut Rng, now: Moment) -> bool {
        let before = self.session.ending;
        match rng.u16(..1500) {
            0 => self.session.handle_client_closed(),
            1 => self.session.handle_node_closed(),
            2 => _ = self.frozen.get_or_insert(now),
            _ if self.is_done() => self.session.handle_client_closed(),
            _ => {}
        }
        if self.session.ending != before {
            self.wakeup.wake();
        }
        let before = self.session.ending;
        self.exchange(rng, now);
        let ending = self.session.ending;
        assert!(
            ending == before || (self.frozen.is_some() && ending == Some(Ending::AnswerTimeout)),
            "{ending:?}"
        );
        assert!(self.refused.is_disjoint(&self.executed), "a refused request was executed");
        self.session.ending().is_none()
    }
}
