//! Admission with no session and no socket, on virtual time.

mod changes;
mod node_time;
mod rig;
mod scheduling;
mod whole_reads;
