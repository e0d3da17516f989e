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
    config::{Config, ConfigError, Published},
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
#[cfg_attr(not(feature = "fleet"), expect(dead_code, reason = "only etcd publishes"))]
pub enum Prompt {
    Signal,
    /// What etcd has, if anything, or why that is no policy.
    Published(Option<Result<Offer, String>>),
    Unreachable(String),
    Stop,
}

/// A published policy.
#[derive(Clone)]
pub struct Offer {
    pub version: u64,
    pub policy: Published,
    /// Caches it, once it is in force for all connections.
    pub keep: Arc<dyn Fn() + Send + Sync>,
}

pub struct Reloader {
    proxy: Arc<Proxy>,
    logger: Arc<Logger>,
    /// `None` if the settings came from flags.
    file: Option<PathBuf>,
    at_start: Config,
    /// The last that could be read. Its policy may be on trial, or rolled back.
    latest: Config,
    /// The last published policy that was valid.
    published: Option<Offer>,
    /// Later settings that name a file which could not be used.
    wanted: Option<Config>,
    /// The fingerprints of the files when they were last loaded, and at the last look.
    loaded: Option<u64>,
    seen: u64,
}

impl Reloader {
    /// `config` is what the file and `published` gave at the start.
    pub fn new(
        proxy: Arc<Proxy>,
        logger: Arc<Logger>,
        file: Option<PathBuf>,
        config: Config,
        published: Option<Offer>,
    ) -> Self {
        proxy.config_status.lock().policy_version = config.etcd.as_ref().map(|_| 0);
        let (at_start, latest) = (config.clone(), config);
        let mut reloader =
            Self { proxy, logger, file, at_start, latest, published, wanted: None, loaded: None, seen: 0 };
        reloader.seen = reloader.fingerprint();
        // The file may have changed since it was read.
        reloader.loaded =
            reloader.read(None).is_ok_and(|config| config == reloader.latest).then_some(reloader.seen);
        reloader.note_in_force();
        reloader
    }

    /// Blocks until it is told to stop.
    pub fn run(mut self, prompts: &mpsc::Receiver<Prompt>) {
        loop {
            match prompts.recv_timeout(POLL) {
                Ok(Prompt::Signal) => self.reload(None, true),
                Ok(Prompt::Published(offer)) => self.take_offer(offer),
                Ok(Prompt::Unreachable(error)) => {
                    if self.proxy.config_status.lock().etcd_error.replace(error.clone()).is_none() {
                        tracing::warn!(error, "etcd is unreachable; the policy stays as it is");
                    }
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let seen = self.fingerprint();
                    if std::mem::replace(&mut self.seen, seen) == seen && self.loaded != Some(seen) {
                        self.reload(None, false);
                    }
                }
                Ok(Prompt::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            self.review_canary();
        }
    }

    /// A policy that has been deleted from etcd stays in force, since that is likelier a loss than a wish.
    fn take_offer(&mut self, offer: Option<Result<Offer, String>>) {
        self.proxy.config_status.lock().etcd_error = None;
        match offer {
            Some(Ok(offer)) if self.published.as_ref().is_none_or(|held| held.policy != offer.policy) => {
                self.reload(Some(offer), true)
            }
            Some(Err(problem)) => self.note_failure(&format!("what etcd holds: {problem}")),
            _ => {}
        }
    }

    fn note_failure(&self, error: &str) {
        tracing::error!(error, "reload failed; the earlier settings stay in force");
        let mut status = self.proxy.config_status.lock();
        status.error = Some(error.into());
        status.count(FAILED);
    }

    fn note_in_force(&self) {
        if let Some(offer) = &self.published {
            (offer.keep)();
            self.proxy.config_status.lock().policy_version = Some(offer.version);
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

    fn read(&self, offer: Option<&Offer>) -> Result<Config, ConfigError> {
        let published = offer.or(self.published.as_ref()).map(|offer| &offer.policy);
        self.file
            .as_ref()
            .map_or_else(|| Ok(self.at_start.clone()), |file| Config::load_with(file, published))
    }

    /// Only when it is `forced` is a policy that was rolled back tried again.
    fn reload(&mut self, offer: Option<Offer>, forced: bool) {
        self.loaded = Some(self.fingerprint());
        let config = self.read(offer.as_ref());
        self.wanted = config.clone().ok();
        match config.and_then(|config| Ok((config.load_secrets()?, config))) {
            Ok((secrets, config)) => {
                *self.proxy.secrets.write() = secrets.into();
                self.published = offer.or(self.published.take());
                self.apply(config, forced);
            }
            Err(error) => {
                // Certificates must go on rotating while the file is broken.
                self.latest
                    .load_secrets()
                    .into_iter()
                    .for_each(|secrets| *self.proxy.secrets.write() = secrets.into());
                // If it is the file that is at fault, the policy is taken up once that is mended.
                if self.read(None).is_err() {
                    self.published = offer.or(self.published.take());
                }
                self.note_failure(&error.to_string());
            }
        }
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
        let is_in_force = outcome == APPLIED && status.rolled_back.is_none();
        drop(status);
        if is_in_force && proxy.context.admission.lock().canary_report(proxy.now()).is_none() {
            self.note_in_force();
        }
        (self.latest, self.wanted) = (config, None);
    }

    fn review_canary(&self) {
        let Some(end) = self.proxy.context.admission.lock().review_canary(self.proxy.now()) else { return };
        let CanaryEnd::RolledBack(report) = end else {
            tracing::info!("the canary passed; its policy is in force for all connections");
            self.note_in_force();
            return self.proxy.config_status.lock().count(APPLIED);
        };
        let (own, others) = (report.own.refused_percent(), report.others.refused_percent());
        let cause =
            format!("{own:.1}% of the canary's requests were refused, and {others:.1}% of the others'");
        tracing::error!(cause, "the canary was rolled back; the earlier policy stays in force");
        let mut status = self.proxy.config_status.lock();
        status.rolled_back = Some(cause);
        status.count(ROLLED_BACK);
    }
}
