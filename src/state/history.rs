//! The history on disk: a file for each proxy and hour, replaced whole.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{folder, if_found, replace_file};
use crate::{
    history::{HOUR, Hour, Query, Recorder, Report},
    telemetry::last_error::LastError,
};

const FORMAT: u32 = 1;

/// How long minutes are kept, and hours. The second covers a month's charge-back.
const KEEP_MINUTES: u64 = 48 * HOUR;
const KEEP_HOURS: u64 = 35 * 24 * HOUR;

/// Several times what the bounds on rows allow.
const MAX_FILE: u64 = 16 << 20;

/// The ends of the names of files that have their minutes, that no longer do, and that were set aside.
const DETAILED: &str = "minutes.json";
const SUMMED: &str = "hour.json";
const DAMAGED: &str = "damaged";

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    start: u64,
    hour: Hour,
}

fn write(path: &Path, start: u64, hour: Hour) -> io::Result<()> {
    replace_file(path, &serde_json::to_vec(&Stored { format: FORMAT, start, hour })?)
}

#[derive(Debug)]
pub(crate) struct History {
    folder: PathBuf,
    proxy: String,
    recorder: Arc<Mutex<Recorder>>,
    /// Held while hours move from the recorder to the disk, so that a report counts each once. It has the hour in which
    /// old files were last looked for.
    moving: Mutex<Option<u64>>,
    error: LastError,
}

impl History {
    pub(crate) fn new(state_dir: &Path, listen: SocketAddr, recorder: Arc<Mutex<Recorder>>) -> Self {
        Self {
            folder: state_dir.join("history"),
            proxy: folder::proxy_name(listen),
            recorder,
            moving: Mutex::default(),
            error: LastError::default(),
        }
    }

    /// Why the last save failed, if it did.
    pub(crate) fn error(&self) -> Option<String> {
        self.error.get()
    }

    /// Adds what has been recorded to the files, and drops what is too old. `at` is the wall clock.
    pub(crate) fn save(&self, at: u64) {
        let mut tidied = self.moving.lock();
        let mut unsaved = self.recorder.lock().take_unsaved();
        if unsaved.is_empty() && (*tidied == Some(at / HOUR) || !self.folder.exists()) {
            return;
        }
        let mut save = || {
            // The other process of an upgrade in place adds to the same files.
            let _lock = folder::lock(&self.folder)?;
            while let Some(entry) = unsaved.first_entry() {
                self.add_to_file(&self.path(&self.proxy, *entry.key(), DETAILED), *entry.key(), entry.get())?;
                entry.remove();
            }
            if tidied.replace(at / HOUR) != Some(at / HOUR) { self.tidy(at) } else { Ok(()) }
        };
        self.error.record(
            save().err().map(|error| format!("{}: {error}", self.folder.display())),
            "the history cannot be stored; it would not survive a restart",
            "the history can be stored again",
        );
        unsaved.into_iter().for_each(|(start, hour)| self.recorder.lock().put_back(start, hour));
    }

    /// It includes what is not yet stored.
    pub(crate) fn report(&self, query: Query) -> io::Result<Report> {
        let _moving = self.moving.lock();
        let mut report = Report::default();
        for (proxy, start, kind) in self.files()? {
            let is_wanted = kind == DETAILED || (kind == SUMMED && !query.by_minute);
            if proxy == self.proxy && is_wanted && query.overlaps(start, HOUR) {
                report.add_hour(start, &self.read(&self.path(&proxy, start, &kind), start)?, query);
            }
        }
        for (start, hour) in self.recorder.lock().unsaved() {
            report.add_hour(*start, hour, query);
        }
        Ok(report)
    }

    fn path(&self, proxy: &str, start: u64, kind: &str) -> PathBuf {
        self.folder.join(format!("{proxy}@{start}.{kind}"))
    }

    /// The proxy, start and kind of each file in the folder.
    fn files(&self) -> io::Result<Vec<(String, u64, String)>> {
        if !self.folder.is_dir() {
            return Ok(Vec::new());
        }
        let parse = |name: &str| {
            let (proxy, rest) = name.split_once('@')?;
            let (start, kind) = rest.split_once('.')?;
            Some((proxy.to_owned(), start.parse().ok()?, kind.to_owned()))
        };
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            files.extend(entry?.file_name().to_str().and_then(parse));
        }
        Ok(files)
    }

    /// A file that cannot be understood is set aside, and counts as empty.
    fn read(&self, path: &Path, start: u64) -> io::Result<Hour> {
        let Some(file) = if_found(File::open(path))? else { return Ok(Hour::default()) };
        let mut bytes = Vec::new();
        file.take(MAX_FILE).read_to_end(&mut bytes)?;
        match serde_json::from_slice::<Stored>(&bytes) {
            Ok(stored) if stored.format == FORMAT && stored.start == start => Ok(stored.hour),
            _ => {
                let aside = path.with_extension(DAMAGED);
                fs::rename(path, &aside)?;
                tracing::warn!(file = %aside.display(), "a history file is damaged or not ours; it has been set aside");
                Ok(Hour::default())
            }
        }
    }

    fn add_to_file(&self, path: &Path, start: u64, more: &Hour) -> io::Result<()> {
        let mut hour = self.read(path, start)?;
        hour.add(more);
        write(path, start, hour)
    }

    /// It covers every proxy's files, since a proxy whose name has changed would leave its own for ever.
    fn tidy(&self, at: u64) -> io::Result<()> {
        for (proxy, start, kind) in self.files()? {
            let (path, age) =
                (self.path(&proxy, start, &kind), at.saturating_sub(start.saturating_add(HOUR)));
            if age >= KEEP_HOURS {
                if_found(fs::remove_file(path))?;
            } else if age >= KEEP_MINUTES && kind == DETAILED {
                let mut hour = self.read(&path, start)?;
                hour.drop_minutes();
                // In this order, a crash neither loses the hour nor counts it twice.
                write(&path, start, hour)?;
                fs::rename(path, self.path(&proxy, start, SUMMED))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        admission::{Activity, Use},
        moment::Moment,
        statement::{Catalog, Digest},
    };

    const DAY: u64 = 24 * HOUR;

    fn history(folder: &Path) -> History {
        History::new(folder, "127.0.0.1:9042".parse().unwrap(), Arc::default())
    }

    fn record(history: &History, requests: u64, at: u64) {
        let used = Use { requests, node_nanos: requests, bytes: 0 };
        let uses = vec![("shop".into(), [(Digest(1), used)].into_iter().collect())];
        let mut recorder = history.recorder.lock();
        recorder.add(&Activity { uses, ..Activity::default() }, &Catalog::default(), |_, _, _| {});
        recorder.tick(&Catalog::default(), at, Moment::START);
    }

    fn requests(history: &History, from: u64, to: u64) -> u64 {
        let report = history.report(Query { from, to, by_minute: false }).unwrap();
        report.tenants.0.values().map(|tenant| tenant.total.requests).sum()
    }

    #[test]
    fn minutes_last_two_days_and_hours_five_weeks_and_the_folder_does_not_grow() {
        let folder = tempfile::tempdir().unwrap();
        let history = history(folder.path());
        for at in (0..=40 * DAY).step_by(DAY as usize / 2) {
            record(&history, 1, at);
            record(&history, 10, at + 60);
            history.save(at + 120);
        }
        let first_minute = |days: u64| requests(&history, (40 - days) * DAY, (40 - days) * DAY + 60);
        assert_eq!([0, 2, 3, 35, 36].map(first_minute), [1, 1, 11, 11, 0]);
        assert_eq!(history.files().unwrap().len(), 71);
    }

    #[test]
    fn two_processes_add_to_one_file_and_nothing_is_lost_while_the_disk_fails() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = [(); 2].map(|()| history(folder.path()));
        fs::write(&old.folder, "in the way").unwrap();
        record(&old, 1, 100);
        old.save(101);
        record(&old, 10, 102);
        assert_eq!((old.error().is_some(), requests(&old, 0, DAY)), (true, 11));
        fs::remove_file(&old.folder).unwrap();
        record(&new, 100, 103);
        [&new, &old].into_iter().for_each(|history| history.save(104));
        assert_eq!((old.error(), requests(&new, 0, DAY)), (None, 111));
    }
}
