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

/// The random numbers keep proxies from sending in step.
type MakeController = fn(Adaptive, Profile, fastrand::Rng) -> Box<dyn Controller>;

impl Profile {
    /// For a proxy that all of a node's tenants share.
    pub const SHARED: Self = Self {
        has_peers: false,
        make_controller: |settings, profile, rng| Box::new(Window::new(settings, profile.has_peers, rng)),
    };
    pub const SIDECAR: Self = Self { has_peers: true, ..Self::SHARED };

    /// Gives each node another controller than ours, as the simulator does to compare them.
    #[must_use]
    pub fn with_controller(self, make_controller: MakeController) -> Self {
        Self { make_controller, ..self }
    }

    pub fn controller(self, settings: Adaptive, rng: fastrand::Rng) -> Box<dyn Controller> {
        (self.make_controller)(settings, self, rng)
    }
}
