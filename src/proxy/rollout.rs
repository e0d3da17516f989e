//! Puts policies in force, through a canary where they ask for one, and keeps the canary's state on disk.
//!
//! While a policy is on trial or rolled back, the settings name one that is not in force for all connections. The
//! saved trial holds the one that is, for the next process.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Proxy;
use crate::{
    admission::{CanaryEnd, Reloaded, SharedAdmission},
    config::Config,
    moment::Moment,
    policy::Policy,
};

/// A policy, and its version if it is a published one.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    policy: Policy,
    version: Option<u64>,
    /// The printed settings that hold the policy.
    text: String,
}

impl Candidate {
    pub(super) fn new(config: &Config, version: Option<u64>) -> Self {
        Self { policy: config.policy.clone(), version, text: config.to_string() }
    }
}

/// Policies are compared as read, since another version prints other text.
impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.policy == other.policy && self.version == other.version
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Applied,
    Canary,
    /// With the cause.
    RolledBack(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct SavedPolicy {
    text: String,
    version: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Trial {
    earlier: SavedPolicy,
    candidate: SavedPolicy,
    /// The cause, once it has been.
    rolled_back: Option<String>,
}

pub(super) struct Rollout {
    proxy: Arc<Proxy>,
    at_start: Config,
    in_force: Candidate,
    on_trial: Option<Candidate>,
    /// What the file holds or, while `is_unsaved`, is to hold.
    trial: Option<Trial>,
    is_unsaved: bool,
}

impl Rollout {
    /// Goes on from where the last process ended. `version` is that of the policy in `config`.
    pub(super) fn start(proxy: Arc<Proxy>, config: Config, version: Option<u64>) -> (Self, Outcome) {
        let wanted = Candidate::new(&config, version);
        let mut rollout = Self {
            proxy,
            at_start: config,
            in_force: wanted.clone(),
            on_trial: None,
            trial: None,
            is_unsaved: false,
        };
        rollout.exchange_with_file();
        let earlier = rollout.trial.as_ref().and_then(|trial| rollout.read(&trial.earlier));
        let outcome = match earlier {
            None => Outcome::Applied,
            // This may be the cached policy, while etcd is down and still holds the one that was rolled back.
            Some(earlier) if earlier == wanted && rollout.at_start.etcd.is_some() => Outcome::Applied,
            Some(earlier) => {
                rollout.in_force = earlier;
                rollout.restore();
                rollout.offer(wanted, false)
            }
        };
        (rollout, outcome)
    }

    /// The version of the published policy that is in force for all connections.
    pub(super) fn version(&self) -> Option<u64> {
        self.in_force.version
    }

    /// A policy that was rolled back is tried again only with `retry`.
    pub(super) fn offer(&mut self, candidate: Candidate, retry: bool) -> Outcome {
        self.follow_file();
        if !retry && let Some(cause) = self.verdict_on(&candidate) {
            self.restore();
            return Outcome::RolledBack(cause);
        }
        match self.change(|admission, now| admission.reload(candidate.policy.clone(), now)) {
            Reloaded::Applied => self.promote(candidate),
            Reloaded::Canary => {
                self.save_trial(&candidate, None);
                self.on_trial = Some(candidate);
                Outcome::Canary
            }
        }
    }

    /// How the canary has ended, if it just has.
    pub(super) fn review(&mut self) -> Option<Outcome> {
        // In an upgrade in place, the other process may have the connections that show the fault.
        if self.follow_file()
            && let Some(cause) = self.on_trial.as_ref().and_then(|candidate| self.verdict_on(candidate))
        {
            self.restore();
            return Some(Outcome::RolledBack(cause));
        }
        self.on_trial.as_ref()?;
        let end = self.change(SharedAdmission::review_canary)?;
        let candidate = self.on_trial.take()?;
        let CanaryEnd::RolledBack(report) = end else { return Some(self.promote(candidate)) };
        let cause = format!(
            "{:.1}% of the canary's requests were refused, and {:.1}% of the others'",
            report.own.refused_percent(),
            report.others.refused_percent()
        );
        self.save_trial(&candidate, Some(cause.clone()));
        Some(Outcome::RolledBack(cause))
    }

    fn change<T>(&self, change: impl FnOnce(&SharedAdmission, Moment) -> T) -> T {
        self.proxy.context.change_policy(|admission| change(admission, self.proxy.now()))
    }

    fn promote(&mut self, candidate: Candidate) -> Outcome {
        self.in_force = candidate;
        self.on_trial = None;
        if self.trial.is_some() {
            self.save(None);
        }
        Outcome::Applied
    }

    /// Gives every connection the policy that is to be in force.
    fn restore(&mut self) {
        self.on_trial = None;
        self.change(|admission, now| admission.set_policy(self.in_force.policy.clone(), now));
    }

    /// Why it was rolled back, if it was.
    fn verdict_on(&self, candidate: &Candidate) -> Option<String> {
        let trial = self.trial.as_ref()?;
        let cause = trial.rolled_back.as_ref()?;
        (self.read(&trial.candidate)? == *candidate).then(|| cause.clone())
    }

    fn read(&self, saved: &SavedPolicy) -> Option<Candidate> {
        let policy = self.at_start.read_saved_policy(&saved.text);
        let policy =
            policy.inspect_err(|error| tracing::error!(%error, "a canary's saved state is not valid"));
        Some(Candidate { policy: policy.ok()?, version: saved.version, text: saved.text.clone() })
    }

    fn save_trial(&mut self, candidate: &Candidate, rolled_back: Option<String>) {
        let write = |one: &Candidate| SavedPolicy { text: one.text.clone(), version: one.version };
        self.save(Some(Trial { earlier: write(&self.in_force), candidate: write(candidate), rolled_back }));
    }

    fn save(&mut self, trial: Option<Trial>) {
        self.trial = trial;
        self.is_unsaved = true;
        self.exchange_with_file();
    }

    /// Gives whether the saved trial has changed.
    fn follow_file(&mut self) -> bool {
        if !self.proxy.canary_file.is_stale() {
            return false;
        }
        let before = self.trial.clone();
        self.exchange_with_file();
        self.trial != before
    }

    /// Writes the trial if it is unsaved, and else reads it.
    fn exchange_with_file(&mut self) {
        let is_saved = self.proxy.canary_file.update(|saved| {
            if self.is_unsaved {
                saved.clone_from(&self.trial);
            } else {
                self.trial.clone_from(saved);
            }
        });
        self.is_unsaved &= !is_saved;
    }
}
