//! One node's window, who is using it, and what its statements usually take.

use std::{sync::Arc, time::Duration};

use super::{
    Demand, Exceeded, Limit, Setting,
    line::Line,
    meter::Charge,
    policy::Adaptive,
    report::Samples,
    window::{Sample, Window},
};
use crate::{moment::Moment, recent::Recent};

/// A node remembers between this many shapes and twice as many.
const SHAPES: usize = 4096;

/// How long after its last request a tenant still counts as using the node.
const ACTIVE_FOR: Duration = Duration::from_secs(60);

/// One tenant's statement: its serial and the digest.
pub(super) type ShapeKey = (u64, u64);

#[derive(Clone, Copy, Debug)]
struct Shape {
    usual_answer: u64,
    least_latency: Duration,
}

#[derive(Debug)]
pub(super) struct Node {
    pub name: Arc<str>,
    pub clients: usize,
    pub last_left: Moment,
    pub line: Line,
    /// Requests in flight, and heads of flows that hold a seat while they wait for a global limit.
    pub seats: u32,
    pub in_flight: u64,
    pub queued: u64,
    pub requests: u64,
    pub latencies: Samples,
    window: Window,
    shapes: Recent<ShapeKey, Shape>,
    /// Whether traffic that this proxy cannot see may need protecting, as it may from a sidecar.
    always_shared: bool,
    last_sender: Option<(u64, Moment)>,
    shared_until: Moment,
}

impl Node {
    pub fn new(name: Arc<str>, adaptive: Adaptive, always_shared: bool) -> Self {
        Self {
            name,
            clients: 0,
            last_left: Moment::START,
            line: Line::default(),
            seats: 0,
            in_flight: 0,
            queued: 0,
            requests: 0,
            latencies: Samples::default(),
            window: Window::new(adaptive),
            shapes: Recent::new(SHAPES),
            always_shared,
            last_sender: None,
            shared_until: Moment::START,
        }
    }

    /// `None` while the window is open.
    pub fn window(&self) -> Option<u32> {
        self.window.size()
    }

    pub fn note_sender(&mut self, serial: u64, now: Moment) {
        if let Some((other, at)) = self.last_sender.replace((serial, now))
            && other != serial
        {
            self.shared_until = at + ACTIVE_FOR;
        }
    }

    pub fn charge(&mut self, serial: u64, demand: Demand) -> Charge {
        let answer = self.shapes.get(&(serial, demand.digest.0)).map_or(0, |shape| shape.usual_answer);
        Charge { tokens: demand.statements, bytes: demand.bytes + answer }
    }

    /// Whether the first in line may have a seat.
    pub fn check_seat(&mut self) -> Result<(), Exceeded> {
        match self.window.size() {
            Some(size) if self.seats >= size => {
                self.window.note_holding_back();
                Err(Exceeded::new(Limit::NodeWindow, Setting::Count(size.into())))
            }
            _ => Ok(()),
        }
    }

    /// Whether a request that is not yet in line may have a seat. One whose tenant has had less than its
    /// share passes the line, and a full window by up to a quarter, so a quiet tenant never waits for a flood.
    pub fn check_newcomer(&mut self, under_share: bool) -> Result<(), Exceeded> {
        if under_share
            && self.window.size().is_none_or(|size| self.seats < size.saturating_add(size.div_ceil(4)))
        {
            return Ok(());
        }
        self.check_seat()?;
        self.line.waits_for().map_or(Ok(()), Err)
    }

    /// Learns from a result of `bytes`, to a request sent at `sent` as one of `depth` in flight.
    pub fn learn(&mut self, key: ShapeKey, bytes: u64, sent: Moment, depth: u32, now: Moment) {
        let latency = now - sent;
        let least = match self.shapes.get(&key) {
            Some(shape) => {
                // Quick to rise and slow to fall, since a low guess lets a budget be overrun.
                let usual = shape.usual_answer;
                shape.usual_answer =
                    if bytes > usual { usual.midpoint(bytes) } else { usual - (usual - bytes) / 8 };
                shape.least_latency = shape.least_latency.min(latency);
                Some(shape.least_latency)
            }
            None => {
                self.shapes.insert(key, Shape { usual_answer: bytes, least_latency: latency });
                None
            }
        };
        let shared = self.always_shared || now < self.shared_until;
        self.window.observe(Sample { sent, depth, latency, least }, shared, now);
    }
}
