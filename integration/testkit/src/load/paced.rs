//! Open-loop load: requests fall due at a fixed rate, whatever became of the earlier ones.
//!
//! Latency runs from when a request was due, so a stall counts against every request that it delays.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    thread,
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use slab::Slab;
use tokio_util::sync::CancellationToken;

use super::{
    Connection, Errors, Login, Schedule, Statement, cancelled, closed,
    mix::Requests,
    wire::{self, Answer},
};

/// How often a reader with nothing to read looks whether it should stop.
const POLL: Duration = Duration::from_millis(100);

pub struct Paced {
    socket: TcpStream,
    requests: Requests,
    per_second: u32,
}

#[derive(Debug)]
pub struct PacedReport {
    /// In microseconds, of every request that fell due in the measured time, failed ones too.
    latency: Histogram<u64>,
    pub errors: Errors,
    /// Of those, how many got a result and how many did not, by the statement's place in the mix.
    pub outcomes: BTreeMap<(usize, bool), u64>,
}

impl Default for PacedReport {
    fn default() -> Self {
        Self {
            latency: Histogram::new(3).expect("three digits are allowed"),
            errors: Errors::default(),
            outcomes: BTreeMap::new(),
        }
    }
}

impl PacedReport {
    pub fn requests(&self) -> u64 {
        self.latency.len()
    }

    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.latency.value_at_quantile(quantile))
    }

    pub fn merge(&mut self, other: Self) {
        self.latency += other.latency;
        self.errors.merge(other.errors);
        other.outcomes.into_iter().for_each(|(key, count)| *self.outcomes.entry(key).or_default() += count);
    }
}

/// What the sending and the receiving thread share.
struct Run<'a> {
    load: &'a Paced,
    schedule: Schedule,
    total: u32,
    /// The number of the request on each stream, and its statement.
    in_flight: Mutex<Slab<(u32, usize)>>,
    stop: CancellationToken,
}

impl Paced {
    pub fn connect(login: &Login, mix: &[Statement], per_second: u32) -> io::Result<Self> {
        let mut connections = [Connection::open(login)?];
        let requests = Requests::prepare(mix, &mut connections)?;
        let [Connection { socket }] = connections;
        socket.set_read_timeout(Some(POLL))?;
        Ok(Self { socket, requests, per_second })
    }

    /// Sends from a thread of its own, whose sleeps are far finer than an async timer's millisecond.
    pub fn run(self, schedule: Schedule, cancel: &CancellationToken) -> io::Result<PacedReport> {
        let total = ((schedule.end() - schedule.start) * self.per_second).as_secs_f64().ceil() as u32;
        let run =
            Run { load: &self, schedule, total, in_flight: Mutex::default(), stop: cancel.child_token() };
        thread::scope(|scope| {
            scope.spawn(|| run.send());
            let report = run.receive();
            run.stop.cancel();
            // Frees a sender that is blocked in a write. It fails only on a socket that is already gone.
            let _ = self.socket.shutdown(Shutdown::Both);
            report
        })
    }
}

impl Run<'_> {
    fn due(&self, request: u32) -> Instant {
        self.schedule.start + Duration::from_secs(request.into()) / self.load.per_second
    }

    /// Ends quietly on a broken socket, which the receiver sees too and reports.
    fn send(&self) {
        let mut put_request = self.load.requests.cycle();
        let mut frame = Vec::new();
        for request in 0..self.total {
            thread::sleep(self.due(request).saturating_duration_since(Instant::now()));
            while self.in_flight.lock().len() == wire::STREAMS && !self.stop.is_cancelled() {
                thread::sleep(Duration::from_millis(1));
            }
            frame.clear();
            let mut in_flight = self.in_flight.lock();
            let statement = put_request(&mut frame, in_flight.vacant_key() as u16);
            in_flight.insert((request, statement));
            drop(in_flight);
            if self.stop.is_cancelled() || (&self.load.socket).write_all(&frame).is_err() {
                return;
            }
        }
    }

    fn receive(&self) -> io::Result<PacedReport> {
        let mut report = PacedReport::default();
        let mut answered_at = vec![None; self.total as usize];
        let mut unanswered = answered_at.len();
        let (mut input, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
        while unanswered > 0 && Instant::now() < self.schedule.give_up() {
            if self.stop.is_cancelled() {
                return Err(cancelled());
            }
            match (&self.load.socket).read(&mut chunk) {
                Ok(0) => return Err(closed()),
                Ok(length) => input.extend_from_slice(&chunk[..length]),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    continue;
                }
                Err(error) => return Err(error),
            }
            let now = Instant::now();
            let mut rest = input.as_slice();
            while let Some(answer) = Answer::take(&mut rest) {
                let (request, statement) =
                    self.in_flight.lock().try_remove(answer.stream.into()).ok_or_else(|| answer.unasked())?;
                answered_at[request as usize] = Some(now);
                unanswered -= 1;
                let measured = u64::from(self.schedule.measures(self.due(request)));
                *report.outcomes.entry((statement, answer.opcode == wire::RESULT)).or_default() += measured;
                if answer.opcode != wire::RESULT {
                    report.errors.add(1, || answer.problem());
                }
            }
            input.drain(..input.len() - rest.len());
        }
        report.errors.add_unanswered(unanswered);
        for (due, answered) in (0..).map(|request| self.due(request)).zip(answered_at) {
            if self.schedule.measures(due) {
                report.latency += (answered.unwrap_or(self.schedule.give_up()) - due).as_micros() as u64;
            }
        }
        Ok(report)
    }
}
