//! Counts of use that the store has not taken, kept on disk within a size.
//!
//! Each run of a proxy has a file of its own and a lock beside it. A file whose lock is free has been left by a run
//! that ended, and whichever proxy sees that first takes its counts over.

pub mod format;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use self::format::{Count, Counts, HEADING, Key, line, merge};
use super::store::REPLAY_HOURS;
use crate::{
    config::{Config, fleet::Fleet},
    state::{if_found, replace_file, state_dir},
};

const SPOOL: &str = "spool";
const LOCK: &str = "lock";

/// More than any setting allows.
const MAX_FILE: u64 = 512 << 20;

pub fn folder(config: &Config, fleet: &Fleet) -> PathBuf {
    state_dir(config).join(SPOOL).join(&fleet.name)
}

pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_found(fs::read_dir(folder))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
    let paths = entries.iter().map(fs::DirEntry::path);
    Ok(paths.filter(|path| path.extension() == Some(SPOOL.as_ref())).collect())
}

/// The counts in a file, and how many of its lines are damaged.
pub fn read(path: &Path) -> io::Result<(Counts, u64)> {
    let parsed = if fs::metadata(path)?.len() <= MAX_FILE { format::parse(&fs::read(path)?) } else { None };
    parsed.ok_or_else(|| {
        io::Error::other(format!("{} is not a spool that this version can read", path.display()))
    })
}

#[derive(Debug, Default)]
pub(super) struct Spool {
    path: PathBuf,
    max_size: u64,
    pub counts: Counts,
    /// Of the file, or of what it would be if it could be written.
    pub size: u64,
    /// Whether the file differs from `counts` by more than repeated lines.
    is_stale: bool,
    lock: Option<File>,
    /// Requests that may never be counted.
    pub dropped: u64,
    /// Lines that could not be read.
    pub damaged: u64,
}

impl Spool {
    pub(super) fn new(folder: &Path, run: u64, max_size: u64) -> Self {
        Self { path: folder.join(format!("{run:016x}.{SPOOL}")), max_size, ..Self::default() }
    }

    /// The counts are kept in memory even if this fails.
    pub(super) fn add(&mut self, counts: Vec<(Key, Count)>, hour: u64) -> io::Result<()> {
        let lines: String = counts.iter().map(|(key, count)| line(key, count)).collect();
        counts.into_iter().for_each(|(key, count)| merge(&mut self.counts, key, count));
        let is_old = self.counts.first_key_value().is_some_and(|(key, _)| is_too_old(key, hour));
        if self.is_stale
            || is_old
            || (!lines.is_empty() && (self.size == 0 || self.size + lines.len() as u64 > self.max_size))
        {
            return self.rewrite(hour);
        }
        if lines.is_empty() {
            return Ok(());
        }
        self.size += lines.len() as u64;
        self.is_stale = true;
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(lines.as_bytes())?;
        file.sync_data().map(|()| self.is_stale = false)
    }

    pub(super) fn oldest(&self, most: usize) -> Vec<(Key, Count)> {
        self.counts.iter().take(most).map(|(key, count)| (key.clone(), *count)).collect()
    }

    /// Forgets counts that the store has taken, unless they have grown since.
    pub(super) fn remove(&mut self, delivered: &[(Key, Count)]) {
        for (key, count) in delivered {
            if self.counts.get(key).is_some_and(|held| held.total <= count.total) {
                self.counts.remove(key);
                self.is_stale = true;
            }
        }
    }

    /// Takes over the files of runs that have ended. One that cannot be read is left as it is.
    pub(super) fn adopt(&mut self, hour: u64) -> io::Result<()> {
        let mut outcome = Ok(());
        for path in files(self.path.parent().unwrap_or(&self.path))? {
            let lock = File::create(path.with_extension(LOCK))?;
            if path == self.path || lock.try_lock().is_err() {
                continue;
            }
            match read(&path) {
                Ok((counts, damaged)) => {
                    counts.into_iter().for_each(|(key, count)| merge(&mut self.counts, key, count));
                    self.rewrite(hour)?;
                    fs::remove_file(&path)?;
                    self.damaged += damaged;
                }
                // Another proxy was quicker.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => outcome = Err(error),
            }
            fs::remove_file(path.with_extension(LOCK))?;
        }
        outcome
    }

    /// Writes one line for each run, tenant and hour. If that is too much, the oldest are dropped.
    fn rewrite(&mut self, hour: u64) -> io::Result<()> {
        let mut size =
            HEADING.len() + self.counts.iter().map(|(key, count)| line(key, count).len()).sum::<usize>();
        while let Some(oldest) = self
            .counts
            .first_entry()
            .filter(|oldest| size as u64 > self.max_size || is_too_old(oldest.key(), hour))
        {
            size -= line(oldest.key(), oldest.get()).len();
            self.dropped = self.dropped.saturating_add(oldest.remove().undelivered());
        }
        self.size = if self.counts.is_empty() { 0 } else { size as u64 };
        self.is_stale = true;
        if self.counts.is_empty() {
            if self.lock.take().is_some() {
                [SPOOL, LOCK]
                    .iter()
                    .for_each(|extension| _ = fs::remove_file(self.path.with_extension(extension)));
            }
        } else {
            self.take_lock()?;
            let lines: String = self.counts.iter().map(|(key, count)| line(key, count)).collect();
            replace_file(&self.path, [HEADING, &lines].concat().as_bytes())?;
        }
        self.is_stale = false;
        Ok(())
    }

    fn take_lock(&mut self) -> io::Result<()> {
        if self.lock.is_none() {
            fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
            let lock = File::create(self.path.with_extension(LOCK))?;
            lock.lock()?;
            self.lock = Some(lock);
        }
        Ok(())
    }
}

/// The store could no longer tell whether it has counted it.
fn is_too_old(key: &Key, hour: u64) -> bool {
    key.hour.saturating_add(REPLAY_HOURS) <= hour
}
