//! A load generator that speaks protocol v4 itself, so that it leaves the CPU to what is measured.
//!
//! [`Flood`] is closed-loop and measures throughput; [`Paced`] is open-loop and measures latency. Both send
//! a mix of [`Statement`]s, log in before the clock starts, and follow one [`Schedule`].

mod connection;
mod flood;
mod mix;
mod paced;
#[cfg(test)]
mod tests;
mod wire;

use std::{
    io,
    time::{Duration, Instant},
};

pub use self::{
    connection::{Connection, Login},
    flood::{Flood, FloodReport},
    mix::Statement,
    paced::{Paced, PacedReport},
};

/// When a load runs, and which part of it counts.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub start: Instant,
    /// Load that is sent but not measured. Its errors still count.
    pub lead_in: Duration,
    pub measured: Duration,
    /// How long after the end answers are waited for. One that is still missing then is an error.
    pub patience: Duration,
}

impl Schedule {
    pub fn end(&self) -> Instant {
        self.start + self.lead_in + self.measured
    }

    pub fn measures(&self, time: Instant) -> bool {
        (self.start + self.lead_in..self.end()).contains(&time)
    }

    fn give_up(&self) -> Instant {
        self.end() + self.patience
    }
}

/// Requests that were answered with an error, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Errors {
    pub count: u64,
    pub first: Option<String>,
}

impl Errors {
    fn add(&mut self, count: u64, describe: impl FnOnce() -> String) {
        if count > 0 {
            self.count += count;
            self.first.get_or_insert_with(describe);
        }
    }

    fn add_unanswered(&mut self, count: usize) {
        self.add(count as u64, || "no answer".to_owned());
    }

    fn merge(&mut self, other: Self) {
        self.add(other.count, || other.first.unwrap_or_default());
    }
}

fn cancelled() -> io::Error {
    io::Error::other("the load was cancelled")
}

fn closed() -> io::Error {
    io::Error::other("the server closed a connection under load")
}
