//! The load generator against a scripted server: the benchmarks' figures are only as good as its counting.

use std::{
    collections::HashSet,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use cassandra_protocol::{
    compression::Compression,
    frame::{Envelope, Opcode},
};
use tokio_util::sync::CancellationToken;

use super::{Flood, Login, Paced, Schedule, Statement};

const VOID: (Opcode, &[u8]) = (Opcode::Result, b"\0\0\0\x01");
const OVERLOADED: (Opcode, &[u8]) = (Opcode::Error, b"\0\0\x10\x01\0\x04busy");

struct Server(TcpStream);

impl Server {
    /// Takes one client through its login and `statements` PREPAREs, then follows the script.
    fn start<T: Send + 'static>(statements: usize, script: fn(Self) -> T) -> (Login, JoinHandle<T>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let thread = thread::spawn(move || {
            let mut server = Self(listener.accept().unwrap().0);
            server.0.set_nodelay(true).unwrap();
            assert_eq!(server.request().unwrap().opcode, Opcode::Startup);
            server.answer(0, (Opcode::Ready, b""));
            for _ in 0..statements {
                assert_eq!(server.request().unwrap().opcode, Opcode::Prepare);
                server.answer(0, (Opcode::Result, b"\0\0\0\x04\0\x02id"));
            }
            script(server)
        });
        (Login { address, user: "u".into(), password: "p".into() }, thread)
    }

    /// The next request, which an independent decoder must accept. `None` once the client has left.
    fn request(&mut self) -> Option<Envelope> {
        let mut frame = vec![0; 9];
        self.0.read_exact(&mut frame).ok()?;
        frame.resize(9 + u32::from_be_bytes(frame[5..].try_into().unwrap()) as usize, 0);
        self.0.read_exact(&mut frame[9..]).unwrap();
        #[expect(clippy::disallowed_methods, reason = "here it is the oracle")]
        let envelope = Envelope::from_buffer(&frame, Compression::None).unwrap().envelope;
        envelope.request_body().unwrap();
        Some(envelope)
    }

    fn answer(&mut self, stream: i16, (opcode, body): (Opcode, &[u8])) {
        let length = (body.len() as u32).to_be_bytes();
        let frame = [&[0x84, 0][..], &stream.to_be_bytes(), &[opcode.into()], &length, body].concat();
        self.0.write_all(&frame).unwrap();
    }
}

fn statement(weight: usize, batch: Option<usize>) -> Statement {
    Statement { cql: "cql".into(), weight, values: |rng| vec![vec![rng.u8(..)]], batch }
}

/// 100 ms of lead-in and 100 ms measured, ending now, so that no test depends on the machine's speed.
fn overdue(patience: Duration) -> Schedule {
    let part = Duration::from_millis(100);
    Schedule { start: Instant::now() - 2 * part, lead_in: part, measured: part, patience }
}

const PATIENT: Duration = Duration::from_secs(60);

#[test]
fn paced_load_does_not_wait_for_answers_and_times_from_when_each_was_due() {
    let (login, server) = Server::start(1, |mut server| {
        let streams: Vec<_> = (0..200).map(|_| server.request().unwrap().stream_id).collect();
        for (n, stream) in streams.into_iter().enumerate() {
            server.answer(stream, if n < 3 { OVERLOADED } else { VOID });
        }
        server.request().is_none()
    });
    let load = Paced::connect(&login, &[statement(1, None)], 1000).unwrap();
    let report = load.run(overdue(PATIENT), &CancellationToken::new()).unwrap();
    assert!(server.join().unwrap(), "it sent more than was due");
    assert_eq!(report.requests(), 100);
    assert!(report.latency(1.0) >= Duration::from_millis(100));
    assert_eq!((report.errors.count, report.errors.first.as_deref()), (3, Some("error 0x1001: busy")));
}

#[test]
fn requests_that_are_never_answered_count_as_errors() {
    let silent = |mut server: Server| while server.request().is_some() {};
    let (mix, cancel) = ([statement(1, None)], CancellationToken::new());

    let load = Paced::connect(&Server::start(1, silent).0, &mix, 1000).unwrap();
    let report = load.run(overdue(Duration::ZERO), &cancel).unwrap();
    assert_eq!((report.requests(), report.errors.count), (100, 200));

    let load = Flood::connect(&[Server::start(1, silent).0], &mix, 8).unwrap();
    let report = load.run(overdue(Duration::ZERO), &cancel).unwrap();
    assert_eq!((report.results, report.errors.count), (0, 8));
}

#[test]
fn a_flood_keeps_every_stream_busy_with_its_mix() {
    let (login, server) = Server::start(2, |mut server| {
        let mut batches = 0;
        for _ in 0..20 {
            let requests: Vec<_> = (0..100).map(|_| server.request().unwrap()).collect();
            assert_eq!(
                requests.iter().map(|request| request.stream_id).collect::<HashSet<_>>(),
                (0..100).collect()
            );
            batches += requests.iter().filter(|request| request.opcode == Opcode::Batch).count();
            requests.iter().for_each(|request| server.answer(request.stream_id, VOID));
        }
        batches
    });
    let load = Flood::connect(&[login], &[statement(3, None), statement(1, Some(5))], 100).unwrap();
    let schedule = Schedule { measured: PATIENT, ..overdue(PATIENT) };
    assert!(load.run(schedule, &CancellationToken::new()).is_err(), "a closed connection must fail the run");
    let batches = server.join().unwrap();
    assert!((400..600).contains(&batches), "{batches} of 2000");
}

#[test]
fn a_flood_counts_no_answer_that_arrives_after_the_end() {
    let (login, server) = Server::start(1, |mut server| {
        let mut requests = 0;
        while let Some(request) = server.request() {
            server.answer(request.stream_id, VOID);
            requests += 1;
        }
        requests
    });
    let load = Flood::connect(&[login], &[statement(1, None)], 8).unwrap();
    let report = load.run(overdue(PATIENT), &CancellationToken::new()).unwrap();
    assert_eq!((server.join().unwrap(), report.results, report.errors.count), (8, 0, 0));
}
