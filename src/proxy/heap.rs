//! Says when freed memory goes back to the system.
//!
//! Left alone, glibc keeps for good what is freed below the top of its heap, so that one burst makes the process
//! large. And it gives the top back at once, so that each large message has to fault its pages in again.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) use self::glibc::{shrink, tune};

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn tune() {}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn shrink() {}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "neither call takes a pointer, or touches memory that is in use")]
mod glibc {
    use std::{ffi::c_int, hint::black_box};

    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;

    unsafe extern "C" {
        safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        safe fn malloc_trim(pad: usize) -> c_int;
    }

    /// So much free memory is kept at hand, at the top of each thread's heap.
    const AT_HAND: c_int = 16 << 20;

    /// glibc looks at the top of a heap only when a block of 64 KiB or more is freed.
    const LARGE_BLOCK: usize = 128 * 1024;

    pub(in crate::proxy) fn tune() {
        mallopt(M_TRIM_THRESHOLD, AT_HAND);
        mallopt(M_MMAP_THRESHOLD, AT_HAND / 2);
    }

    /// Gives back the holes in all heaps, and the top of the main thread's and of this one's.
    pub(in crate::proxy) fn shrink() {
        malloc_trim(0);
        // That leaves the top of every other thread's heap, which only a `free` on that thread gives back.
        mallopt(M_TRIM_THRESHOLD, 0);
        drop(black_box(Vec::<u8>::with_capacity(LARGE_BLOCK)));
        tune();
    }
}
