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

    /// Whether one more request may go, while so many are in flight and so many wait.
    fn check(&mut self, now: Moment, in_flight: u32, backlog: u64) -> Result<(), Wait>;

    /// Whether a request may go however full the window is, if its flow has next to none of this `backlog`.
    fn is_usual(&self, _now: Moment, _backlog: u64) -> bool {
        false
    }

    /// Whether all of `more` may go at once. If so, [`Self::check`] would pass each.
    fn has_room(&self, now: Moment, in_flight: u32, more: Flight) -> bool;

    /// How many requests of this size may follow one [`Self::check`], which lets them overfill the window.
    fn largest_bundle(&self, _size: u64) -> u32 {
        1
    }

    /// These have been added to the flight, from a backlog of so many.
    fn on_sent(&mut self, _now: Moment, _sent: Flight, _backlog: u64) {}

    /// These have left the flight, with an answer or without.
    fn on_ended(&mut self, _sent: Moment, _ended: Flight) {}

    fn on_answer(&mut self, now: Moment, sample: &Sample, usage: &Usage);

    /// The operator's settings, which may be the same as before.
    fn update(&mut self, _settings: Adaptive) {}

    /// In requests. `None` while it limits nothing.
    fn window(&self) -> Option<f64>;

    /// Whether it allows less than it would, because answers have missed a `target_p99`.
    fn gives_way(&self) -> bool {
        false
    }

    /// Whether it has met the node's limit, so that what waits for it would otherwise wait in the node.
    fn has_met_limit(&self) -> bool {
        false
    }

    /// How the node stood for a request that was sent then, and has just been answered.
    fn phase(&self, sent: Moment) -> Phase;
}

/// What an answer's latency says about its statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The proxies had backed off, so it met no queue of theirs.
    Drained,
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
    /// The sum of their [baselines](Estimate::baseline), as far as those are known.
    pub baselines: u64,
}

impl Flight {
    #[must_use]
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            size: self.size + other.size,
            baselines: self.baselines.saturating_add(other.baselines),
        }
    }

    #[must_use]
    #[inline]
    pub fn minus(self, other: Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(other.requests),
            size: self.size.saturating_sub(other.size),
            baselines: self.baselines.saturating_sub(other.baselines),
        }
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
    /// Of each.
    pub size: u64,
    pub sent: Moment,
    /// How many were in flight when it was sent, itself included.
    pub depth: u32,
    /// How many its flow has in flight, these included.
    pub of_flow: u32,
    pub latency: Duration,
    /// What its statement takes with no queue, unless this is its tenant's first answer.
    pub baseline: Option<Duration>,
    /// What that was taken to be when it was sent, or zero.
    pub expected: Duration,
    /// Its share of the node, where 1 is the default.
    pub weight: f64,
    /// Its tenant's, if others' load is what could make it miss that.
    pub target_p99: Option<Duration>,
    /// Whether it waited for the window.
    pub held_back: bool,
    /// Whether the node timed out, or said that it is overloaded.
    pub overloaded: bool,
}

/// How a node is being used when an answer comes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Without the requests that have just been answered.
    pub in_flight: u32,
    /// Whether more than one sender uses it.
    pub is_shared: bool,
    /// Whether requests wait for the window.
    pub is_holding_back: bool,
    /// The wall clock at [`Moment::START`], as the time since 1970.
    pub epoch: Duration,
}
