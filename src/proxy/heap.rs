//! Gives freed memory back to the system.

/// glibc keeps what is freed below the top of its heap, so after one burst the process would stay large for good.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the call takes no pointer, and only touches memory that is free")]
pub(super) fn shrink() {
    unsafe extern "C" {
        safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn shrink() {}
