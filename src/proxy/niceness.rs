//! The proxy's claim on a CPU that it shares with a node.
//!
//! A flooded node has dozens of busy threads. As one among them the proxy waits for a core half of the time, and
//! meanwhile nothing refills the node's short queue.

use rustix::process::{getpriority_process, setpriority_process};

const AHEAD: i32 = -10;

/// With so much more niceness, a thread gets a tenth of a core that it shares with a serving one.
const BEHIND: i32 = 10;

/// Puts this thread, and those that it goes on to start, ahead of the node's. A niceness that the operator chose stays.
pub(super) fn go_ahead_of_node() {
    if getpriority_process(None) == Ok(0)
        && let Err(error) = setpriority_process(None, AHEAD)
    {
        tracing::debug!(%error, "cannot lower its niceness");
    }
}

/// Gives what another thread calls to stand behind this one. Only Linux has a niceness for each thread.
pub(super) fn behind_this_thread() -> impl Fn() {
    let own = getpriority_process(None).ok().filter(|_| cfg!(target_os = "linux"));
    move || own.into_iter().for_each(|own| _ = setpriority_process(None, own + BEHIND))
}
