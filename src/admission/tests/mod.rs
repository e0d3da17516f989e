//! Admission with no session and no socket, on virtual time.

mod changes;
mod many_keys;
mod new_proxy;
mod node_time;
mod reserve;
mod rig;
mod scheduling;
mod stalls;
mod whole_reads;
