//! Load on one connection, from a thread that writes and one that reads.

use std::{
    net::{Shutdown, TcpStream},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{Client, Receiver, Request, Sender};

/// Every stream id that a connection has.
pub const ALL_STREAMS: usize = 32_768;
/// The most requests in one write.
const BATCH: usize = 64;

pub struct Load {
    socket: TcpStream,
    writer: JoinHandle<Written>,
    reader: JoinHandle<Answers>,
}

#[derive(Default)]
pub struct Written {
    pub requests: usize,
    pub time_in_write: Duration,
}

#[derive(Default)]
pub struct Answers {
    /// When each result came, from the start of the load.
    results: Vec<Duration>,
    pub errors: usize,
}

impl Answers {
    pub fn results(&self) -> usize {
        self.results.len()
    }

    pub fn results_between(&self, from: Duration, to: Duration) -> f64 {
        self.results.iter().filter(|at| (from..to).contains(*at)).count() as f64
    }
}

impl Load {
    /// Sends a request whenever fewer than `in_flight` are unanswered.
    pub fn closed(client: Client, request: Request, in_flight: usize) -> Self {
        Self::start(client, request, in_flight, Duration::ZERO)
    }

    /// Sends on an even schedule whatever the answers, while stream ids last.
    pub fn open(client: Client, request: Request, per_second: u32) -> Self {
        Self::start(client, request, ALL_STREAMS, Duration::from_secs(1) / per_second)
    }

    fn start(client: Client, request: Request, streams: usize, interval: Duration) -> Self {
        let Client { sender, receiver, .. } = client;
        let (free, freed) = mpsc::sync_channel(streams);
        (0..=i16::MAX).take(streams).for_each(|stream| free.send(stream).unwrap());
        let start = Instant::now();
        Self {
            socket: sender.socket.try_clone().unwrap(),
            writer: thread::spawn(move || write(sender, &request, &freed, start, interval)),
            reader: thread::spawn(move || read(receiver, &free, start)),
        }
    }

    /// Waits for the proxy to close the connection.
    pub fn await_end(self) -> (Written, Answers) {
        let answers = self.reader.join().unwrap();
        (self.writer.join().unwrap(), answers)
    }

    pub fn stop(self) -> (Written, Answers) {
        assert!(!self.reader.is_finished(), "the proxy closed the connection");
        self.socket.shutdown(Shutdown::Both).unwrap();
        (self.writer.join().unwrap(), self.reader.join().unwrap())
    }
}

fn write(
    mut sender: Sender,
    request: &Request,
    freed: &mpsc::Receiver<i16>,
    start: Instant,
    interval: Duration,
) -> Written {
    let mut written = Written::default();
    let due = |index: usize| start + interval * index as u32;
    for first in freed {
        thread::sleep(due(written.requests).saturating_duration_since(Instant::now()));
        let now = Instant::now();
        let also_due = (1..BATCH).take_while(|later| due(written.requests + later) <= now).count();
        let streams: Vec<_> = [first].into_iter().chain(freed.try_iter().take(also_due)).collect();
        let bytes = sender.encode(streams.iter().copied(), request);
        let before = Instant::now();
        let outcome = std::io::Write::write_all(&mut sender.socket, &bytes);
        written.time_in_write += before.elapsed();
        if outcome.is_err() {
            break;
        }
        written.requests += streams.len();
    }
    written
}

fn read(receiver: Receiver, free: &mpsc::SyncSender<i16>, start: Instant) -> Answers {
    let mut answers = Answers::default();
    for reply in receiver {
        if reply.is_result() {
            answers.results.push(start.elapsed());
        } else {
            answers.errors += 1;
        }
        free.send(reply.stream).ok();
    }
    answers
}
