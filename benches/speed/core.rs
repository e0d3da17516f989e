//! Sessions and admission with no sockets, on one thread and on two.

use std::{
    io::IoSlice,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    task::Waker,
    thread,
    time::{Duration, Instant},
};

use cql_throttle::{
    config::Config,
    moment::Moment,
    session::{Context, Ends, Session},
    topology::{Entrance, rewrite::Link},
};
use testkit::{
    Dialect, Message, Request,
    fast::prepared,
    figures::Figure,
    rig::rounds::median,
    wire::{Envelope, RESPONSE, opcode},
};

use crate::{decision, routes::SETTINGS};

const IN_FLIGHT: i16 = decision::IN_A_TURN as i16;
const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(300);

/// A limit that two threads far exceed.
const RATE: f64 = 1_000_000.0;
const BURST: f64 = 10_000.0;

struct Core {
    context: Arc<Context>,
    started: Instant,
}

/// A session whose client sends the same executions over and over.
struct Connection<'a> {
    core: &'a Core,
    session: Session,
}

fn answer(opcode: u8, stream: i16, body: Vec<u8>) -> Vec<u8> {
    Envelope { version: 4 | RESPONSE, flags: 0, stream, opcode, body }.to_bytes()
}

fn encode(request: &Request, stream: i16) -> Vec<u8> {
    request.envelope(Dialect::V4, stream).to_bytes()
}

impl Core {
    fn new(more: &str) -> Self {
        let config =
            Config::parse(&format!("cassandra.nodes = '127.0.0.1:19042'\n{SETTINGS}{more}"), "bench")
                .unwrap();
        let context = Context::new(config.policy, config.topology, config.timeouts, 1);
        Self { context: context.into(), started: Instant::now() }
    }

    fn now(&self) -> Moment {
        Moment::START + self.started.elapsed()
    }

    /// How many requests a second reach the node, from a tenant on each of so many threads.
    fn forward(&self, threads: usize, time: Duration) -> f64 {
        // As the proxy does each second.
        self.context.sampler.collect();
        self.context.sampler.next_round();
        let began = Instant::now();
        let count: usize = thread::scope(|scope| {
            let start = |number| scope.spawn(move || Connection::open(self).run(number, began + time));
            (0..threads).map(start).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        count as f64 / began.elapsed().as_secs_f64()
    }
}

impl<'a> Connection<'a> {
    fn open(core: &'a Core) -> Self {
        let (context, client) = (&core.context, Ipv4Addr::LOCALHOST.into());
        let ends = Ends {
            client,
            link: Link::new(context.ring.lock().routes(Entrance::Listen)[0].key, client),
            certificate: Vec::new(),
            shown_to_node: Default::default(),
            is_plain: true,
            node: "node".into(),
        };
        let memory = context.memory.account();
        Self {
            core,
            session: Session::new(Arc::clone(context), ends, memory, Waker::noop().clone(), core.now()),
        }
    }

    /// Gives the session these bytes from its client or its node, and adds what it sends the node to `sent`.
    fn give(&mut self, is_from_client: bool, bytes: &[u8], sent: &mut Vec<u8>) {
        let session = &mut self.session;
        let fill = |buffer: &mut bytes::BytesMut| buffer.extend_from_slice(bytes);
        if is_from_client { session.read_client(fill) } else { session.read_node(fill) }.unwrap();
        session.step(self.core.now());
        while session.has_work() {
            session.step(self.core.now());
        }
        let mut chunks = [IoSlice::new(&[]); 4];
        let (count, before) = (session.chunks_for_node(&mut chunks, usize::MAX), sent.len());
        chunks[..count].iter().for_each(|chunk| sent.extend_from_slice(chunk));
        session.on_written_to_node(sent.len() - before);
        let mut chunks = [IoSlice::new(&[]); 4];
        let count = session.chunks_for_client(&mut chunks, usize::MAX);
        let len = chunks[..count].iter().map(|chunk| chunk.len()).sum();
        session.on_written_to_client(len);
        session.settle();
    }

    fn ask(&mut self, request: &Request, opcode: u8, body: Vec<u8>) {
        self.give(true, &encode(request, 0), &mut Vec::new());
        self.give(false, &answer(opcode, 0, body), &mut Vec::new());
    }

    /// Gives the number of requests that have reached the node.
    fn run(mut self, tenant: usize, until: Instant) -> usize {
        let options = [("CQL_VERSION", "3.0.0".into()), ("APPLICATION_NAME", format!("tenant{tenant}"))];
        let startup = Message::Startup(options.map(|(key, value)| (key.into(), value)).into());
        self.ask(&startup.into(), opcode::READY, Vec::new());
        let body = prepared(&[], 4);
        let execute = Request::execute(&body[6..22]).with_values(&[&[1; 16], &[2; 100]]);
        self.ask(&Request::prepare("SELECT v FROM app.data WHERE k = ? AND v = ?"), opcode::RESULT, body);

        let requests: Vec<_> = (0..IN_FLIGHT).flat_map(|stream| encode(&execute, stream)).collect();
        let results: Vec<_> =
            (0..IN_FLIGHT).map(|stream| answer(opcode::RESULT, stream, vec![0; 120])).collect();
        let (mut sent, mut answers, mut count) = (Vec::new(), Vec::new(), 0);
        while Instant::now() < until {
            self.give(true, &requests, &mut sent);
            for request in sent.chunks(requests.len() / results.len()) {
                answers.extend_from_slice(&results[usize::from(request[3])]);
                count += 1;
            }
            sent.clear();
            self.give(false, &answers, &mut sent);
            answers.clear();
        }
        count
    }
}

/// How long a cache line takes from one thread to another. Between cores that share no cache it is several times as long.
fn nanos_between_threads() -> f64 {
    const PASSES: u32 = 100_000;
    let (turn, began) = (&AtomicU32::new(0), Instant::now());
    let take_turns = |first| {
        for own in (first..PASSES).step_by(2) {
            while turn.load(SeqCst) != own && began.elapsed() < ROUND {}
            turn.store(own + 1, SeqCst);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| take_turns(1));
        take_turns(0);
    });
    began.elapsed().as_nanos() as f64 / f64::from(PASSES)
}

pub fn run() -> Vec<Figure> {
    // A thread that is descheduled would otherwise be held back for it, and nothing here wakes one.
    let unheld = "[adaptive]\nmin_in_flight = 1000\n";
    let core = Core::new(unheld);
    core.forward(1, ROUND);
    let round = |()| [core.forward(1, ROUND), core.forward(2, ROUND), nanos_between_threads()];
    let rounds = [(); ROUNDS].map(round);
    let nanos = 1e9 / median(rounds.iter().map(|[one, ..]| *one));
    let locked = decision::time(1, true).iter().sum::<f64>();

    let limit = format!("match.application = '*'\nrate = '{RATE}/s'\nburst = {BURST}\non_limit = 'reject'");
    let limited = Core::new(&format!("{unheld}[[tenants]]\nname = 'all'\n{limit}"));
    let passed = limited.forward(2, Duration::from_secs(1));
    vec![
        Figure::note("a request on one thread, ns", nanos.round()),
        Figure::note("of that under the lock, %", (100.0 * locked / nanos).round()),
        Figure::at_least(
            "two threads decide, over one",
            median(rounds.iter().map(|[one, two, _]| two / one)),
            1.7,
        ),
        Figure::note(
            "a cache line between the threads, ns",
            median(rounds.iter().map(|[.., nanos]| *nanos)).round(),
        ),
        Figure::within(
            "of a rate and its burst, two threads pass, %",
            100.0 * passed / (RATE + BURST),
            98.0,
            100.0,
        ),
    ]
}
