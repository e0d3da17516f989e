//! The folders in which proxies keep files of their own, and the names that tell those apart.
//!
//! A proxy is known by its host's name and the address at which it listens. So two proxies have different files, while
//! the two processes of an upgrade in place share theirs.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::Path,
    thread,
    time::Duration,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-');

/// Another process holds the lock for one write. If that takes longer than these tries, it has hung.
const LOCK_TRIES: u32 = 100;
const LOCK_RETRY: Duration = Duration::from_millis(10);

pub(super) fn proxy_name(listen: SocketAddr) -> String {
    let host = gethostname::gethostname();
    let host = percent_encode(host.as_encoded_bytes(), ESCAPED);
    format!("{host}_{}_{}", listen.ip().to_string().replace(':', "-"), listen.port())
}

/// Makes the folder, and locks it until the file is dropped. One lock serves all its proxies, so that one with nothing
/// to keep leaves nothing behind.
pub(super) fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    // A partition's key could be guessed from the id in a limit.
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::create(folder.join("lock"))?;
    for _ in 0..LOCK_TRIES {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other("another process keeps the folder locked"))
}
