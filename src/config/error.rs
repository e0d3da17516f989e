//! What is wrong with a configuration, and where.

/// Shown as `proxy.toml:12: global.rate: PROBLEM; FIX`, or `--rate: PROBLEM; FIX`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    place: String,
    problem: String,
}

impl ConfigError {
    pub(super) fn new(place: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { place: place.into(), problem: problem.into() }
    }
}
