//! What the proxy asks of the kernel's scheduler, for cores that it shares with a node or with its own long work.

use rustix::process::{getpriority_process, setpriority_process};

const AHEAD: i32 = -10;

/// With so much more niceness, a thread gets a tenth of a core that it shares with a serving one.
const BEHIND: i32 = 10;

/// Puts this thread, and those that it goes on to start, ahead of the node's. A niceness that the operator chose stays.
///
/// A flooded node has dozens of busy threads. As one among them the proxy waits for a core half of the time, and
/// meanwhile nothing refills the node's short queue.
pub(super) fn go_ahead_of_node() {
    if getpriority_process(None) == Ok(0)
        && let Err(error) = setpriority_process(None, AHEAD)
    {
        tracing::debug!(%error, "cannot lower its niceness");
    }
}

/// Asks for the shortest time slice, for this thread and those that it goes on to start. They get no more of a core, but
/// one that wakes need not wait until another's slice of milliseconds has ended. Linux before 6.12 ignores it.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library has this call")]
pub(super) fn take_short_slices() {
    const SLICE_NANOS: u64 = 100_000;

    let Ok(own) = getpriority_process(None) else { return };
    let attributes = libc::sched_attr {
        // Zero stands for the first version of the structure, which this is.
        size: 0,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY.unsigned_abs().into(),
        sched_nice: own,
        sched_priority: 0,
        sched_runtime: SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: with a size of zero the kernel only reads the structure, which outlives the call.
    if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } != 0 {
        tracing::debug!(error = %std::io::Error::last_os_error(), "cannot shorten its time slice");
    }
}

/// Gives what another thread calls to stand behind this one. Only Linux has a niceness for each thread.
pub(super) fn behind_this_thread() -> impl Fn() {
    let own = getpriority_process(None).ok().filter(|_| cfg!(target_os = "linux"));
    move || own.into_iter().for_each(|own| _ = setpriority_process(None, own + BEHIND))
}
