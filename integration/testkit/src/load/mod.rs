//! The load generator.
//!
//! A [`Flood`] is closed-loop and measures throughput. A [`Paced`] load is open-loop and measures latency. Both
//! start on connections that have logged in, follow a [`Schedule`], and give a [`Report`] that counts from the first
//! request. [`Load`] runs either in the background.

mod background;
mod flood;
mod paced;
mod report;
#[cfg(test)]
mod tests;

use std::{
    io,
    time::{Duration, Instant},
};

pub use self::{
    background::Load,
    flood::{Flood, Pulse},
    paced::{Paced, evenly},
    report::{Errors, Progress, Report, Sample},
};
use crate::Reply;

/// Every stream id that a connection has.
pub const ALL_STREAMS: usize = 32_768;

/// When a load sends.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub start: Instant,
    pub length: Duration,
    /// How long after the end answers are waited for. One that is still missing then is an error.
    pub timeout: Duration,
}

impl Schedule {
    /// Its timeout is longer than Cassandra's read timeout and the proxy's default `max_wait` together.
    pub fn from_now(length: Duration) -> Self {
        Self { start: Instant::now(), length, timeout: Duration::from_secs(30) }
    }

    pub fn end(&self) -> Instant {
        self.start + self.length
    }

    fn give_up(&self) -> Instant {
        self.end() + self.timeout
    }
}

fn unasked(reply: &Reply) -> io::Error {
    io::Error::other(format!("stream {} has no request, but got {}", reply.stream, reply.problem()))
}

fn describe_close(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the server closed a connection under load"),
        _ => error,
    }
}
