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
pub(super) fn take_short_slices() {
    const SLICE_NANOS: u64 = 100_000;

    set_policy(None, SLICE_NANOS);
}

/// With `None` this thread keeps its policy, and with a slice of zero it has the usual one.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library has this call")]
fn set_policy(policy: Option<libc::c_int>, slice_nanos: u64) {
    let Ok(own) = getpriority_process(None) else { return };
    let flags = if policy.is_none() { libc::SCHED_FLAG_KEEP_POLICY } else { 0 };
    let attributes = libc::sched_attr {
        // Zero stands for the first version of the structure, which this is.
        size: 0,
        sched_policy: policy.unwrap_or(0).unsigned_abs(),
        sched_flags: flags.unsigned_abs().into(),
        sched_nice: own,
        sched_priority: 0,
        sched_runtime: slice_nanos,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: with a size of zero the kernel only reads the structure, which outlives the call.
    if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } != 0 {
        tracing::debug!(error = %std::io::Error::last_os_error(), "cannot change how it is scheduled");
    }
}

/// Gives what another thread calls to stand behind this one. Only Linux has a niceness for each thread.
pub(super) fn behind_this_thread() -> impl Fn() {
    let own = getpriority_process(None).ok().filter(|_| cfg!(target_os = "linux"));
    move || {
        own.into_iter().for_each(|own| _ = setpriority_process(None, own + BEHIND));
        // Under the usual policy it could take the core from the thread that wakes it, and keep it until the next tick.
        #[cfg(target_os = "linux")]
        set_policy(Some(libc::SCHED_BATCH), 0);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// The niceness and the policy of this thread.
    fn scheduling() -> [i32; 2] {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        let after_name: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
        [16, 38].map(|at| after_name[at].parse().unwrap())
    }

    #[test]
    fn a_background_thread_is_nicer_and_never_takes_a_core_as_it_wakes() {
        let (before, stand_behind) = (scheduling(), behind_this_thread());
        let behind = std::thread::spawn(move || {
            stand_behind();
            scheduling()
        });
        assert_eq!(behind.join().unwrap(), [(before[0] + BEHIND).min(19), libc::SCHED_BATCH]);
        assert_eq!(scheduling(), before);
    }
}
