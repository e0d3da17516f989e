//! Says when freed memory goes back to the system.
//!
//! Left alone, glibc keeps for good what is freed below the top of its heap, so that one burst makes the process
//! large. And it gives the top back at once, so that each large message has to fault its pages in again.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "neither call takes a pointer, or touches memory that is in use")]
mod glibc {
    use std::ffi::c_int;

    pub(super) const M_TRIM_THRESHOLD: c_int = -1;
    pub(super) const M_MMAP_THRESHOLD: c_int = -3;

    unsafe extern "C" {
        pub(super) safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub(super) safe fn malloc_trim(pad: usize) -> c_int;
    }
}

/// Keeps up to 16 MiB for each thread at hand.
pub(super) fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, bytes) in [(glibc::M_TRIM_THRESHOLD, 16 << 20), (glibc::M_MMAP_THRESHOLD, 8 << 20)] {
        glibc::mallopt(parameter, bytes);
    }
}

pub(super) fn shrink() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::malloc_trim(0);
}
