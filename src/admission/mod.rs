//! Decides when each request may go to its node.

pub mod policy;
