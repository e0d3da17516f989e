//! Closed-loop load: each answer is followed at once by a new request on its stream.

use std::{
    collections::VecDeque,
    io,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use cql_throttle::protocol::Opcode;
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinSet,
    time::{sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{Progress, Report, Schedule, describe_close, unasked};
use crate::{
    Client, Reply, Request,
    fast::{self, Peer, Socket},
};

/// How a flood goes on and off.
#[derive(Clone, Copy)]
pub struct Pulse {
    /// With zero, each stream gets one request a period.
    pub on_for: Duration,
    pub period: Duration,
}

impl Pulse {
    /// One request on each stream, this often.
    pub const fn burst_every(period: Duration) -> Self {
        Self { on_for: Duration::ZERO, period }
    }

    /// When the flood sends, in a run of this length.
    pub fn times(self, length: Duration) -> impl Iterator<Item = Range<Duration>> {
        let starts = (0..).map(move |number| self.period * number).take_while(move |start| *start < length);
        starts.map(move |start| start..length.min(start + self.on_for))
    }
}

/// While a connection has this much to write, its free streams wait.
const MAX_BACKLOG: usize = 4 << 20;

/// Serves all its connections on the thread that runs it. They stay open from one run to the next.
pub struct Flood {
    connections: Vec<Connection>,
    /// On each connection.
    in_flight: usize,
    pulse: Option<Pulse>,
    progress: Progress,
    runtime: Runtime,
}

struct Connection {
    peer: Peer<Box<dyn Socket>>,
    /// Encoded ahead, so that sending one is a copy.
    requests: Arc<[Bytes]>,
    next: usize,
}

/// One unbroken period of sending, which all connections share.
struct Burst {
    schedule: Schedule,
    sends_until: Instant,
    in_flight: usize,
    progress: Progress,
    report: Arc<Mutex<Report>>,
}

impl Flood {
    /// With no connection yet.
    pub fn new(in_flight: usize) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { connections: Vec::new(), in_flight, pulse: None, progress: Progress::default(), runtime })
    }

    /// Takes over clients of one dialect. Each sends `requests` in turn, from a random place.
    pub fn over(clients: Vec<Client>, requests: &[Request], in_flight: usize) -> io::Result<Self> {
        let mut flood = Self::new(in_flight)?;
        let dialect = clients.first().expect("a flood has a client").sender.dialect;
        let requests: Arc<[Bytes]> =
            requests.iter().map(|request| fast::encode(dialect, request.envelope(dialect, 0))).collect();
        for client in clients {
            flood.add(async { Ok((Peer::take_over(client)?, Arc::clone(&requests))) })?;
        }
        Ok(flood)
    }

    /// Adds the connection that `open` gives, with its own requests.
    pub fn add(
        &mut self,
        open: impl Future<Output = io::Result<(Peer<Box<dyn Socket>>, Arc<[Bytes]>)>>,
    ) -> io::Result<()> {
        let (peer, requests) = self.runtime.block_on(open)?;
        self.connections.push(Connection { peer, next: fastrand::usize(..requests.len()), requests });
        Ok(())
    }

    /// With `None`, it sends without a pause.
    pub fn pulsed(self, pulse: Option<Pulse>) -> Self {
        Self { pulse, ..self }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Returns once the server has nothing left to do. If it is cancelled, it hangs up and reports what it has.
    pub fn run(&mut self, schedule: Schedule, cancel: &CancellationToken) -> io::Result<Report> {
        let report = Arc::new(Mutex::new(Report::default()));
        let pulse = self.pulse.unwrap_or(Pulse { on_for: schedule.length, period: schedule.length });
        let all = async {
            for time in pulse.times(schedule.length) {
                if !time.start.is_zero() {
                    sleep_until((schedule.start + time.start).into()).await;
                    // The last burst has outlasted the run, and with it any load that ran beside this one.
                    if Instant::now() >= schedule.end() {
                        break;
                    }
                }
                let burst = Burst {
                    schedule,
                    sends_until: schedule.start + time.end,
                    in_flight: self.in_flight,
                    progress: self.progress.clone(),
                    report: Arc::clone(&report),
                };
                let began = Instant::now();
                burst.run(&mut self.connections).await?;
                report.lock().bursts.push(began.elapsed());
            }
            io::Result::Ok(())
        };
        self.runtime.block_on(cancel.run_until_cancelled(all)).transpose()?;
        Ok(std::mem::take(&mut report.lock()))
    }
}

impl Burst {
    async fn run(self, connections: &mut Vec<Connection>) -> io::Result<()> {
        let burst = Arc::new(self);
        let mut tasks = JoinSet::new();
        for mut connection in connections.drain(..) {
            let burst = Arc::clone(&burst);
            tasks.spawn(async move {
                let mut unanswered = burst.in_flight;
                let driving = connection.drive(&burst, &mut unanswered);
                match timeout_at(burst.schedule.give_up().into(), driving).await {
                    Ok(outcome) => outcome.map_err(describe_close)?,
                    Err(_) => burst.report.lock().errors.add_unanswered(unanswered),
                }
                io::Result::Ok(connection)
            });
        }
        while let Some(connection) = tasks.join_next().await {
            connections.push(connection??);
        }
        Ok(())
    }
}

impl Connection {
    async fn drive(&mut self, burst: &Burst, unanswered: &mut usize) -> io::Result<()> {
        let mut free: VecDeque<_> = (0..=i16::MAX).take(burst.in_flight).collect();
        let mut is_busy = vec![false; burst.in_flight];
        let mut timed_since = Instant::now();
        while *unanswered > 0 {
            while self.peer.backlog() < MAX_BACKLOG
                && let Some(stream) = free.pop_front()
            {
                self.peer.push(&self.requests[self.next], stream);
                self.next = (self.next + 1) % self.requests.len();
                is_busy[stream as usize] = true;
            }
            let writing_since = (self.peer.backlog() > 0).then(Instant::now);
            self.peer.transfer().await?;
            let now = Instant::now();

            let mut report = burst.report.lock();
            report.time_in_write += writing_since.map_or(Duration::ZERO, |since| now - since);
            let mut results = 0;
            while let Some(answer) = self.peer.take() {
                let stream = answer.header.stream;
                if !is_busy.get_mut(stream as usize).is_some_and(std::mem::take) {
                    return Err(unasked(&self.peer.unpack(&answer).into()));
                }
                if answer.header.is(Opcode::Result) {
                    results += 1;
                } else {
                    report.errors.add(1, || Reply::from(self.peer.unpack(&answer)).problem());
                }
                if stream == 0 {
                    report.record_latency(now - timed_since);
                    timed_since = now;
                }
                if now < burst.sends_until {
                    free.push_back(stream);
                } else {
                    *unanswered -= 1;
                }
            }
            report.record_results(results, now - burst.schedule.start);
            burst.progress.add(results);
        }
        Ok(())
    }
}
