//! Congestion control: how much may be in flight at one node. It knows of no queue and no tenant's limits.
//!
//! [`CostModel`] learns what each statement takes on an unloaded node, and a [`Controller`] compares each answer
//! with that. `docs/scheduling.md` explains both.

mod capacity;
mod cost;
mod profile;
mod window;

use std::{fmt::Debug, time::Duration};

pub use self::{
    capacity::Capacity,
    cost::{CostModel, Estimate, Timing},
    profile::Profile,
};
use crate::{moment::Moment, policy::Adaptive};

/// Finds one node's window from its answers.
pub trait Controller: Debug + Send {
    /// How much of the window such a request takes, in the controller's own unit.
    fn size_of(&self, _estimate: &Estimate) -> u64 {
        1
    }

    /// Whether one more request may go beside these.
    fn check(&self, now: Moment, flight: Flight) -> Result<(), Wait>;

    /// Whether all of these may be in flight at once, with no pacing. If so, [`Self::check`] would pass each.
    fn has_room(&self, now: Moment, flight: Flight) -> bool;

    /// These have been added to the flight.
    fn on_sent(&mut self, _now: Moment, _sent: Flight) {}

    fn on_answer(&mut self, now: Moment, sample: &Sample, usage: &Usage);

    /// The operator's settings, which may be the same as before.
    fn update(&mut self, _settings: Adaptive) {}

    /// In requests. `None` while it limits nothing.
    fn window(&self) -> Option<f64>;

    /// How the node stood for a request that was sent then, and has just been answered.
    fn phase(&self, sent: Moment) -> Phase;
}

/// What an answer's latency says about its statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The node's queue is no longer than is allowed.
    Steady,
    /// Most of the latency may be the node's queue.
    Congested,
}

/// Requests that hold a part of the window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flight {
    pub requests: u32,
    /// The sum of their [sizes](Controller::size_of).
    pub size: u64,
}

impl Flight {
    pub fn one(size: u64) -> Self {
        Self { requests: 1, size }
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { requests: self.requests + other.requests, size: self.size + other.size }
    }

    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        Self { requests: self.requests - other.requests, size: self.size - other.size }
    }
}

/// Why a request may not go yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// In requests.
    pub window: u64,
    /// `None` if only an answer can make room.
    pub retry_after: Option<Duration>,
}

/// Answers to one statement, whose requests were sent together.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub count: u32,
    pub sent: Moment,
    /// How many were in flight when it was sent, itself included.
    pub depth: u32,
    pub latency: Duration,
    /// What its statement takes with no queue, unless this is the first answer to it.
    pub baseline: Option<Duration>,
    /// Its share of the node, where 1 is the default.
    pub weight: f64,
    /// Whether it waited for the window.
    pub held_back: bool,
    /// Whether the node timed out, or said that it is overloaded.
    pub overloaded: bool,
}

/// How a node is being used when an answer comes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Without the requests that have just been answered.
    pub flight: Flight,
    /// Whether more than one sender uses it.
    pub shared: bool,
    /// All requests so far, the refused ones too.
    pub offered: u64,
    /// Those that went to the node.
    pub sent: u64,
    /// Those that wait or are in flight now.
    pub backlog: u64,
    /// The wall clock at [`Moment::START`], as the time since 1970.
    pub epoch: Duration,
}
