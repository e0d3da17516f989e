//! One of a proxy's own files: JSON with a version, replaced whole.

use std::{
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{folder, if_found, replace_file};
use crate::{statement::Digest, telemetry::last_error::LastError};

const FORMAT: u32 = 1;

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
        Self {
            path: state_dir.join("proxies").join(format!("{}.{name}.json", folder::proxy_name(listen))),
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
        let lock = folder::lock(self.path.parent().unwrap_or(&self.path));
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
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match serde_json::from_slice::<Versioned<T>>(bytes) {
        Ok(Versioned { format: FORMAT, contents }) => Ok(contents),
        _ => Err(io::Error::other("it is damaged, or from a later version; remove it")),
    }
}
