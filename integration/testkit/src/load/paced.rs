//! Open-loop load: requests fall due at given times, whatever became of the earlier ones.
//!
//! Latency runs from when a request was due, so a stall counts against every request that it delays. It sends from a
//! thread of its own, whose sleeps are far finer than an async timer's millisecond.

use std::{
    io,
    net::Shutdown,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use slab::Slab;
use tokio_util::sync::CancellationToken;

use super::{ALL_STREAMS, Errors, Progress, Report, Sample, Schedule, describe_close, unasked};
use crate::{Client, Receiver, Request, Sender};

/// How often a thread that waits looks whether it should go on.
const POLL: Duration = Duration::from_millis(20);

pub struct Paced {
    client: Client,
    requests: Vec<(usize, Request)>,
    progress: Progress,
}

/// The times from the start at which requests fall due, at an even rate.
pub fn evenly(per_second: u32) -> impl Iterator<Item = Duration> + Send {
    (0..).map(move |number| Duration::from_secs(number) / per_second)
}

/// What the sending and the receiving thread share.
#[derive(Default)]
struct Flight {
    /// Until its answer comes, each stands as if it never will.
    samples: Vec<Sample>,
    /// The sample of the request on each stream.
    streams: Slab<usize>,
    errors: Errors,
}

impl Paced {
    /// Sends `requests` in turn, from a random place. Each has a number for its kind, by which the report counts.
    pub fn over(client: Client, mut requests: Vec<(usize, Request)>) -> Self {
        let first = fastrand::usize(..requests.len());
        requests.rotate_left(first);
        Self { client, requests, progress: Progress::default() }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Sends a request at each of `times` that lies within the schedule. If it is cancelled, it reports those that
    /// were answered.
    pub fn run(
        self,
        times: impl Iterator<Item = Duration> + Send,
        schedule: Schedule,
        cancel: &CancellationToken,
    ) -> io::Result<Report> {
        let Client { sender, receiver, .. } = self.client;
        let socket = sender.socket.try_clone()?;
        socket.set_read_timeout(None)?;
        socket.set_write_timeout(None)?;
        let times = times.take_while(|due| *due < schedule.length);
        let mut plan = times.zip(self.requests.iter().cycle()).map(|(due, (kind, request))| {
            let took = schedule.length + schedule.timeout - due;
            (Sample { kind: *kind, due, took, is_result: false }, request)
        });
        let flight = Mutex::new(Flight::default());
        let stop = cancel.child_token();
        let unsent = thread::scope(|scope| {
            let sending = scope.spawn(|| send(sender, &mut plan, schedule.start, &flight, &stop));
            let receiving = scope.spawn(|| receive(receiver, schedule.start, &flight, &self.progress));
            let is_done = || sending.is_finished() && flight.lock().streams.is_empty();
            while !(is_done() || receiving.is_finished() || stop.is_cancelled())
                && Instant::now() < schedule.give_up()
            {
                thread::sleep(POLL);
            }
            let has_failed = receiving.is_finished();
            stop.cancel();
            // Frees both threads. It fails only on a socket that is already gone.
            _ = socket.shutdown(Shutdown::Both);
            let end = receiving.join().expect("the receiver panicked");
            let unsent = sending.join().expect("the sender panicked");
            if has_failed { Err(describe_close(end)) } else { Ok(unsent) }
        })?;

        let Flight { samples, streams, errors } = flight.into_inner();
        let mut samples: Vec<_> = samples.into_iter().map(Some).collect();
        let mut report = Report::default();
        report.errors = errors;
        if cancel.is_cancelled() {
            streams.iter().for_each(|(_, at)| samples[*at] = None);
        } else {
            let sent = samples.len();
            samples.extend(unsent.into_iter().chain(plan.map(|(sample, _)| sample)).map(Some));
            report.errors.add_unanswered(streams.len() + samples.len() - sent);
        }
        samples.into_iter().flatten().for_each(|sample| report.record_sample(sample));
        Ok(report)
    }
}

/// Gives the request that it was waiting to send, if it was stopped. A broken socket is for the receiver to report.
fn send<'a>(
    mut sender: Sender,
    plan: impl Iterator<Item = (Sample, &'a Request)>,
    start: Instant,
    flight: &Mutex<Flight>,
    stop: &CancellationToken,
) -> Option<Sample> {
    for (sample, request) in plan {
        thread::sleep((start + sample.due).saturating_duration_since(Instant::now()));
        while flight.lock().streams.len() == ALL_STREAMS && !stop.is_cancelled() {
            thread::sleep(Duration::from_millis(1));
        }
        if stop.is_cancelled() {
            return Some(sample);
        }
        let stream = flight.lock().begin(sample);
        sender.try_send([stream], request).ok()?;
    }
    None
}

/// Gives the reason why the connection ended.
fn receive(mut receiver: Receiver, start: Instant, flight: &Mutex<Flight>, progress: &Progress) -> io::Error {
    loop {
        let reply = match receiver.read() {
            Ok(reply) => reply,
            Err(error) => return error,
        };
        let now = start.elapsed();
        let Flight { samples, streams, errors } = &mut *flight.lock();
        let Some(at) = streams.try_remove(reply.stream as usize) else { return unasked(&reply) };
        samples[at].took = now - samples[at].due;
        samples[at].is_result = reply.is_result();
        if reply.is_result() {
            progress.add(1);
        } else {
            errors.add(1, || reply.problem());
        }
    }
}

impl Flight {
    /// Gives a free stream.
    fn begin(&mut self, sample: Sample) -> i16 {
        self.samples.push(sample);
        self.streams.insert(self.samples.len() - 1) as i16
    }
}
