//! The temporary limits: in force in admission, and on disk for the next process.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    StateFile,
    journal::{Journal, Record},
    state_dir,
};
use crate::{
    config::{Config, fleet::Fleet, temporary},
    liveness::LIVENESS,
    moment::Moment,
    policy::TemporaryLimit,
    session::Context,
};

/// How soon a change reaches the other process during an upgrade in place.
const POLL: Duration = Duration::from_millis(250);

/// How long a command waits for the disk. It gives up on the proxy after three seconds.
const SAVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct TemporaryLimits {
    context: Arc<Context>,
    /// When the proxy's clock began.
    started: Instant,
    fleet: Option<Fleet>,
    /// Held while admission is changed, so that the two see changes in the same order. Never held for the disk.
    journal: Mutex<Journal>,
    is_unsaved: AtomicBool,
    file: StateFile,
    /// Saves take turns, so that a disk that hangs ties up one thread.
    saving: Arc<tokio::sync::Mutex<()>>,
}

fn millis_now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

impl TemporaryLimits {
    /// Puts the saved limits in force, and follows their file from then on.
    pub fn start(
        config: &Config,
        listen: SocketAddr,
        context: Arc<Context>,
        started: Instant,
    ) -> io::Result<Arc<Self>> {
        let limits = Arc::new(Self {
            context,
            started,
            fleet: config.fleet.clone(),
            journal: Mutex::default(),
            is_unsaved: AtomicBool::new(false),
            file: StateFile::new(&state_dir(config), listen, "limits"),
            saving: Arc::default(),
        });
        limits.merge_with_file();
        let follower = Arc::clone(&limits);
        LIVENESS.spawn_thread("limits".into(), "temporary limits", move || follower.follow_file())?;
        Ok(limits)
    }

    fn now(&self) -> Moment {
        Moment::START + self.started.elapsed()
    }

    /// Why they are not on disk, if they are not.
    pub fn error(&self) -> Option<String> {
        self.file.error()
    }

    pub fn list(&self) -> Vec<TemporaryLimit> {
        self.context.admission.lock().temporaries(self.now())
    }

    pub fn set(&self, limit: &TemporaryLimit) -> Result<(), String> {
        let mut journal = self.journal.lock();
        self.enforce(&mut journal, limit)?;
        self.record(&mut journal, limit.clone(), false);
        Ok(())
    }

    pub fn remove(&self, id: &str) {
        let mut journal = self.journal.lock();
        if let Some(limit) = self.remove_from_admission(id) {
            self.record(&mut journal, limit, true);
        }
    }

    /// The ids of the fleet's limits that were removed before their time, with how many seconds ago.
    #[cfg(feature = "fleet")]
    pub fn removed_from_fleet(&self) -> std::collections::BTreeMap<String, f64> {
        let now = millis_now();
        let journal = self.journal.lock();
        let removed = journal.records().filter(|record| record.removed && record.fleet.is_some());
        removed
            .map(|record| (record.limit.id.clone(), now.saturating_sub(record.changed_at) as f64 / 1000.0))
            .collect()
    }

    /// Returns once changes are on disk and those of another process are in force, or that has failed.
    pub async fn save(self: &Arc<Self>) {
        let limits = Arc::clone(self);
        let save = async {
            let turn = Arc::clone(&self.saving).lock_owned().await;
            let work = move || {
                limits.merge_with_file();
                drop(turn);
            };
            LIVENESS.run_blocking("temporary limits", work).await;
        };
        if timeout(SAVE_TIMEOUT, save).await.is_err() {
            tracing::warn!("state_dir is slow; the temporary limits are not on disk yet");
        }
    }

    fn follow_file(&self) {
        loop {
            thread::sleep(POLL);
            let _turn = self.saving.blocking_lock();
            if self.is_unsaved.load(Relaxed) || self.file.is_stale() {
                self.merge_with_file();
            }
        }
    }

    fn merge_with_file(&self) {
        self.file.update(|saved: &mut Option<Journal>| {
            let mut journal = self.journal.lock();
            let now = millis_now();
            for record in journal.merge(&saved.take().unwrap_or_default(), now) {
                self.apply_record(&mut journal, &record, now);
            }
            self.is_unsaved.store(false, Relaxed);
            *saved = Some(journal.clone()).filter(|journal| !journal.is_empty());
        });
    }

    /// Applies a change that another process has made.
    fn apply_record(&self, journal: &mut Journal, record: &Record, now: u64) {
        let limit = record.remaining(now);
        if record.removed {
            if self.remove_from_admission(&limit.id).is_some() {
                tracing::warn!(id = limit.id, limit = %limit, by = "another process", "temporary limit removed");
            }
            return;
        }
        let outcome = match &record.fleet {
            Some(name) if self.fleet.as_ref().is_none_or(|own| own.name != *name) => {
                Err(format!("the proxy is no longer in the fleet {name:?}"))
            }
            _ => self.enforce(journal, &limit),
        };
        match outcome {
            Ok(()) => {
                tracing::warn!(id = limit.id, limit = %limit, seconds = limit.seconds, "temporary limit restored");
            }
            Err(error) => {
                tracing::error!(id = limit.id, limit = %limit, %error, "a saved temporary limit cannot be applied");
            }
        }
    }

    /// Puts a limit in force, and records the end of those whose place it takes.
    fn enforce(&self, journal: &mut Journal, limit: &TemporaryLimit) -> Result<(), String> {
        let terms = self.fleet.as_ref().map(|fleet| fleet.terms).unwrap_or_default();
        let rule = temporary::rule(limit, terms)?;
        let mut replaced = self.list();
        self.context
            .admission
            .add_temporary(limit.clone(), rule, self.now())
            .map_err(|full| full.to_string())?;
        let staying = self.list();
        replaced.retain(|other| !staying.iter().any(|held| held.id.eq_ignore_ascii_case(&other.id)));
        for other in replaced {
            self.record(journal, other, true);
        }
        Ok(())
    }

    /// Gives the limit, with the time that it had left.
    fn remove_from_admission(&self, id: &str) -> Option<TemporaryLimit> {
        let limit = self.list().into_iter().find(|limit| temporary::id(&limit.id) == temporary::id(id))?;
        self.context.admission.remove_temporary(temporary::id(id).ok()?, self.now()).map(|_| limit)
    }

    fn record(&self, journal: &mut Journal, limit: TemporaryLimit, removed: bool) {
        let fleet =
            self.fleet.as_ref().filter(|_| limit.fleet_rate.is_some()).map(|fleet| fleet.name.clone());
        journal.record(limit, fleet, removed, millis_now());
        self.is_unsaved.store(true, Relaxed);
    }
}
