//! One connection pair as a state machine.

pub mod timeouts;
