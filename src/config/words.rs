//! Settings that are one of a few words. One list serves both reading and printing.

use schemars::{Schema, json_schema};
use tracing::Level;

use super::{
    LogFormat,
    forms::{Form, or_variable},
    schema,
};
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

impl<W: Word> Form for W {
    type Value = Self;

    /// Ignores case, and takes `_` or a space for `-`.
    fn parse(text: &str) -> Result<Self, String> {
        let typed = text.trim().to_lowercase().replace(['_', ' '], "-");
        if let Some((_, value)) = W::ALL.iter().find(|(word, _)| *word == typed) {
            return Ok(*value);
        }
        let words = || W::ALL.iter().map(|(word, _)| *word);
        let choices = words().map(|word| format!("{word:?}")).collect::<Vec<_>>().join(", ");
        Err(match schema::closest(&typed, words()) {
            Some(near) => format!("{text:?} is not one of {choices}; did you mean {near:?}?"),
            None => format!("{text:?} is unknown; write one of {choices}"),
        })
    }

    fn print(value: &Self) -> toml::Value {
        value.word().into()
    }

    fn schema() -> Schema {
        or_variable(json_schema!({ "enum": W::ALL.iter().map(|(word, _)| word).collect::<Vec<_>>() }))
    }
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

/// A named set of a tenant's settings, for one of the usual kinds of application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Preset {
    Oltp,
    Analytics,
    Batch,
}

macro_rules! words {
    ($($type:ident { $($word:literal => $value:ident),+ })+) => {
        $(impl Word for $type {
            const ALL: &'static [(&'static str, Self)] = &[$(($word, Self::$value)),+];
        })+
    };
}

words! {
    Enforcement { "enforce" => Enforce, "observe" => Observe }
    IdentifyBy { "user" => User, "application" => Application, "address" => Address, "certificate" => Certificate }
    Kind { "read" => Read, "write" => Write, "batch" => Batch, "lwt" => Lwt, "scan" => Scan, "ddl" => Ddl }
    Level { "error" => ERROR, "warn" => WARN, "info" => INFO, "debug" => DEBUG, "trace" => TRACE }
    LogFormat { "auto" => Auto, "json" => Json, "text" => Text }
    Mode { "sidecar" => Sidecar, "colocated" => Colocated, "gateway" => Gateway }
    OnFailure { "hold" => Hold, "open" => Open, "closed" => Closed }
    OnLimit { "backpressure" => Backpressure, "queue" => Queue, "reject" => Reject }
    Per {
        "rule" => Rule, "tenant" => Tenant, "keyspace" => Keyspace, "table" => Table, "statement" => Statement,
        "partition" => Partition
    }
    Preset { "oltp" => Oltp, "analytics" => Analytics, "batch" => Batch }
    Priority { "critical" => Critical, "normal" => Normal, "background" => Background }
    StrategyName { "token-bucket" => TokenBucket, "leaky-bucket" => LeakyBucket, "sliding-window" => SlidingWindow }
    Verify { "full" => Full, "ca" => Ca }
}
