//! Follows the configuration file and the files that it names.
//!
//! Their contents are polled: a Kubernetes volume changes by a swap of links, of which no file event tells.

use std::{
    collections::BTreeSet,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::{Arc, mpsc},
    time::Duration,
};

use super::Proxy;
use crate::{
    admission::{CanaryEnd, Reloaded},
    config::{Config, ConfigError},
    telemetry::{logs::Logger, status::ConfigStatus},
};

/// A change is taken once two looks agree on it, so that a file is not read while it is being written.
const POLL: Duration = Duration::from_millis(250);

const APPLIED: &str = "applied";
const CANARY: &str = "canary";
const ROLLED_BACK: &str = "rolled_back";
const FAILED: &str = "failed";

pub(super) fn first_status() -> ConfigStatus {
    let reloads = [APPLIED, CANARY, ROLLED_BACK, FAILED].map(|outcome| (outcome.into(), 0));
    ConfigStatus { reloads: reloads.into(), ..ConfigStatus::default() }
}

impl ConfigStatus {
    fn count(&mut self, outcome: &str) {
        *self.reloads.entry(outcome.into()).or_default() += 1;
    }
}

/// What makes the reloader act between two looks.
#[derive(Debug)]
pub enum Prompt {
    Signal,
}

pub struct Reloader {
    proxy: Arc<Proxy>,
    logger: Arc<Logger>,
    /// `None` if the settings came from flags.
    file: Option<PathBuf>,
    at_start: Config,
    /// The last that could be read. Its policy may be on trial, or rolled back.
    latest: Config,
    /// Later settings that name a file which could not be used.
    wanted: Option<Config>,
    /// The fingerprints of the files when they were last loaded, and at the last look.
    loaded: Option<u64>,
    seen: u64,
}

impl Reloader {
    pub fn new(proxy: Arc<Proxy>, logger: Arc<Logger>, file: Option<PathBuf>, config: Config) -> Self {
        let mut reloader = Self {
            proxy,
            logger,
            file,
            at_start: config.clone(),
            latest: config,
            wanted: None,
            loaded: None,
            seen: 0,
        };
        reloader.seen = reloader.fingerprint();
        // The file may have changed since it was read.
        reloader.loaded =
            reloader.read().is_ok_and(|config| config == reloader.latest).then_some(reloader.seen);
        reloader
    }

    /// Blocks until the sender of `prompts` is dropped.
    pub fn run(mut self, prompts: &mpsc::Receiver<Prompt>) {
        loop {
            match prompts.recv_timeout(POLL) {
                Ok(Prompt::Signal) => self.reload(true),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let seen = self.fingerprint();
                    if std::mem::replace(&mut self.seen, seen) == seen && self.loaded != Some(seen) {
                        self.reload(false);
                    }
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            self.review_canary();
        }
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let named = self.wanted.iter().chain([&self.latest]).flat_map(Config::secret_files);
        self.file
            .iter()
            .chain(named.collect::<BTreeSet<_>>())
            .for_each(|path| fs::read(path).ok().hash(&mut hasher));
        hasher.finish()
    }

    fn read(&self) -> Result<Config, ConfigError> {
        self.file.as_ref().map_or_else(|| Ok(self.at_start.clone()), |file| Config::load(file))
    }

    /// Only when it is `forced` is a policy that was rolled back tried again.
    fn reload(&mut self, forced: bool) {
        self.loaded = Some(self.fingerprint());
        let config = self.read();
        self.wanted = config.clone().ok();
        let error = match config.and_then(|config| Ok((config.load_secrets()?, config))) {
            Ok((secrets, config)) => {
                *self.proxy.secrets.write() = secrets.into();
                return self.apply(config, forced);
            }
            Err(error) => error,
        };
        // Certificates must go on rotating while the file is broken.
        if let Ok(secrets) = self.latest.load_secrets() {
            *self.proxy.secrets.write() = secrets.into();
        }
        tracing::error!(%error, "reload failed; the earlier settings stay in force");
        let mut status = self.proxy.config_status.lock();
        status.error = Some(error.to_string());
        status.count(FAILED);
    }

    fn apply(&mut self, config: Config, forced: bool) {
        let proxy = &self.proxy;
        self.logger.set_level(config.log.level);
        proxy.telemetry.set_decision_rate(config.log.decisions);
        *proxy.shutdown.lock() = config.shutdown;
        proxy.context.set_timeouts(config.timeouts);
        let is_news = forced || config.policy != self.latest.policy;
        let reloaded = is_news.then(|| proxy.context.reload(config.policy.clone(), proxy.now()));
        let outcome = if reloaded == Some(Reloaded::Canary) { CANARY } else { APPLIED };
        let needs_restart = self.at_start.needs_restart_for(&config);
        tracing::info!(outcome, "reloaded");
        if !needs_restart.is_empty() {
            tracing::warn!(settings = needs_restart.join(", "), "some changes need a restart");
        }
        let mut status = proxy.config_status.lock();
        (status.error, status.needs_restart) = (None, needs_restart);
        status.rolled_back.take_if(|_| is_news);
        status.count(outcome);
        (self.latest, self.wanted) = (config, None);
    }

    fn review_canary(&self) {
        let Some(end) = self.proxy.context.admission.lock().review_canary(self.proxy.now()) else { return };
        let mut status = self.proxy.config_status.lock();
        let CanaryEnd::RolledBack(report) = end else {
            tracing::info!("the canary passed; its policy is in force for all connections");
            return status.count(APPLIED);
        };
        let (own, others) = (report.own.refused_percent(), report.others.refused_percent());
        let cause =
            format!("{own:.1}% of the canary's requests were refused, and {others:.1}% of the others'");
        tracing::error!(cause, "the canary was rolled back; the earlier policy stays in force");
        status.rolled_back = Some(cause);
        status.count(ROLLED_BACK);
    }
}
