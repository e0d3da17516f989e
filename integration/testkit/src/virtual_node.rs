//! The simulated node: one FIFO queue before a number of servers. Times are in nanoseconds.

use std::{cmp::Reverse, collections::BinaryHeap, f64::consts::TAU, ops::Range};

use fastrand::Rng;

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;

pub const ROUND_TRIP: u64 = MS / 5;
pub const TIMEOUT: u64 = 2 * SECOND;
const PAUSE: u64 = 200 * MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    Point,
    Slice,
    Scan,
    /// The mock node's two, which always take the same time.
    Steady,
    Heavy,
}

/// The mean service time of each statement, and its part of the work in the mix.
const MIX: [(Statement, f64, f64); 3] =
    [(Statement::Point, 0.3e6, 0.4), (Statement::Slice, 2e6, 0.1), (Statement::Scan, 200e6, 0.5)];

/// Service times, drawn in advance.
pub struct Work {
    /// Lognormal, with a mean of one.
    spread: Vec<f64>,
    points: Vec<u64>,
}

impl Work {
    pub fn new(rng: &mut Rng) -> Self {
        let mut lognormal = || {
            let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
            (0.5 * normal - 0.125).exp()
        };
        let spread: Vec<_> = (0..6400).map(|_| lognormal()).collect();
        // One in a hundred is from a Pareto tail, taken at even quantiles.
        let tail = (0..64).map(|at| 1.2e6 * ((f64::from(at) + 0.5) / 64.0).powf(-1.0 / 1.6));
        let mut points: Vec<_> =
            spread[64..].iter().map(|part| part * 0.274e6).chain(tail).map(|time| time as u64).collect();
        points.sort_unstable();
        Self { spread, points }
    }

    /// From the mix, unless there is `only` one statement.
    pub fn draw(&self, only: Option<Statement>, rng: &mut Rng) -> (Statement, u64) {
        let statement = only.unwrap_or_else(|| {
            let mut chance = rng.f64() / Self::mean(None);
            let drawn = MIX[1..].iter().find(|(_, mean, part)| {
                chance -= part / mean;
                chance < 0.0
            });
            drawn.unwrap_or(&MIX[0]).0
        });
        let time = match statement {
            Statement::Point => self.points[rng.usize(..self.points.len())],
            Statement::Steady | Statement::Heavy => Self::mean(Some(statement)) as u64,
            _ => (self.spread[rng.usize(..self.spread.len())] * Self::mean(Some(statement))) as u64,
        };
        (statement, time)
    }

    pub fn mean(only: Option<Statement>) -> f64 {
        match only {
            None => 1.0 / MIX.iter().map(|(_, mean, part)| part / mean).sum::<f64>(),
            Some(Statement::Steady) => 4e6,
            Some(Statement::Heavy) => 160e6,
            Some(statement) => MIX[statement as usize].1,
        }
    }

    /// A point read's latency on an idle node, in milliseconds.
    pub fn unloaded(&self, quantile: f64) -> f64 {
        (self.points[(self.points.len() as f64 * quantile) as usize] + ROUND_TRIP) as f64 / MS as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    HalfTheServers,
    HalfTheSpeed,
    /// This many requests in a hundred wait so long for another node, which takes no server here.
    SlowReplica {
        percent: u8,
        delay: u64,
    },
}

pub struct Node {
    servers: usize,
    /// When each server is next free.
    free: BinaryHeap<Reverse<u64>>,
    /// When each pause begins.
    pauses: Vec<u64>,
    fault: Option<(Fault, Range<u64>)>,
}

impl Node {
    /// With `pauses`, it stops for 200 ms about every 10 s until `end`.
    pub fn new(
        servers: usize,
        fault: Option<(Fault, Range<u64>)>,
        pauses: bool,
        end: u64,
        rng: &mut Rng,
    ) -> Self {
        let count = if pauses { end / (10 * SECOND) } else { 0 };
        let pauses = (0..count).map(|at| at * 10 * SECOND + rng.u64(..10 * SECOND - PAUSE)).collect();
        Self { servers, free: vec![Reverse(0); servers].into(), pauses, fault }
    }

    fn has(&self, fault: Fault, time: u64) -> bool {
        self.fault.as_ref().is_some_and(|(its, during)| *its == fault && during.contains(&time))
    }

    /// How much of the time up to `time` was not in a pause.
    fn running(&self, time: u64) -> u64 {
        time - self.pauses.iter().map(|start| time.saturating_sub(*start).min(PAUSE)).sum::<u64>()
    }

    /// The work that it can do in this second of the run.
    pub fn capacity(&self, second: u64) -> f64 {
        let halved = self.has(Fault::HalfTheServers, second * SECOND)
            || self.has(Fault::HalfTheSpeed, second * SECOND);
        let time = self.running((second + 1) * SECOND) - self.running(second * SECOND);
        (time * self.servers as u64) as f64 / if halved { 2.0 } else { 1.0 }
    }

    /// When the answer to a request that is sent now comes back.
    pub fn serve(&mut self, work: u64, now: u64, rng: &mut Rng) -> u64 {
        let arrival = now + ROUND_TRIP / 2;
        let start = loop {
            let start = self.free.peek().unwrap().0.max(arrival);
            let servers =
                if self.has(Fault::HalfTheServers, start) { self.servers / 2 } else { self.servers };
            match self.free.len() {
                count if count > servers => drop(self.free.pop()),
                count if count < servers => self.free.push(Reverse(start)),
                _ => break start,
            }
        };
        let mut end = start + work * if self.has(Fault::HalfTheSpeed, start) { 2 } else { 1 };
        for pause in self.pauses.iter().skip((start / (10 * SECOND)) as usize).take(2) {
            if *pause < end && pause + PAUSE > start {
                end += pause + PAUSE - start.max(*pause);
            }
        }
        *self.free.peek_mut().unwrap() = Reverse(end);
        let replica = match &self.fault {
            Some((Fault::SlowReplica { percent, delay }, during))
                if during.contains(&start) && rng.u8(..100) < *percent =>
            {
                *delay
            }
            _ => 0,
        };
        end + replica + ROUND_TRIP / 2
    }
}
