//! Which addresses drivers are told, and which node is behind each.
//!
//! The proxy has no credentials, so all that it knows of the ring comes from the answers and events that
//! pass through it.

mod handover;
mod homes;
mod learn;
pub mod rewrite;
mod ring;
mod routes;
pub mod schema;
pub mod settings;
#[cfg(test)]
mod tests;

pub use handover::KnownNode;
pub use ring::{Health, NodeKey, NodeStatus, Ring};
pub use routes::{Entrance, Target};
