//! What connections share beside the limits on requests: memory, places, and the nodes' time for logins.

pub mod connections;
pub mod logins;
pub mod memory;
