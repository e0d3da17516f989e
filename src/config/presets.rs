//! Named sets of a tenant's settings, for the three usual kinds of application.

use std::time::Duration;

use super::words::Word;
use crate::policy::{OnLimit, Priority};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Preset {
    pub priority: Priority,
    pub on_limit: OnLimit,
    pub max_queue: u64,
    pub max_wait: Duration,
    pub pause_early: bool,
}

const OLTP: Preset = Preset {
    priority: Priority::Critical,
    on_limit: OnLimit::Queue,
    max_queue: 256,
    max_wait: Duration::from_secs(1),
    pause_early: false,
};

/// Spark and the DataStax Bulk Loader fail on Overloaded, so they are slowed and not refused.
const BATCH: Preset = Preset {
    priority: Priority::Background,
    on_limit: OnLimit::Backpressure,
    max_queue: 1000,
    max_wait: Duration::from_secs(10),
    pause_early: true,
};

const ANALYTICS: Preset = Preset { max_queue: 10_000, max_wait: Duration::from_secs(60), ..BATCH };

impl Word for Preset {
    const ALL: &'static [(&'static str, Self)] =
        &[("oltp", OLTP), ("analytics", ANALYTICS), ("batch", BATCH)];
}
