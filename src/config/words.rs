//! Settings that are one of a few words. One list serves both reading and printing.

use tracing::Level;

use super::{LogFormat, keys};
use crate::{
    policy::{Enforcement, IdentifyBy, OnFailure, OnLimit, Per, Priority, Strategy},
    statement::Kind,
    tls::Verify,
    topology::settings::Mode,
};

pub(super) trait Word: Copy + PartialEq + 'static {
    const ALL: &'static [(&'static str, Self)];

    fn word(self) -> &'static str {
        Self::ALL.iter().find(|(_, value)| *value == self).map_or("", |(word, _)| word)
    }
}

/// Ignores case, and takes `_` or a space for `-`.
pub(super) fn parse<T: Word>(text: &str) -> Result<T, String> {
    let typed = text.trim().to_lowercase().replace(['_', ' '], "-");
    if let Some((_, value)) = T::ALL.iter().find(|(word, _)| *word == typed) {
        return Ok(*value);
    }
    let words = || T::ALL.iter().map(|(word, _)| *word);
    let choices = words().map(|word| format!("{word:?}")).collect::<Vec<_>>().join(", ");
    Err(match keys::closest(&typed, words()) {
        Some(near) => format!("{text:?} is not one of {choices}; did you mean {near:?}?"),
        None => format!("{text:?} is unknown; write one of {choices}"),
    })
}

/// A [`Strategy`] without its burst, which is a key of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum StrategyName {
    #[default]
    TokenBucket,
    LeakyBucket,
    SlidingWindow,
}

impl From<Strategy> for StrategyName {
    fn from(strategy: Strategy) -> Self {
        match strategy {
            Strategy::TokenBucket { .. } => Self::TokenBucket,
            Strategy::LeakyBucket => Self::LeakyBucket,
            Strategy::SlidingWindow => Self::SlidingWindow,
        }
    }
}

impl Word for StrategyName {
    const ALL: &'static [(&'static str, Self)] = &[
        ("token-bucket", Self::TokenBucket),
        ("leaky-bucket", Self::LeakyBucket),
        ("sliding-window", Self::SlidingWindow),
    ];
}

impl Word for Mode {
    const ALL: &'static [(&'static str, Self)] =
        &[("sidecar", Self::Sidecar), ("colocated", Self::Colocated), ("gateway", Self::Gateway)];
}

impl Word for IdentifyBy {
    const ALL: &'static [(&'static str, Self)] = &[
        ("user", Self::User),
        ("application", Self::Application),
        ("address", Self::Address),
        ("certificate", Self::Certificate),
    ];
}

impl Word for Enforcement {
    const ALL: &'static [(&'static str, Self)] = &[("enforce", Self::Enforce), ("observe", Self::Observe)];
}

impl Word for OnFailure {
    const ALL: &'static [(&'static str, Self)] =
        &[("hold", Self::Hold), ("open", Self::Open), ("closed", Self::Closed)];
}

impl Word for Verify {
    const ALL: &'static [(&'static str, Self)] = &[("full", Self::Full), ("ca", Self::Ca)];
}

impl Word for OnLimit {
    const ALL: &'static [(&'static str, Self)] =
        &[("backpressure", Self::Backpressure), ("queue", Self::Queue), ("reject", Self::Reject)];
}

impl Word for Priority {
    const ALL: &'static [(&'static str, Self)] = &[
        (Self::Critical.name(), Self::Critical),
        (Self::Normal.name(), Self::Normal),
        (Self::Background.name(), Self::Background),
    ];
}

impl Word for Per {
    const ALL: &'static [(&'static str, Self)] = &[
        ("rule", Self::Rule),
        ("tenant", Self::Tenant),
        ("keyspace", Self::Keyspace),
        ("table", Self::Table),
        ("statement", Self::Statement),
        ("partition", Self::Partition),
    ];
}

impl Word for Kind {
    const ALL: &'static [(&'static str, Self)] = &[
        ("read", Self::Read),
        ("write", Self::Write),
        ("batch", Self::Batch),
        ("lwt", Self::Lwt),
        ("scan", Self::Scan),
        ("ddl", Self::Ddl),
    ];
}

impl Word for LogFormat {
    const ALL: &'static [(&'static str, Self)] =
        &[("auto", Self::Auto), ("json", Self::Json), ("text", Self::Text)];
}

impl Word for Level {
    const ALL: &'static [(&'static str, Self)] = &[
        ("error", Self::ERROR),
        ("warn", Self::WARN),
        ("info", Self::INFO),
        ("debug", Self::DEBUG),
        ("trace", Self::TRACE),
    ];
}
