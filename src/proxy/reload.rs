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

use super::{
    Proxy,
    rollout::{Candidate, Outcome, Rollout},
};
use crate::{
    config::{Config, ConfigError, Published, Reload},
    liveness::LIVENESS,
    telemetry::{logs::Logger, status::ConfigStatus},
};

/// A change is taken once two looks agree on it, so that a file is not read while it is being written.
const POLL: Duration = Duration::from_millis(250);

const APPLIED: &str = "applied";
const CANARY: &str = "canary";
const ROLLED_BACK: &str = "rolled_back";
const FAILED: &str = "failed";

fn label(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Applied => APPLIED,
        Outcome::Canary => CANARY,
        Outcome::RolledBack(_) => ROLLED_BACK,
    }
}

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
pub(crate) enum Prompt {
    Signal,
    /// What etcd has, if anything, or why that is no policy.
    Published(Option<Result<Offer, String>>),
    Unreachable(String),
    Stop,
}

/// A published policy.
#[derive(Clone)]
pub(crate) struct Offer {
    pub version: u64,
    pub policy: Published,
    /// Caches it, once it is in force for all connections.
    pub keep: Arc<dyn Fn() + Send + Sync>,
}

pub(crate) struct Reloader {
    proxy: Arc<Proxy>,
    logger: Arc<Logger>,
    /// `None` if the settings came from flags.
    file: Option<PathBuf>,
    at_start: Config,
    rollout: Rollout,
    /// What has become of the latest policy.
    outcome: Outcome,
    /// The last that could be read. Its policy may be on trial, or rolled back.
    latest: Config,
    latest_version: Option<u64>,
    /// The last published policy that was valid.
    published: Option<Offer>,
    /// Later settings that name a file which could not be used.
    wanted: Option<Config>,
    /// The fingerprints of the files when they were last loaded, and at the last look.
    loaded: Option<u64>,
    seen: u64,
}

impl Reloader {
    /// `config` is what the file and `published` gave at the start. It must be called before clients are served,
    /// since it takes out a policy that was rolled back.
    pub(crate) fn new(
        proxy: Arc<Proxy>,
        logger: Arc<Logger>,
        file: Option<PathBuf>,
        config: Config,
        published: Option<Offer>,
    ) -> Self {
        let version = published.as_ref().map(|offer| offer.version);
        let (rollout, outcome) = Rollout::start(Arc::clone(&proxy), config.clone(), version);
        match &outcome {
            Outcome::Applied => {}
            Outcome::Canary => tracing::info!("the policy is still on trial; its canary starts again"),
            Outcome::RolledBack(cause) => {
                tracing::error!(cause, "the policy was rolled back; starting with the earlier one");
            }
        }
        let mut reloader = Self {
            proxy,
            logger,
            file,
            at_start: config.clone(),
            rollout,
            outcome,
            latest: config,
            latest_version: version,
            published,
            wanted: None,
            loaded: None,
            seen: 0,
        };
        reloader.seen = reloader.fingerprint();
        // The file may have changed since it was read.
        let is_same = |read: Reload| read.config == reloader.latest && read.needs_restart.is_empty();
        reloader.loaded = reloader.read(None).is_ok_and(is_same).then_some(reloader.seen);
        reloader.publish_outcome();
        reloader
    }

    /// Blocks until it is told to stop.
    pub(crate) fn run(mut self, prompts: &mpsc::Receiver<Prompt>) {
        let heartbeat = LIVENESS.heartbeat("the reloader");
        loop {
            heartbeat.beat();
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
                self.reload(Some(offer), false)
            }
            Some(Err(problem)) => self.record_failure(&format!("what etcd holds: {problem}")),
            _ => {}
        }
    }

    fn record_failure(&self, error: &str) {
        tracing::error!(error, "reload failed; the earlier settings stay in force");
        let mut status = self.proxy.config_status.lock();
        status.error = Some(error.into());
        status.count(FAILED);
    }

    /// Shows what is in force in the status, and caches a published policy that has reached all connections.
    fn publish_outcome(&self) {
        if self.outcome == Outcome::Applied {
            self.published.iter().for_each(|offer| (offer.keep)());
        }
        let mut status = self.proxy.config_status.lock();
        status.policy_version = self.at_start.etcd.as_ref().map(|_| self.rollout.version().unwrap_or(0));
        status.rolled_back = match &self.outcome {
            Outcome::RolledBack(cause) => Some(cause.clone()),
            Outcome::Applied | Outcome::Canary => None,
        };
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

    fn read(&self, offer: Option<&Offer>) -> Result<Reload, ConfigError> {
        let published = offer.or(self.published.as_ref()).map(|offer| &offer.policy);
        match &self.file {
            Some(file) => self.at_start.reload(file, published, &self.latest.policy),
            None => Ok(Reload { config: self.at_start.clone(), needs_restart: Vec::new() }),
        }
    }

    /// Only with `retry` is a policy that was rolled back tried again.
    fn reload(&mut self, offer: Option<Offer>, retry: bool) {
        self.loaded = Some(self.fingerprint());
        let read = self.read(offer.as_ref());
        self.wanted = read.as_ref().ok().map(|read| read.config.clone());
        match read.and_then(|read| Ok((read.config.load_secrets()?, read))) {
            Ok((secrets, read)) => {
                *self.proxy.secrets.write() = secrets.into();
                self.published = offer.or(self.published.take());
                self.apply(read, retry);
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
                self.record_failure(&error.to_string());
            }
        }
    }

    fn apply(&mut self, Reload { config, needs_restart }: Reload, retry: bool) {
        self.logger.set_level(config.log.level);
        self.proxy.telemetry.set_decision_rate(config.log.decisions);
        *self.proxy.shutdown.lock() = config.shutdown;
        self.proxy.context.set_timeouts(config.timeouts);
        let version = self.published.as_ref().map(|offer| offer.version);
        let is_news = retry || config.policy != self.latest.policy || version != self.latest_version;
        if is_news {
            self.outcome = self.rollout.offer(Candidate::new(&config, version), retry);
        }
        self.publish_outcome();
        let outcome = if is_news { label(&self.outcome) } else { APPLIED };
        tracing::info!(outcome, "reloaded");
        if !needs_restart.is_empty() {
            tracing::warn!(settings = needs_restart.join(", "), "some changes need a restart");
        }
        let mut status = self.proxy.config_status.lock();
        status.error = None;
        status.needs_restart = needs_restart;
        status.count(outcome);
        self.latest = config;
        self.latest_version = version;
        self.wanted = None;
    }

    fn review_canary(&mut self) {
        let Some(outcome) = self.rollout.review() else { return };
        self.outcome = outcome;
        self.publish_outcome();
        if let Outcome::RolledBack(cause) = &self.outcome {
            tracing::error!(cause, "the canary was rolled back; the earlier policy stays in force");
        } else {
            tracing::info!("the canary passed; its policy is in force for all connections");
        }
        self.proxy.config_status.lock().count(label(&self.outcome));
    }
}
