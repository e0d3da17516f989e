//! What a proxy keeps in `state_dir`, so that a restart changes nothing.

mod file;
mod folder;
mod history;
mod journal;
mod limits;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

pub(crate) use self::{file::StateFile, history::History, limits::TemporaryLimits};
use crate::config::Config;

pub(crate) fn state_dir(config: &Config) -> PathBuf {
    let own = || {
        dirs::state_dir()
            .or_else(dirs::data_local_dir)
            .unwrap_or("/var/lib".into())
            .join(env!("CARGO_PKG_NAME"))
    };
    config.state_dir.clone().unwrap_or_else(own)
}

/// Turns the error for a missing file into `None`.
pub(crate) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Atomic: after a crash the file has either its old contents or the new ones.
pub(crate) fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    // Containers that share a folder can have the same process id.
    let draft = path.with_extension(format!("{:016x}.draft", fastrand::u64(..)));
    fs::create_dir_all(folder)?;
    let written =
        File::create(&draft).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()));
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))?;
    File::open(folder)?.sync_all()
}
