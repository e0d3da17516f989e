//! Keeps a static binary from loading the machine's name service modules.
//!
//! glibc would load each that `/etc/nsswitch.conf` names, and one built for another glibc can crash the
//! process. `files` and `dns` are built in.

#[expect(unsafe_code, reason = "the strings are static and end in NUL, and no other thread exists yet")]
pub(super) fn use_built_in_modules() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, modules: *const c_char) -> c_int;
    }
    for (database, modules) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        unsafe { __nss_configure_lookup(database.as_ptr(), modules.as_ptr()) };
    }
}
