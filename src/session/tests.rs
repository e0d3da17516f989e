//! Whole sessions on virtual time, with seeded random clients, limits, splits and hang-ups.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
    task::Waker,
    time::Duration,
};

use bytes::{BufMut, BytesMut};
use fastrand::Rng;

use super::{ClientSide, Context, Ends, Session};
use crate::{
    config::Config,
    moment::Moment,
    protocol::{
        Framing, Opcode,
        decoder::{Decoder, Frame},
        encoder::Encoder,
        envelope::{Envelope, Header, RESPONSE},
    },
    topology::{Entrance, rewrite::Link},
};

const OVERLOADED: [u8; 4] = [0, 0, 0x10, 0x01];

/// The far end of one of a session's sockets.
#[derive(Default)]
struct Peer {
    input: Decoder,
    output: Encoder,
}

impl Peer {
    fn send(&mut self, version: u8, stream: i16, opcode: Opcode, body: &[u8]) {
        self.output.push(&Envelope::new(Header::new(version, stream, opcode), body).bytes);
    }

    fn write_some(&mut self, buffer: &mut BytesMut, rng: &mut Rng) {
        let chunk = self.output.chunk();
        let count = some_of(chunk.len().min(buffer.capacity() - buffer.len()), rng);
        buffer.extend_from_slice(&chunk[..count]);
        self.output.advance(count);
    }

    fn read_some(&mut self, bytes: &[u8], rng: &mut Rng) -> usize {
        let count = some_of(bytes.len(), rng);
        self.input.buffer(|_, _| true).unwrap().extend_from_slice(&bytes[..count]);
        count
    }

    fn next(&mut self) -> Option<Envelope> {
        match self.input.next_frame().unwrap()? {
            Frame::Whole(envelope) => Some(envelope),
            _ => {
                self.input.collect();
                self.next()
            }
        }
    }

    fn use_segments(&mut self) {
        self.input.set_framing(Framing::Segments);
        self.output.set_framing(Framing::Segments);
    }
}

fn some_of(len: usize, rng: &mut Rng) -> usize {
    if rng.bool() { len } else { rng.usize(..=len) }
}

/// A client and its node connection. Each request ends in a number of its own, which its answer repeats.
struct Pair {
    session: Session,
    version: u8,
    client: Peer,
    node: Peer,
    ready: bool,
    to_send: u32,
    unanswered: BTreeMap<i16, u64>,
    at_node: Vec<(i16, u64)>,
    executed: BTreeSet<u64>,
    refused: BTreeSet<u64>,
}

impl Pair {
    fn new(context: &Arc<Context>, rng: &mut Rng, now: Moment) -> Self {
        let address = Ipv4Addr::new(127, 0, 0, rng.u8(1..4)).into();
        let link = Link { node: context.ring.lock().routes(Entrance::Listen)[0].key, dialled: address };
        let ends = Ends {
            client: address,
            link,
            certificate: Vec::new(),
            node: format!("node{}", rng.u8(..2)).into(),
        };
        let (version, mut client) = (rng.u8(4..=5), Peer::default());
        client.send(version, 0, Opcode::Startup, &[0, 0]);
        Self {
            session: Session::new(
                Arc::clone(context),
                ends,
                context.memory.account(),
                Waker::noop().clone(),
                now,
            ),
            version,
            client,
            node: Peer::default(),
            ready: false,
            to_send: rng.u32(1..150),
            unanswered: BTreeMap::new(),
            at_node: Vec::new(),
            executed: BTreeSet::new(),
            refused: BTreeSet::new(),
        }
    }

    fn send_request(&mut self, rng: &mut Rng) {
        let (stream, number) = (rng.i16(0..40), rng.u64(..));
        if !self.ready || self.to_send == 0 || self.unanswered.contains_key(&stream) {
            return;
        }
        let (opcode, text) = match rng.u8(..40) {
            0 => (Opcode::Options, String::new()),
            1 => (Opcode::Query, "USE app".into()),
            2 => (Opcode::Query, "SELECT * FROM system_schema.tables".into()),
            3 => {
                (Opcode::Query, format!("INSERT INTO t (k) VALUES ('{}')", "x".repeat(rng.usize(..200_000))))
            }
            4..10 => (Opcode::Query, format!("SELECT v FROM ks{}.t", rng.u8(..3))),
            _ => (Opcode::Query, format!("SELECT v FROM ks{}.t WHERE k = {}", rng.u8(..3), rng.u8(..3))),
        };
        let mut body = Vec::new();
        body.put_u32(text.len() as u32);
        body.put_slice(text.as_bytes());
        body.put_bytes(0, 6);
        body.put_u64(number);
        self.client.send(self.version, stream, opcode, &body);
        self.unanswered.insert(stream, number);
        self.to_send -= 1;
    }

    fn play_node(&mut self, rng: &mut Rng) {
        let count = self.node.read_some(self.session.for_node(), rng);
        self.session.note_written_to_node(count);
        while let Some(request) = self.node.next() {
            if request.header.opcode() == Some(Opcode::Startup) {
                self.node.send(self.version | RESPONSE, 0, Opcode::Ready, &[]);
                (self.version == 5).then(|| self.node.use_segments());
            } else {
                assert!(self.executed.insert(number_of(&request)), "a request was forwarded twice");
                self.at_node.push((request.header.stream, number_of(&request)));
            }
        }
        for (stream, number) in self.at_node.extract_if(.., |_| rng.u8(..4) == 0).collect::<Vec<_>>() {
            let mut body = vec![0, 0, 0, 1];
            body.put_bytes(0, if rng.u8(..60) == 0 { rng.usize(..200_000) } else { 0 });
            body.put_u64(number);
            self.node.send(self.version | RESPONSE, stream, Opcode::Result, &body);
        }
        self.session.read_node(|buffer| self.node.write_some(buffer, rng));
    }

    fn play_client(&mut self, rng: &mut Rng) {
        let count = self.client.read_some(self.session.for_client(), rng);
        self.session.note_written_to_client(count);
        while let Some(answer) = self.client.next() {
            if answer.header.opcode() == Some(Opcode::Ready) {
                self.ready = true;
                (self.version == 5).then(|| self.client.use_segments());
                continue;
            }
            let number = self.unanswered.remove(&answer.header.stream).expect("an answer to no request");
            if answer.header.opcode() == Some(Opcode::Error) {
                assert!(answer.body().starts_with(&OVERLOADED), "{answer:?}");
                self.refused.insert(number);
            } else {
                assert_eq!(number_of(&answer), number, "another request's answer");
            }
        }
        (0..rng.u8(..8)).for_each(|_| self.send_request(rng));
        self.session.read_client(|buffer| self.client.write_some(buffer, rng));
    }

    /// False once the session has ended.
    fn play(&mut self, rng: &mut Rng, now: Moment) -> bool {
        let open = self.session.client_side() == ClientSide::Open;
        match rng.u16(..1500) {
            0 => self.session.note_client_closed(),
            1 => self.session.note_node_closed(),
            _ if self.to_send == 0 && self.unanswered.is_empty() => self.session.note_client_closed(),
            _ => {}
        }
        let hung_up = !open || self.session.client_side() != ClientSide::Open;
        if self.session.is_node_open() {
            self.play_node(rng);
        }
        if self.session.client_side() != ClientSide::Closed {
            self.play_client(rng);
        }
        self.session.step(now);
        self.session.settle();
        assert!(hung_up || self.session.client_side() == ClientSide::Open, "{:?}", self.session.ending);
        assert!(self.refused.is_disjoint(&self.executed), "a refused request was executed");
        self.session.ending().is_none()
    }
}

fn number_of(envelope: &Envelope) -> u64 {
    u64::from_be_bytes(*envelope.bytes.last_chunk().unwrap())
}

/// Settings, and their `global.max_in_flight`.
fn random_config(rng: &mut Rng) -> (Config, u64) {
    let in_flight = rng.u64(1..30);
    let mut some =
        |lines: &[&'static str]| lines.iter().copied().filter(|_| rng.bool()).collect::<Vec<_>>().join("\n");
    let limits = [
        "rate = '700/s'",
        "bandwidth = '4MiB/s'",
        "max_bytes_in_flight = '100KiB'",
        "max_queue = 5",
        "max_queue_bytes = '64KiB'",
    ];
    let (global, tenant, more) =
        (some(&limits), some(&limits), some(&["max_in_flight = 3", "max_wait = '20ms'"]));
    let treatment = some(&["preset = 'batch'", "ramp_up = '100ms'", "split_by = 'keyspace'"]);
    let each = some(&["each.rate = '400/s'", "each.max_in_flight = 2", "each.max_queue = 3"]);
    let rest = some(&[
        "[shedding]\nenabled = true",
        "[priorities.background]\nmax_queue = 4",
        "[[tenants]]\nname = '127.0.0.1'\npriority = 'critical'",
        "[[tenants]]\nname = '127.0.0.2'\npriority = 'background'\nweight = 3",
        "[[rules]]\nname = 'scans'\nmatch.kind = 'scan'\npriority = 'background'\nmax_in_flight = 2",
        "[[rules]]\nname = 'hot'\nper = 'partition'\nrate = '200/s'\nmax_queue = 4",
        "[[rules]]\nname = 'writes'\nmatch.kind = 'write'\npriority = 'critical'\nper = 'tenant'\nbandwidth = '2MiB/s'",
        "[[rules]]\nname = 'tables'\nper = 'table'\nmax_in_flight = 4\non_limit = 'reject'",
    ]);
    let on_limit = rng.choice(["backpressure", "queue", "reject"]).unwrap();
    let text = format!(
        "[cassandra]\nnodes = ['127.0.0.1']\n[global]\nmax_in_flight = {in_flight}\n{global}\n\
         [defaults]\non_limit = '{on_limit}'\n{tenant}\n{more}\n{treatment}\n{each}\n{rest}"
    );
    (Config::parse(&text, "test.toml").unwrap(), in_flight)
}

/// Gives how many requests were executed, and how many refused.
fn run(seed: u64) -> (usize, usize) {
    let mut rng = Rng::with_seed(seed);
    let (config, max_in_flight) = random_config(&mut rng);
    let context = Arc::new(Context::new(config.policy, config.topology, config.timeouts, seed));
    let (mut now, mut pairs, mut to_connect) = (Moment::START, Vec::new(), 8);
    let (mut executed, mut refused) = (0, 0);
    while to_connect > 0 || !pairs.is_empty() {
        now = now + Duration::from_micros(rng.u64(..2000));
        assert!(now < Moment::START + Duration::from_secs(30), "seed {seed}: a request was never answered");
        if to_connect > 0 && rng.u8(..20) == 0 {
            to_connect -= 1;
            pairs.push(Pair::new(&context, &mut rng, now));
        }
        context.admission.lock().ring_alarms(now, Waker::noop());
        for pair in pairs.extract_if(.., |pair| !pair.play(&mut rng, now)) {
            (executed, refused) = (executed + pair.executed.len(), refused + pair.refused.len());
        }
        let in_flight: u64 = context.admission.lock().node_reports().iter().map(|node| node.in_flight).sum();
        assert!(in_flight <= max_in_flight, "seed {seed}");
    }
    let admission = context.admission.lock();
    for tenant in admission.tenant_reports() {
        let (ledger, queues) = (&tenant.ledger, [tenant.queued, tenant.queued_bytes]);
        assert_eq!([[ledger.in_flight, ledger.bytes_in_flight], queues], [[0; 2]; 2], "seed {seed}");
        assert_eq!(tenant.connections, 0, "seed {seed}");
    }
    assert!(admission.node_reports().iter().all(|node| node.in_flight + node.queued == 0), "seed {seed}");
    assert_eq!(context.memory.used(), 0, "seed {seed}");
    (executed, refused)
}

#[test]
fn every_request_gets_exactly_one_answer_and_every_gauge_returns_to_zero() {
    let (executed, refused): (Vec<_>, Vec<_>) = (0..150).map(run).unzip();
    assert!(executed.iter().sum::<usize>() > 10_000 && refused.iter().sum::<usize>() > 10_000);
}
