//! One of a proxy's own files: JSON with a version, replaced whole.
//!
//! A proxy is known by its host's name and the address at which it listens. So two proxies have different files, while
//! the two processes of an upgrade in place share theirs.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{if_found, replace_file};
use crate::{statement::Digest, telemetry::last_error::LastError};

const FORMAT: u32 = 1;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-');

/// Another process holds the lock for one write. If that takes longer than these tries, it has hung.
const LOCK_TRIES: u32 = 100;
const LOCK_RETRY: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

#[derive(Debug)]
pub(crate) struct StateFile {
    path: PathBuf,
    /// Of the bytes that were last read or written. `None` while there is no file.
    seen: Mutex<Option<Digest>>,
    error: LastError,
}

impl StateFile {
    pub(crate) fn new(state_dir: &Path, listen: SocketAddr, name: &str) -> Self {
        let host = gethostname::gethostname();
        let host = percent_encode(host.as_encoded_bytes(), ESCAPED);
        let ip = listen.ip().to_string().replace(':', "-");
        Self {
            path: state_dir.join("proxies").join(format!("{host}_{ip}_{}.{name}.json", listen.port())),
            seen: Mutex::default(),
            error: LastError::default(),
        }
    }

    /// Why the last update failed, if it did.
    pub(crate) fn error(&self) -> Option<String> {
        self.error.get()
    }

    /// Whether an update is due: the last one failed, or another process has written since.
    pub(crate) fn is_stale(&self) -> bool {
        let is_known = |bytes: Option<Vec<u8>>| bytes.as_deref().map(Digest::of) == *self.seen.lock();
        self.error().is_some() || !self.read().is_ok_and(is_known)
    }

    /// Hands the contents to `change`, and writes what that leaves of them. `None` is no file. No other process
    /// comes in between.
    ///
    /// `change` is called also if the folder cannot be written, but not if the file cannot be understood: that is
    /// left as it is. Gives whether all went well; a failure is logged, and kept for [`Self::error`].
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Option<T>)) -> bool
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned,
    {
        let problem = self.try_update(change).err().map(|error| format!("{}: {error}", self.path.display()));
        let is_saved = problem.is_none();
        self.error.record(
            problem,
            "state_dir cannot be used; temporary limits and rollbacks would not survive a restart",
            "state_dir can be used again",
        );
        is_saved
    }

    fn try_update<T>(&self, change: impl FnOnce(&mut Option<T>)) -> io::Result<()>
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned,
    {
        let lock = self.lock();
        let mut bytes = self.read()?;
        let before = bytes.as_deref().map(parse).transpose()?;
        let mut after = before.clone();
        change(&mut after);
        let _lock = lock?;
        if after != before {
            let versioned = after.map(|contents| Versioned { format: FORMAT, contents });
            bytes = versioned.as_ref().map(serde_json::to_vec).transpose()?;
            match &bytes {
                Some(bytes) => replace_file(&self.path, bytes)?,
                None => fs::remove_file(&self.path)?,
            }
        }
        *self.seen.lock() = bytes.as_deref().map(Digest::of);
        Ok(())
    }

    fn read(&self) -> io::Result<Option<Vec<u8>>> {
        if_found(fs::read(&self.path))
    }

    /// One lock serves the folder, so that a proxy with nothing to keep leaves nothing behind.
    fn lock(&self) -> io::Result<File> {
        let folder = self.path.parent().unwrap_or(&self.path);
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
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match serde_json::from_slice::<Versioned<T>>(bytes) {
        Ok(Versioned { format: FORMAT, contents }) => Ok(contents),
        _ => Err(io::Error::other("it is damaged, or from a later version; remove it")),
    }
}
