//! Closed-loop load: each answer is followed at once by a new request on its stream.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    Connection, Errors, Login, Schedule, Statement, cancelled, closed,
    mix::Requests,
    wire::{self, Answer},
};

/// Takes a thousand small answers in one system call.
const READ_SIZE: usize = 256 << 10;

pub struct Flood {
    connections: Vec<Connection>,
    requests: Arc<Requests>,
    in_flight: u16,
    answered: Arc<AtomicU64>,
}

#[derive(Debug, Default)]
pub struct FloodReport {
    /// Results that arrived in the measured time.
    pub results: u64,
    pub measured: Duration,
    pub errors: Errors,
}

impl FloodReport {
    pub fn per_second(&self) -> f64 {
        self.results as f64 / self.measured.as_secs_f64()
    }

    pub fn merge(&mut self, other: Self) {
        self.results += other.results;
        self.measured += other.measured;
        self.errors.merge(other.errors);
    }
}

impl Flood {
    /// Opens a connection for each login, to keep `in_flight` on each.
    pub fn connect(logins: &[Login], mix: &[Statement], in_flight: u16) -> io::Result<Self> {
        let mut connections = logins.iter().map(Connection::open).collect::<io::Result<Vec<_>>>()?;
        let requests = Arc::new(Requests::prepare(mix, &mut connections)?);
        Ok(Self { connections, requests, in_flight, answered: Arc::default() })
    }

    /// The number of answers so far, to show progress while it runs.
    pub fn answered(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.answered)
    }

    /// Serves every connection on the calling thread, and returns once the server has nothing left to do.
    pub fn run(self, schedule: Schedule, cancel: &CancellationToken) -> io::Result<FloodReport> {
        let all = async {
            let mut tasks = JoinSet::new();
            for Connection { socket } in self.connections {
                socket.set_nonblocking(true)?;
                let socket = TcpStream::from_std(socket)?;
                tasks.spawn(drive(
                    socket,
                    self.requests.clone(),
                    self.in_flight,
                    schedule,
                    self.answered.clone(),
                ));
            }
            let mut total = FloodReport { measured: schedule.measured, ..FloodReport::default() };
            while let Some(report) = tasks.join_next().await {
                total.merge(report??);
            }
            Ok(total)
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(cancel.run_until_cancelled(all)).ok_or_else(cancelled)?
    }
}

async fn drive(
    mut socket: TcpStream,
    requests: Arc<Requests>,
    in_flight: u16,
    schedule: Schedule,
    answered: Arc<AtomicU64>,
) -> io::Result<FloodReport> {
    let (mut reader, mut writer) = socket.split();
    let mut put_request = requests.cycle();
    let (mut input, mut output) = (Vec::new(), Vec::new());
    for stream in 0..in_flight {
        put_request(&mut output, stream);
    }
    let mut unanswered = usize::from(in_flight);
    let mut report = FloodReport::default();
    let give_up = tokio::time::sleep_until(schedule.give_up().into());
    tokio::pin!(give_up);

    while unanswered > 0 {
        input.reserve(READ_SIZE);
        // Reads go on while a write is blocked, or a server that waits for us to read would never resume.
        tokio::select! {
            biased;
            written = writer.write(&output), if !output.is_empty() => {
                output.drain(..written?);
                continue;
            }
            read = reader.read_buf(&mut input) => if read? == 0 {
                return Err(closed());
            },
            () = &mut give_up => break,
        }
        let now = Instant::now();
        let (measuring, sending) = (schedule.measures(now), now < schedule.end());
        let mut rest = input.as_slice();
        let mut answers = 0;
        while let Some(answer) = Answer::take(&mut rest) {
            if answer.stream >= in_flight || unanswered == 0 {
                return Err(answer.unasked());
            }
            answers += 1;
            if answer.opcode == wire::RESULT {
                report.results += u64::from(measuring);
            } else {
                report.errors.add(1, || answer.problem());
            }
            if sending {
                put_request(&mut output, answer.stream);
            } else {
                unanswered -= 1;
            }
        }
        input.drain(..input.len() - rest.len());
        answered.fetch_add(answers, Relaxed);
    }
    report.errors.add_unanswered(unanswered);
    Ok(report)
}
