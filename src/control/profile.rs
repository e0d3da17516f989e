//! What the topology decides about congestion control.

use super::{Controller, window::Window};
use crate::policy::Adaptive;

/// The parameters that follow from where a proxy runs.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Whether other proxies, with tenants of their own, must be expected at every node.
    pub(super) has_peers: bool,
    make_controller: MakeController,
}

type MakeController = fn(Adaptive, Profile) -> Box<dyn Controller>;

impl Profile {
    /// For a proxy that all of a node's tenants share.
    pub const SHARED: Self = Self {
        has_peers: false,
        make_controller: |settings, profile| Box::new(Window::new(settings, profile)),
    };
    pub const SIDECAR: Self = Self { has_peers: true, ..Self::SHARED };

    /// Gives each node another controller than ours, as the simulator does to compare them.
    #[must_use]
    pub fn with_controller(self, make_controller: MakeController) -> Self {
        Self { make_controller, ..self }
    }

    pub fn controller(self, settings: Adaptive) -> Box<dyn Controller> {
        (self.make_controller)(settings, self)
    }

    /// What a new window allows.
    pub(super) fn initial_seats(self) -> f64 {
        if self.has_peers { 2.0 } else { 6.0 }
    }

    /// How much of a step a window makes in a round trip of so many seconds. Many sidecars that all stepped quickly would
    /// swing together, and one answer can be all that a sidecar has to go by.
    pub(super) fn part_of_step(self, round_trip: f64) -> f64 {
        if self.has_peers { (round_trip / 0.12).min(0.25) } else { (round_trip / 0.02).min(0.35) }
    }

    /// How far one answer may move the pace of requests. A sidecar that followed each of its few answers would send
    /// most while the queue happens to be short, take that for the usual, and so get more than its share.
    pub(super) fn most_of_one_answer(self) -> f64 {
        if self.has_peers { 0.25 } else { 1.0 }
    }

    /// The smallest window, for requests that hold so many seats each. Many sidecars share one node.
    pub(super) fn floor(self, each: f64) -> f64 {
        if self.has_peers { each / 16.0 } else { 1.0 }
    }
}
